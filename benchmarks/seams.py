"""Counts the objects that are detected exactly once when every tile reports the visible part of all objects in it.

python benchmarks/seams.py visdrone/data.yaml insulators/data.yaml lines/data.yaml
"""

import sys
from pathlib import Path

from harness import print_table

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepared import read_annotations
from yolo_ext.io.images import read_image_size

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from perfect import PLANNERS, count_matches, detect_objects

PLANS = {  # the planner and the number of levels
    "tile=auto": (PLANNERS["auto"], 2),
    "tile=640 overlap=0.2": (PLANNERS["640"], 2),
    "the same without the full-image pass": (PLANNERS["640"], 1),
}

if __name__ == "__main__":
    rows = []
    for data in map(Path, sys.argv[1:]):
        paths = [path for split in read_dataset(data).splits.values() for path in split]
        images = [read_annotations(path, read_image_size(path)) for path in paths]
        object_count = sum(len(image.boxes) for image in images)
        for name, (planner, level_count) in PLANS.items():
            counts = []
            for image in images:
                merged = detect_objects(image.boxes, image.classes, image.size_wh, planner, image.polygons, level_count)
                counts.append(count_matches(merged, image.boxes, image.classes))
            matched, false_positives = sum(counts)
            matches = f"{matched} ({matched / object_count:.2%})"
            rows.append((data.parent.name, name, object_count, matches, false_positives))
    columns = ("data", "tiles", "objects", "exactly once", "false positives")
    print_table("A perfect detector; a match needs IoU 0.9", columns, rows)
