"""What the papers' layers cost: each model beside its baseline, at 640 px and batch 1, taking turns.

python benchmarks/layers.py [--device 0]
"""

import argparse
from copy import deepcopy
from functools import partial

from harness import hardware, print_table, take_turns

PAIRS = {"yolov5s-ice.yaml": "yolov5s.yaml", "ms-p2-yolov8s.yaml": "yolov8s-p2.yaml"}


def layer_table(device: str, threads: int, rounds: int = 25) -> None:
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.torch_utils import select_device

    from yolo_ext.inference.detector import load_detector
    from yolo_ext.resources import tune_allocator

    torch_device = select_device(device, verbose=False)
    torch.set_num_threads(threads)
    image = torch.rand(1, 3, 640, 640, device=torch_device)
    models = {name: DetectionModel(name, nc=10, verbose=False).eval() for pair in PAIRS.items() for name in pair}
    yolos = {name: YOLO(name) for name in models}
    for name, yolo in yolos.items():
        yolo.model = models[name]
    rows = []
    for path in ("float32 after fuse()", "fast"):  # in this order, since the second changes the allocator
        calls = {name: deepcopy(model).fuse(verbose=False).to(torch_device) for name, model in models.items()}
        if path == "fast":
            tune_allocator()  # as the commands do
            runtimes = {name: load_detector(model, device=device, fast=True).runtime for name, model in yolos.items()}
            calls = {name: partial(runtime, threshold=0.25) for name, runtime in runtimes.items()}
        with torch.inference_mode():
            ms = take_turns(calls, [image], rounds)
        rows += [(ours, path, ms[ours], f"{base}: {ms[base]:.2f}", ms[base] / ms[ours]) for ours, base in PAIRS.items()]
    print_table("The network alone, untrained, 10 classes", ("model", "path", "ms", "baseline, ms", "FPS ratio"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    print(hardware(given.device, given.threads))
    layer_table(given.device, given.threads)
