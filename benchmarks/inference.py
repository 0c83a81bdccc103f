"""`tile=auto` against Ultralytics' tiler, SAHI and supervision: file to boxes, on equal threads, taking turns.

pip install sahi supervision
python benchmarks/inference.py speed model.pt visdrone/images/val frames_4k
python benchmarks/inference.py accuracy model.pt visdrone/data.yaml

Each peer runs at its usual settings (640 px, overlap 0.2) and at the best ones found for it: batched, in half
precision on a GPU, with the 1,408 px windows and 64 px overlap that `tile=auto` allows itself, and with no box cap.
"""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import hardware, print_table, take_turns

Method = Callable[[Path], np.ndarray]  # to (n, 6) xyxy, score, class
USUAL, LARGE = (640, 128), (1408, 64)  # window and overlap


def ours(weights: str, conf: float, device: str, threads: int, **keys: Any) -> Method:
    from ultralytics import YOLO

    model = YOLO(weights)
    keys |= {"conf": conf, "device": device, "threads": threads, "verbose": False}
    return lambda path: model.predict(path, **keys)[0].boxes.data.cpu().numpy()


def peer_model(weights: str, device: str, threads: int, side: int, best: bool) -> Any:
    """A stock model, set up before the thread count is, since setting it up lowers that."""
    import torch
    from ultralytics import YOLO
    from ultralytics.models.yolo.detect import DetectionPredictor

    model = YOLO(weights)
    model.predict = partial(model.predict, predictor=DetectionPredictor)  # Ultralytics' code, whatever the model
    model.overrides |= {"device": device, "imgsz": side, "verbose": False}
    if best:
        model.overrides |= {"max_det": 5000, "quantize": None if device == "cpu" else 16}
    model.predict(np.zeros((64, 64, 3), np.uint8))
    torch.set_num_threads(threads)
    return model


def ultralytics(weights: str, conf: float, device: str, threads: int, window: tuple[int, int]) -> Method:
    model = peer_model(weights, device, threads, window[0], window != USUAL)
    keys = {"tile": window[0], "tile_overlap": window[1] / window[0], "batch": 1 if device == "cpu" else 16}
    return lambda path: model.predict(path, conf=conf, **keys)[0].boxes.data.cpu().numpy()


def supervision(weights: str, conf: float, device: str, threads: int, window: tuple[int, int]) -> Method:
    import cv2
    import supervision as sv

    model = peer_model(weights, device, threads, window[0], window != USUAL)
    batch = 1 if device == "cpu" else 16

    def detect(pieces: Any) -> Any:
        # Only as large as the piece, so that a window cut down to the image is neither enlarged nor padded.
        side = max(max(piece.shape[:2]) for piece in ([pieces] if batch == 1 else pieces))
        found = [sv.Detections.from_ultralytics(r) for r in model(pieces, conf=conf, imgsz=-(-side // 32) * 32)]
        return found[0] if batch == 1 else found

    slicer = sv.InferenceSlicer(detect, slice_wh=window[0], overlap_wh=window[1], batch_size=batch)

    def run(path: Path) -> np.ndarray:
        found = slicer(cv2.imread(str(path)))
        return np.column_stack([found.xyxy, found.confidence, found.class_id]) if len(found) else np.zeros((0, 6))

    return run


def sahi(weights: str, conf: float, device: str, threads: int, window: tuple[int, int]) -> Method:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    logging.getLogger("sahi").setLevel(logging.ERROR)
    name = "cpu" if device == "cpu" else f"cuda:{device}"
    model = peer_model(weights, name, threads, window[0], window != USUAL)
    wrapped = AutoDetectionModel.from_pretrained("ultralytics", model=model, confidence_threshold=conf, device=name)
    shape = window[0], window[0], window[1] / window[0], window[1] / window[0]

    def run(path: Path) -> np.ndarray:
        found = get_sliced_prediction(str(path), wrapped, *shape, verbose=0, batch_size=1 if device == "cpu" else 16)
        rows = [(*each.bbox.to_xyxy(), each.score.value, each.category.id) for each in found.object_prediction_list]
        return np.reshape(rows, (-1, 6))

    return run


def methods(*settings: Any) -> dict[str, Method]:
    from yolo_ext.resources import has_bf16

    found = {"tile=auto": ours(*settings, tile="auto")}
    if settings[2] != "cpu" or has_bf16():
        found["tile=auto quantize=32"] = ours(*settings, tile="auto", quantize=32)
    return found | {
        f"{peer.__name__}, {window[0]} px": peer(*settings, window)
        for peer in (ultralytics, supervision, sahi)
        for window in (USUAL, LARGE)
    }


def speed_table(weights: str, folders: list[Path], device: str, threads: int, images: int = 12) -> None:
    calls, columns = methods(weights, 0.25, device, threads), []
    for folder in folders:
        paths = sorted(folder.glob("*.jpg"))
        columns.append(take_turns(calls, paths[:: max(1, len(paths) // images)]))
    header = ["method", *(f"{word}, {folder.name}" for folder in folders for word in ("ms", "times ours"))]
    rows = [[name, *(v for ms in columns for v in (round(ms[name]), ms[name] / ms["tile=auto"]))] for name in calls]
    print_table("File to boxes, conf 0.25", header, rows)


def accuracy_table(weights: str, data: Path, device: str, threads: int) -> None:
    from yolo_ext.metrics.boxes import from_xyxy
    from yolo_ext.metrics.coco import score_coco
    from yolo_ext.metrics.reference import EvaluationDataset

    reference, rows = EvaluationDataset.read(data, "val"), []
    for name, method in methods(weights, 0.01, device, threads).items():
        found = [from_xyxy(boxes[np.argsort(-boxes[:, 4])][:500]) for boxes in map(method, reference.images)]
        figures = score_coco(reference.truths, found, reference.names)
        rows.append((name, figures["AP50"], figures["AP"]))
    print_table("COCO protocol, conf 0.01, the best 500 boxes of each image", ("method", "AP50", "AP"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "accuracy"])
    parser.add_argument("weights")
    parser.add_argument("paths", nargs="+", type=Path, help="folders of JPEGs, or for accuracy a data.yaml")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    print(hardware(given.device, given.threads))
    if given.what == "speed":
        speed_table(given.weights, given.paths, given.device, given.threads)
    else:
        accuracy_table(given.weights, given.paths[0], given.device, given.threads)
