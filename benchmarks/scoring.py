"""Time `yolo-ext score` as a complete command, against COCO evaluators on the same boxes.

    pip install faster-coco-eval
    python benchmarks/scoring.py visdrone/data.yaml results/ --images 548

The val split and its results, in the VisDrone challenge's format, are repeated under new names up to `--images`. The
peers get ready COCO JSON and are timed from loading it to the accumulated score, without Python's start.
"""

import argparse
import contextlib
import io
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import faster_coco_eval
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_ext.data.prepared import get_label_path
from yolo_ext.data.writer import write_layout
from yolo_ext.metrics.coco import detection_cap
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.results import read_results


def write_repeated_split(data: Path, results: Path, directory: Path, count: int) -> None:
    dataset = EvaluationDataset.read(data, "val")
    write_layout(directory, dataset.names, ["val"])
    for name in ("visdrone/val", "results"):
        (directory / name).mkdir(parents=True)
    for index, image in enumerate(islice(cycle(dataset.images), count)):
        copy = shutil.copyfile(image, directory / "images" / "val" / f"{index:06d}{image.suffix}")
        for kind in ("labels", "visdrone"):
            shutil.copyfile(get_label_path(image, kind), get_label_path(copy, kind))
        shutil.copyfile(results / f"{image.stem}.txt", directory / "results" / f"{copy.stem}.txt")


def write_coco(directory: Path) -> int:
    """Write ground_truth.json and detections.json, and return the detection cap."""
    dataset = EvaluationDataset.read(directory, "val")
    detections = read_results(directory / "results", dataset).numbered_as(dataset.names)
    labels = [
        {"image_id": image, "bbox": box, "area": box[2] * box[3], "category_id": label, "iscrowd": 0}
        for image, truth in enumerate(dataset.truths)
        for box, label in zip(truth.boxes.tolist(), truth.classes.tolist(), strict=True)
    ]
    document = {
        "images": [{"id": image} for image in range(len(dataset.images))],
        "categories": [{"id": label, "name": name} for label, name in enumerate(dataset.names)],
        "annotations": [{"id": index, **label} for index, label in enumerate(labels, 1)],
    }
    predictions = [
        {"image_id": image, "bbox": row[:4], "score": row[4], "category_id": int(row[5])}
        for image, rows in enumerate(detections)
        for row in rows.tolist()
    ]
    (directory / "ground_truth.json").write_text(json.dumps(document))
    (directory / "detections.json").write_text(json.dumps(predictions))
    print(f"{len(dataset.images)} images, {len(labels):,} objects, {len(predictions):,} detections")
    return detection_cap(dataset.truths)


def run_score_command(directory: Path, protocol: str) -> float:
    arguments = [
        f"data={directory}",
        f"results={directory / 'results'}",
        f"protocol={protocol}",
        f"out={directory / 'score.json'}",
    ]
    subprocess.run([sys.executable, "-m", "yolo_ext.cli", "score", *arguments], check=True, stdout=subprocess.DEVNULL)
    return float(json.loads((directory / "score.json").read_bytes())["AP"])


def run_peer(directory: Path, max_det: int, dataset_class: type, evaluator_class: type) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = dataset_class(str(directory / "ground_truth.json"))
        evaluator = evaluator_class(truth, truth.loadRes(str(directory / "detections.json")), "bbox")
        evaluator.params.maxDets = [1, 10, max_det]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, -1]
    return float(100 * precision[precision >= 0].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--images", type=int, default=548)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_repeated_split(args.data, args.results, directory, args.images)
        tools = {
            f"yolo-ext score protocol={name}": partial(run_score_command, directory, name)
            for name in ("visdrone", "coco")
        }
        if not args.no_peers:
            run = partial(run_peer, directory, write_coco(directory))
            tools["faster-coco-eval"] = partial(run, faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster)
            tools["pycocotools"] = partial(run, COCO, COCOeval)
        seconds: dict[str, list[float]] = {tool: [] for tool in tools}
        scores = {}
        for tool in list(tools) * args.rounds:
            start = time.perf_counter()
            scores[tool] = tools[tool]()
            seconds[tool].append(time.perf_counter() - start)
    for tool, times in seconds.items():
        print(f"{tool:34} {statistics.median(times):6.2f} s ({min(times):.2f}-{max(times):.2f})  AP {scores[tool]:.6f}")


if __name__ == "__main__":
    main()
