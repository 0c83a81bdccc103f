"""Small synthetic images and label files for the data tests."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepared import read_annotations
from yolo_ext.io.images import read_image_size, write_image

SIZE = (160, 120)
OBJECTS = [("cable", (10, 20, 50, 40)), ("tower", (80, 30, 140, 110))]
NAMES = ["cable", "tower"]


def make_image(seed=0, size=SIZE):
    """Return a sharp, well-exposed image that is no near-duplicate of another seed's."""
    cells = np.random.default_rng(seed).integers(40, 220, (15, 20, 3), np.uint8)
    return cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST)


def write_file(path, content):
    """Write an image, text, bytes or JSON, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        write_image(path, content)
    else:
        content = json.dumps(content, indent=1) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def convert_to_xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def format_yolo(objects=OBJECTS, size=SIZE, names=NAMES):
    rows = []
    for name, (x0, y0, x1, y1) in objects:
        normalized = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / (size * 2)
        rows.append(f"{names.index(name)} {' '.join(map(str, normalized))}\n")
    return "".join(rows)


def format_voc(objects=OBJECTS, size=SIZE):
    rows = [
        f"<object><name>{name}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>\n"
        for name, (x0, y0, x1, y1) in objects
    ]
    header = f"<filename>another</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{header}\n{''.join(rows)}</annotation>\n"


def make_labelme(objects=OBJECTS, size=SIZE, extra=()):
    shapes = [{"label": name, "shape_type": "rectangle", "points": [box[2:], box[:2]]} for name, box in objects]
    return {"shapes": [*shapes, *extra], "imagePath": "another.jpg", "imageWidth": size[0], "imageHeight": size[1]}


def make_coco(files, objects=OBJECTS, size=SIZE):
    return {
        "images": [{"id": i, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(files)],
        "annotations": [
            {"image_id": i, "category_id": 7 + NAMES.index(name), "bbox": convert_to_xywh(box)}
            for i in range(len(files))
            for name, box in objects
        ],
        "categories": [{"id": 7 + label, "name": name} for label, name in enumerate(NAMES)],
    }


def format_visdrone(objects=OBJECTS):
    """Cables are written as category 1 and towers as 2."""
    return "".join(
        f"{','.join(map(str, convert_to_xywh(box)))},1,{1 + NAMES.index(name)},0,0\n" for name, box in objects
    )


def write_single_image_source(directory, format, objects=OBJECTS, stem="a"):
    """Write one image with its labels in `format`, and return the label file."""
    write_file(directory / "images" / f"{stem}.jpg", make_image())
    if format == "yolo":
        write_file(directory / "classes.txt", "\n".join(NAMES))
    name, content = {
        "yolo": (f"labels/{stem}.txt", format_yolo(objects)),
        "voc": (f"Annotations/{stem}.xml", format_voc(objects)),
        "labelme": (f"images/{stem}.json", make_labelme(objects)),
        "coco": ("annotations/instances.json", make_coco([f"{stem}.jpg"], objects)),
        "visdrone": (f"annotations/{stem}.txt", format_visdrone(objects)),
    }[format]
    return write_file(directory / name, content)


def write_voc_source(directory, stems, objects=OBJECTS, first_seed=0):
    for seed, stem in enumerate(stems, first_seed):
        write_file(directory / f"{stem}.jpg", make_image(seed))
        write_file(directory / f"{stem}.xml", format_voc(objects))
    return directory


def load_dataset(data):
    """Return {stem: (split, annotations)} of a dataset."""
    splits = read_dataset(data).splits
    return {
        path.stem: (split, read_annotations(path, read_image_size(path))) for split in splits for path in splits[split]
    }


def read_splits(data):
    return {stem: split for stem, (split, _) in load_dataset(data).items()}


def read_manifest(directory):
    with Path(directory, "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def snapshot_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
