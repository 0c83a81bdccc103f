"""A tile-trained checkpoint against its ONNX exports, each with no argument: COCO's AP.

python benchmarks/exports.py model.pt visdrone/data.yaml
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from harness import hardware, print_table

EXPORTS = {"fixed input": {}, "dynamic=True": {"dynamic": True}}


def print_export_table(checkpoint: Path, data: Path, threads: int) -> None:
    from ultralytics import YOLO

    from yolo_ext.metrics.score import score

    rows = []
    with tempfile.TemporaryDirectory() as directory:
        model = YOLO(shutil.copy(checkpoint, directory))
        training_size = {"imgsz": model.overrides["imgsz"]}
        for name, arguments in {"checkpoint": None, **EXPORTS, "the training tile's imgsz": training_size}.items():
            path = checkpoint if arguments is None else model.export(format="onnx", device="cpu", **arguments)
            metrics = score(data, model=path, protocol="coco", device="cpu", threads=threads)
            rows.append((name, metrics["AP50"], metrics["AP"]))
    print_table("COCO protocol", ("model", "AP50", "AP"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    print(hardware("cpu", arguments.threads))
    print_export_table(**vars(arguments))
