"""Times every feature as a command and as a script, start-up included, on a small input and on ten times as much.

python benchmarks/interfaces.py [--only predict scan]

The inputs are synthetic and of sizes that nothing was tuned to. Memory is the peak of the command's process (Linux).
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import yaml
from harness import hardware, print_table

from yolo_ext.cli.main import COMMANDS as SUBCOMMANDS
from yolo_ext.data.synthetic import write_scenes

DETECTOR = Path(__file__).parent.parent / "tests/fixtures/scene-detector.pt"
TRAIN = "epochs=1 batch=8 plots=False"
# In the order in which they must run. Each works in the folder that `make_inputs` filled.
COMMANDS = {
    "prepare, boxes": "yolo-ext prepare source=scenes out=boxes",
    "prepare, masks": "yolo-ext prepare source=blobs out=masks ratios=3,1",
    "prepare, attributes": "yolo-ext prepare source=blobs/images labels=table.csv out=attributes ratios=3,1",
    "tile": "yolo-ext tile data=boxes out=tiles tile=416",
    "train, tiles": f"yolo train model=ms-p2-yolov8n.yaml data=boxes tile=160 tile_scale=0.25 val=False {TRAIN}",
    "train, masks": f"yolo train model=dcss-unet-n.yaml data=masks imgsz=96 save_dir=dcss {TRAIN}",
    "train, attributes": f"yolo train model=dsa-unetpp.yaml data=attributes imgsz=64 save_dir=dsa {TRAIN}",
    "val, tiles": f"yolo val model={DETECTOR} data=boxes split=train tile=auto plots=False",
    "val, masks": "yolo val model=dcss/weights/best.pt split=train plots=False",
    "predict, tiles": f"yolo predict model={DETECTOR} source=boxes/images/train tile=auto save=False",
    "predict, masks": "yolo predict model=dcss/weights/best.pt source=blobs/images save=False",
    "predict, attributes": "yolo predict model=dsa/weights/best.pt source=blobs/images save=False",
    "track, tiles": f"yolo track model={DETECTOR} source=video.avi tile=auto save=False",
    "export, ONNX": "yolo export model=dcss/weights/best.pt format=onnx",
    "score": f"yolo-ext score model={DETECTOR} data=boxes split=train tile=auto out=score.json",
    "benchmark": f"yolo-ext benchmark model={DETECTOR} data=boxes split=train tile=auto out=bench rounds=1 samples=2",
    "scan": f"yolo-ext scan model={DETECTOR} source=boxes/images/train out=scan tile=auto",
    "ablate, one row": f"yolo-ext ablate study=ice data=boxes out=study rows=T7 size=n imgsz=96 {TRAIN}",
}
_FUNCTIONS = {name: target.replace(":", " import ") for name, (target, _) in SUBCOMMANDS.items()}


def in_python(line: str) -> str:
    """The same job as a script."""
    program, verb, *words = line.split()
    keys = {key: yaml.safe_load(value) for key, value in (word.split("=") for word in words)}
    if program == "yolo":
        return f"from ultralytics import YOLO; YOLO({keys.pop('model')!r}).{verb}(**{keys})"
    return f"from {_FUNCTIONS[verb]}; {verb}(**{keys})"


def make_inputs(folder: Path, count: int) -> None:
    write_scenes(folder / "scenes", {"train": count, "val": 2}, (1111, 777))
    rng, rows = np.random.default_rng(0), ["image,large,left"]
    for kind in ("images", "masks"):
        (folder / "blobs" / kind).mkdir(parents=True)
    for i in range(count):
        (x, y), radius = rng.integers(100, 300, 2).tolist(), int(rng.integers(20, 100))
        mask = cv2.circle(np.zeros((421, 533), np.uint8), (x, y), radius, 255, -1)
        image = cv2.resize(rng.integers(0, 160, (24, 24, 3), np.uint8), (533, 421)) + mask[..., None] // 3
        cv2.imwrite(str(folder / f"blobs/images/{i}.jpg"), image)
        cv2.imwrite(str(folder / f"blobs/masks/{i}.jpg"), mask)
        rows.append(f"{i}.jpg,{radius > 60},{x < 200}")
    (folder / "table.csv").write_text("\n".join(rows))
    video = cv2.VideoWriter(str(folder / "video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (1111, 777))
    scene = cv2.imread(str(next((folder / "scenes/images/train").iterdir())))
    for i in range(count):
        video.write(np.roll(scene, 2 * i, 1))
    video.release()


def measure(command: list[str], folder: Path) -> tuple[float, int]:
    """Seconds and megabytes."""
    program, *words = command
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        path = Path(sys.executable).with_name(program)
        process = subprocess.Popen([path, *words], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def main(images: int, only: list[str]) -> None:
    chosen = {name: line for name, line in COMMANDS.items() if name.startswith(("prepare", *(only or [""])))}
    rows: dict[str, list] = {name: [name, line.split()[0]] for name, line in chosen.items()}
    for count in (images, 10 * images):
        for words in (str.split, lambda line: ["python", "-c", in_python(line)]):
            with tempfile.TemporaryDirectory() as folder:
                make_inputs(Path(folder), count)
                for name, line in chosen.items():
                    rows[name].append("{:.1f} s, {:,} MB".format(*measure(words(line), Path(folder))))
    sizes = [f"{count} images{through}" for count in (images, 10 * images) for through in ("", ", Python")]
    title = hardware("cpu", os.cpu_count() or 1)  # torch loads only now, or a child would count it
    print_table(title, ("feature", "command", *sizes), list(rows.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--only", nargs="+", default=[], help="the beginnings of the rows' names")
    main(**vars(parser.parse_args()))
