"""The CUDA tests and every GPU benchmark, on synthetic data and with no network. Meant to take under ten minutes.

pip install -e ".[test,peers]"
python benchmarks/gpu.py

`--device cpu` rehearses the same steps at a small size, to check this script where there is no card.
"""

import argparse
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import inference
import layers
import selective_scan
import training
from harness import hardware, in_new_process, print_table

ROOT = Path(__file__).parent.parent
CARDS_GB, HEADROOM = (12, 24), 0.85


def batch_table(keys: dict[str, Any], batches: tuple[int, int]) -> None:
    """Peak memory is measured at two batch sizes, and the line through them is followed to each card's size."""
    rows = []
    for name in ("ms-p2-yolov8s.yaml", "yolov5s-ice.yaml"):
        low, high = (in_new_process(training.steps, name, keys | {"batch": batch}, 2)[1] for batch in batches)
        each = (high - low) / (batches[1] - batches[0])
        rows.append((name, low, high, *(batches[0] + int((HEADROOM * card - low) / each) for card in CARDS_GB)))
    header = ("model", *(f"GB at batch {b}" for b in batches), *(f"batch for {card} GB" for card in CARDS_GB))
    print_table(f"Training at 640 px, leaving {1 - HEADROOM:.0%} of the card free", header, rows)


def inference_table(folder: Path, device: str, threads: int, images: int) -> None:
    """An untrained full-size model for the network's cost, and a small trained one for the cost of many boxes."""
    from ultralytics import YOLO

    from yolo_ext.data.synthetic import write_scenes

    frames = []
    for size in ((1360, 765), (3840, 2160))[: 1 if device == "cpu" else 2]:
        scenes = write_scenes(folder / f"scenes{size[0]}", {"val": images}, size).parent
        frames.append((scenes / "images/val").rename(folder / f"{size[0]}x{size[1]}"))
    YOLO("yolov8n-p2.yaml").save(folder / "yolov8n-p2.pt")
    for weights in (folder / "yolov8n-p2.pt", ROOT / "tests/fixtures/scene-detector.pt"):
        print(f"\n{weights.name}:")
        inference.speed_table(str(weights), frames, device, threads)


def main(device: str, threads: int) -> int:
    import torch

    from yolo_ext.data.synthetic import write_scenes

    small = device == "cpu"
    if not (small or torch.cuda.is_available()):
        sys.exit("There is no CUDA device.")
    print(hardware(device, threads), flush=True)
    failures = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "cuda"], cwd=ROOT).returncode != 0
    with tempfile.TemporaryDirectory() as name:
        data = write_scenes(Path(name, "train"), {"train": 8 if small else 192, "val": 2}, (640, 480))
        keys = {"data": str(data), "device": device, "threads": threads, "batch": 1 if small else 16}
        for table in (
            partial(training.step_table, keys, 2 if small else 24),
            partial(batch_table, keys, (1, 2) if small else (4, 12)),
            partial(inference_table, Path(name), device, threads, 1 if small else 4),
            partial(layers.layer_table, device, threads, 1 if small else 100),
            partial(selective_scan.scan_table, device, threads, (2, 256, 64) if small else (8, 4096, 192)),
        ):
            try:
                table()
            except Exception:  # time on a card is scarce, so the other tables still run
                traceback.print_exc()
                failures = True
    return int(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="0")
    parser.add_argument("--threads", type=int, default=4)
    sys.exit(main(**vars(parser.parse_args())))
