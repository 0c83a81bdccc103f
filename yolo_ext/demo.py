"""The main job from end to end, on data that it makes itself."""

from pathlib import Path
from typing import Any

from yolo_ext.errors import InputError
from yolo_ext.host import set_environment
from yolo_ext.telemetry import suspend_telemetry

SIDE = 192
SCENES = {"train": 256, "val": 16, "test": 32}
RECIPE = {
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.004,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0.0,
    "mosaic": 0.0,
    "scale": 0.2,
    "flipud": 0.5,
}


@suspend_telemetry()
def demo(out: str | Path = "runs/demo", epochs: int = 12) -> float:
    """Train a small MS-P2-YOLO on synthetic aerial scenes, score it on unseen ones and draw its detections.

    It needs no network and no GPU.

    Args:
        out: A new or empty directory. It receives weights/, results.csv, detections.jpg and the scenes.
        epochs: Passes over the training scenes.

    Returns:
        Ultralytics' mAP50 on scenes used neither to train nor to pick the checkpoint.
    """
    out = Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Remove it, or name another directory with out=.")
    if epochs < 1:
        raise InputError(f"epochs={epochs} must be 1 or more.")
    from ultralytics import YOLO

    from yolo_ext import activate
    from yolo_ext.data.synthetic import write_scenes

    activate()
    data = write_scenes(out / "scenes", SCENES, (SIDE, SIDE))
    model = YOLO("ms-p2-yolov8n.yaml")
    shared = {"data": str(data), "imgsz": SIDE, "plots": False, "save_dir": str(out)}
    with set_environment({"YOLO_OFFLINE": "true"}):  # no font download and no version check
        model.train(epochs=epochs, **shared, **RECIPE)
        score = float(model.val(split="test", **shared).box.map50)
        _draw(model, sorted((data.parent / "images" / "test").iterdir())[:6], out / "detections.jpg")
    print(f"\nmAP50 {score:.3f} (Ultralytics' protocol) on {SCENES['test']} synthetic scenes that training never saw.")
    print(f"Detections: {out / 'detections.jpg'}\nWeights: {out / 'weights' / 'best.pt'}")
    return score


def _draw(model: Any, scenes: list[Path], path: Path, zoom: int = 3) -> None:
    import numpy as np

    from yolo_ext.io.images import resize_image, write_image

    panels = []
    for result in model.predict(scenes, verbose=False):
        result.boxes.data = result.boxes.data * result.boxes.data.new_tensor([zoom] * 4 + [1, 1])
        panels.append(result.plot(img=resize_image(result.orig_img, zoom), line_width=1, conf=False))
    write_image(path, np.vstack([np.hstack(panels[:3]), np.hstack(panels[3:])]))
