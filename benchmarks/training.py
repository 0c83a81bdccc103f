"""The tuned training path against `fast=False`, through the real trainer and on equal threads.

python benchmarks/training.py step visdrone/data.yaml       # the loss, the whole step and peak memory
python benchmarks/training.py learning visdrone/data.yaml   # the accuracy of a short run; or `learning synthetic`
python benchmarks/training.py loader lines/data.yaml        # windows cut on the fly, against the step that they feed
"""

import argparse
import statistics
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import hardware, in_new_process, peak_gb, print_table, take_turns

MODEL = "ms-p2-yolov8s.yaml"


class Enough(Exception):
    pass


def train(name: str, keys: dict[str, Any], **callbacks: Any) -> Any:
    from ultralytics import YOLO

    from yolo_ext import host

    host.claim_process()  # as the `yolo` command does
    model = YOLO(name)
    for event, callback in callbacks.items():
        model.add_callback(event, callback)
    with tempfile.TemporaryDirectory() as folder, suppress(Enough):
        model.train(save_dir=folder, plots=False, **keys)
    return model


def steps(name: str, keys: dict[str, Any], count: int) -> tuple[float, float]:
    """Mean seconds from one batch's end to the next one's, after the first, and the peak memory."""
    import torch

    ends = []

    def note(_: Any) -> None:
        if keys["device"] != "cpu":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
        if len(ends) > count:
            raise Enough

    train(name, keys, on_train_batch_end=note)
    return statistics.mean(b - a for a, b in pairwise(ends[len(ends) // 4 :])), peak_gb(keys["device"])


def losses(keys: dict[str, Any], batches: int = 3) -> tuple[dict[str, float], float, float]:
    """Both losses, forward and backward, on the same outputs: ms each, their largest difference, and boxes a batch."""
    import torch
    from ultralytics.utils.loss import v8DetectionLoss

    def stop(_: Any) -> None:
        raise Enough

    trainer = train(MODEL, keys, on_train_start=stop).trainer
    cases = []
    for batch, _ in zip(trainer.train_loader, range(batches), strict=False):
        batch = trainer.preprocess_batch(batch)
        with torch.no_grad():
            outputs = trainer.model(batch["img"])
        cases.append((outputs | {key: outputs[key].requires_grad_() for key in ("boxes", "scores")}, batch))

    def through(criterion: Any) -> Any:
        def call(case: Any) -> Any:
            loss = criterion(*case)[0]
            torch.autograd.grad(loss.sum(), [case[0]["boxes"], case[0]["scores"]])
            return loss.detach()

        return call

    calls = {"stock": through(v8DetectionLoss(trainer.model)), "fast": through(trainer.model.init_criterion())}
    difference = max(float((calls["fast"](case) / calls["stock"](case) - 1).abs().max()) for case in cases)
    return take_turns(calls, cases, rounds=1), difference, statistics.mean(len(batch["cls"]) for _, batch in cases)


def step_table(keys: dict[str, Any], count: int = 4) -> None:
    loss, difference, boxes = in_new_process(losses, keys)
    (slow, much), (quick, little) = (in_new_process(steps, MODEL, keys | {"fast": f}, count) for f in (False, True))
    rows = [
        ("loss, forward and backward, ms", *loss.values()),
        ("whole step, s", slow, quick),
        ("peak memory, GB", much, little),
    ]
    if keys["device"] == "cpu":
        quick, little = in_new_process(steps, MODEL, keys | {"sparse_boxes": True}, count)
        rows += [("whole step with sparse_boxes, s", slow, quick), ("peak memory with sparse_boxes, GB", much, little)]
    title = f"{MODEL}, 640 px, batch {keys['batch']}, {boxes:.0f} boxes a batch; "
    title += f"the losses differ by {difference:.4%} at most"
    print_table(title, ("", "fast=False", "fast=True", "ratio"), [(*row, row[1] / row[2]) for row in rows])


def short_run(keys: dict[str, Any]) -> tuple[float, ...]:
    start = time.perf_counter()
    model = train("ms-p2-yolov8n.yaml", keys)
    box, loss = model.metrics.box, float(sum(model.trainer.tloss.values()))
    return loss, 100 * float(box.map50), 100 * float(box.map), time.perf_counter() - start


def learning_table(keys: dict[str, Any], seeds: int) -> None:
    recipe = {"optimizer": "AdamW", "lr0": 0.004, "nbs": keys["batch"], "warmup_bias_lr": 0.0, "close_mosaic": 0}
    recipe |= {"tile": 160, "epochs": 1, "fraction": [0.2, 0.2], "mosaic": 0.0}
    folder = tempfile.TemporaryDirectory()
    if keys["data"] == "synthetic":  # easy enough for a minute's training to give a steady mAP
        from yolo_ext.data.synthetic import write_scenes

        keys["data"] = str(write_scenes(Path(folder.name, "scenes"), {"train": 48, "val": 16}, (448, 448)))
        recipe |= {"epochs": 4, "fraction": 1.0, "warmup_epochs": 1}
    runs = [{"seed": seed, "fast": fast} for seed in range(seeds) for fast in (False, True)]
    rows = [(*run.values(), *in_new_process(short_run, keys | recipe | run)) for run in runs]
    folder.cleanup()
    print_table(
        f"ms-p2-yolov8n, {recipe}", ("seed", "fast", "mean training loss", "mAP50", "mAP50-95", "seconds"), rows
    )


def loader_table(keys: dict[str, Any]) -> None:
    def measure(trainer: Any) -> None:
        dataset = trainer.train_loader.dataset
        for label, held in (("all held", 1e12), ("streamed", 1)):
            dataset.cache_bytes, dataset.pool, start = held, None, time.perf_counter()
            for i in range(400):
                dataset[i]
            rows.append((f"cutting and augmenting, photos {label}", (time.perf_counter() - start) / 0.4))
        raise Enough

    keys, name = keys | {"tile": 640}, "yolov5s-ice.yaml"
    rows = [("the whole training step", 1000 * in_new_process(steps, name, keys, 3)[0] / keys["batch"])]
    train(name, keys, on_train_start=measure)
    print_table(f"{name}, tile=640", ("", "ms a window"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["step", "learning", "loader"])
    parser.add_argument("data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=2)
    given = vars(parser.parse_args())
    what, seeds = given.pop("what"), given.pop("seeds")
    print(hardware(given["device"], given["threads"]))
    {"step": step_table, "learning": lambda keys: learning_table(keys, seeds), "loader": loader_table}[what](given)
