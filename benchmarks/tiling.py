"""Time `yolo-ext tile` against SAHI's slicer and yolo-tiling, as whole commands.

    python -m venv peers && peers/bin/pip install sahi yolo-tiling
    python benchmarks/tiling.py visdrone/data.yaml --peers peers/bin

Every tool cuts the same images and boxes into 640-pixel tiles with 0.2 overlap and keeps the empty ones. The JPEG
quality is 75, the only one that SAHI's command writes. The tools take turns, so a busy spell slows them alike.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepared import read_annotations, write_labels
from yolo_ext.io.images import read_image_size
from yolo_ext.io.parallel import count_cores


def stage(data: Path, folder: Path, every: int) -> int:
    """Copy the set into the one layout that all three tools read, and return the number of images."""
    names, splits = read_dataset(data)
    images = [image for members in splits.values() for image in members][::every]
    records = {}
    for number, image in enumerate(images):
        split = {0: "valid", 1: "test"}.get(number % 10, "train")  # yolo-tiling re-splits unless it has all three
        name = f"{split}/images/{number}{image.suffix}"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, folder / name)
        records[name] = read_annotations(image, read_image_size(image))
        write_labels(folder / name, records[name])
    layout = {"train": "train/images", "val": "valid/images", "test": "test/images", "names": names}
    (folder / "data.yaml").write_text(yaml.safe_dump(layout))
    (folder / "coco.json").write_text(json.dumps(as_coco(records, names)))
    return len(images)


def as_coco(records: dict[str, ImageAnnotations], names: list[str]) -> dict[str, list[dict[str, object]]]:
    """Return the boxes in the format that SAHI reads."""
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number, (name, record) in enumerate(records.items(), 1):
        images.append({"id": number, "file_name": name, "width": record.size_wh[0], "height": record.size_wh[1]})
        for (left, top, right, bottom), label in zip(record.boxes.tolist(), record.classes.tolist(), strict=True):
            box = [left, top, right - left, bottom - top]
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label, "bbox": box})
    categories: list[dict[str, object]] = [{"id": label, "name": name} for label, name in enumerate(names)]
    return {"images": images, "annotations": annotations, "categories": categories}


def commands(source: Path, out: Path, peers: Path) -> dict[str, list[object]]:
    """Return the command line of each tool."""
    ours = [Path(sys.executable).with_name("yolo-ext"), "tile", f"data={source / 'data.yaml'}", f"out={out}"]
    sahi = [peers / "sahi", "coco", "slice", "--image_dir", source, "--dataset_json_path", source / "coco.json"]
    tiler = [peers / "yolo-tiling", "--source", source, "--target", out, "--num_viz_samples", 0]
    return {
        "yolo-ext": [*ours, "tile=640", "overlap=0.2", "empty=1", "quality=75"],
        "SAHI": [*sahi, "--output_dir", out, "--slice_size", 640, "--overlap_ratio", 0.2],
        "yolo-tiling": [*tiler, "--slice_wh", 640, 640, "--overlap_wh", 0.2, 0.2, "--compression", 75],
    }


def run(command: list[object], out: Path) -> tuple[float, int, float]:
    """Return the seconds that a command took, and the number and megabytes of the tiles that it wrote."""
    start = time.perf_counter()
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    sizes = [path.stat().st_size for path in out.rglob("*.jpg")]
    if result.returncode or not sizes:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    shutil.rmtree(out)
    return seconds, len(sizes), sum(sizes) / 1e6


def main() -> None:
    """Print one row for each tool."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the YAML of a prepared set of JPEG images")
    parser.add_argument("--peers", type=Path, required=True, help="the folder of the sahi and yolo-tiling commands")
    parser.add_argument("--every", type=int, default=1, help="use only every nth image")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        count = stage(arguments.data, source, arguments.every)
        tools = commands(source, out, arguments.peers)
        rounds = [{name: run(command, out) for name, command in tools.items()} for _ in range(arguments.repeats)]
    seconds = {name: [results[name][0] for results in rounds] for name in tools}
    print(f"{count} images, {count_cores()} cores, median (range) of {arguments.repeats} runs")
    for name, times in seconds.items():
        median, (_, tiles, megabytes) = statistics.median(times), rounds[0][name]
        print(
            f"{name:<12}{median:7.2f} s ({min(times):.2f}-{max(times):.2f}) "
            f"{median / statistics.median(seconds['yolo-ext']):5.1f}x {tiles:6} tiles {megabytes:7.1f} MB"
        )


if __name__ == "__main__":
    main()
