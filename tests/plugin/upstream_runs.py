"""Runs every task and mode of Ultralytics on small upstream models, and writes a digest of each result as JSON."""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import torch
from ultralytics import YOLO, cfg
from ultralytics.utils import YAML

HEADS = {
    "detect": [[2, 3], 1, "Detect", ["nc"]],
    "segment": [[2, 3], 1, "Segment", ["nc", 8, 16]],
    "pose": [[2, 3], 1, "Pose", ["nc", "kpt_shape"]],
    "obb": [[2, 3], 1, "OBB", ["nc", 1]],
    "semantic": [[2, 3], 1, "SemanticSegment", ["nc"]],
    "depth": [[2, 3, 4], 1, "Depth", [16]],
    "classify": [-1, 1, "Classify", ["nc"]],
}
POLYGON = ".2 .2 .6 .2 .6 .7 .2 .7"
LABELS = {"detect": ".4 .45 .4 .5", "pose": ".4 .45 .4 .5 .3 .3 .5 .5"}
SHARED = {"imgsz": 64, "device": "cpu", "verbose": False, "plots": False}


def write_dataset(task):
    rng, root = np.random.default_rng(0), Path(task)
    for split in ("train", "val"):
        for index in range(2):
            directory = root / split / str(index) if task == "classify" else root / "images" / split
            for each in (directory, root / "labels" / split, root / "depth" / split):
                each.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / f"{index}.jpg"), rng.integers(256, size=(80, 112, 3), dtype=np.uint8))
            (root / "labels" / split / f"{index}.txt").write_text(f"{index} {LABELS.get(task, POLYGON)}\n")
            np.save(root / "depth" / split / f"{index}.npy", rng.uniform(1, 9, (80, 112)).astype(np.float32))
    description = {"train": "images/train", "val": "images/val", "names": ["a", "b"]}
    YAML.save(root / "data.yaml", description | ({"kpt_shape": [2, 2]} if task == "pose" else {}))
    backbone = [[-1, 1, "Conv", [32, 3, 2]] for _ in range(5)]
    YAML.save(f"{task}.yaml", {"nc": 2, "kpt_shape": [2, 2], "backbone": backbone, "head": [HEADS[task]]})
    return str((root if task == "classify" else root / "data.yaml").resolve())


def digest_tensors(tensors):
    arrays = [torch.as_tensor(each).numpy() for each in tensors]
    assert sum(each.size for each in arrays)
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()


def digest_results(model, results):
    names = ("boxes", "masks", "keypoints", "obb", "probs", "semantic_mask", "depth")
    parts = [getattr(result, name) for result in results for name in names]
    return digest_tensors(each.data for each in parts if each is not None), type(model.predictor).__name__


def run_task(task):
    data, image = write_dataset(task), np.random.default_rng(1).integers(256, size=(80, 112, 3), dtype=np.uint8)
    for name, tiling in {"untiled": {}, "tiled": {"tile": [48, 64], "tile_overlap": 0.1}}.items():
        torch.manual_seed(0)
        model, arguments = YOLO(f"{task}.yaml", task=task), SHARED | tiling
        model.train(data=data, epochs=1, batch=2, nbs=2, warmup_epochs=0, workers=0, save_dir=task + name, **arguments)
        trainer = model.trainer
        kinds = type(trainer).__name__, type(trainer.model.criterion).__name__, sorted(vars(trainer.args))
        yield f"train {name}", [digest_tensors(trainer.model.state_dict().values()), kinds, torch.get_num_threads()]
        yield f"val {name}", repr(model.val(data=data, conf=1e-5, max_det=20, **arguments).results_dict)
        arguments |= {"conf": 1e-5, "max_det": 20}
        yield f"predict {name}", digest_results(model, model.predict(image, **arguments))
        if task in cfg.TRACK_TASKS:
            yield f"track {name}", digest_results(model, model.track(image, tracker="bytetrack.yaml", **arguments))
        exported = YOLO(model.export(format="torchscript", **SHARED | tiling), task=task)
        yield f"export {name}", digest_results(exported, exported.predict(image, **arguments))
        if task == "detect":
            yield f"benchmark {name}", str(run_benchmark(model, data, tiling))


def run_benchmark(model, data, tiling):
    rows = model.benchmark(data=data, format="-", imgsz=64, device="cpu", **tiling)
    return [[value for key, value in row.items() if "time" not in key and key != "FPS"] for row in rows]


def run_command():
    cv2.imwrite("image.png", np.random.default_rng(1).integers(256, size=(80, 112, 3), dtype=np.uint8))
    for index, tiling in enumerate(("half=False", "tile", "tile=48", "tile=[48,64] tile_overlap=0.3")):
        words = f"model=detectuntiled/weights/last.pt source=image.png conf=0.00001 save_txt save_conf {tiling}"
        cfg.entrypoint(f"yolo predict {words} device=cpu save_dir=command{index}")
        yield tiling, hashlib.sha256(Path(f"command{index}/labels/image.txt").read_bytes()).hexdigest()


def main():
    assert set(HEADS) == set(cfg.TASKS)
    cfg.TESTS_RUNNING = False  # or runs land in site-packages
    digests = {task: dict(run_task(task)) for task in HEADS} | {"command": dict(run_command())}
    digests["plugin"] = hasattr(YOLO.train, "__wrapped__")
    Path("digests.json").write_text(json.dumps(digests))


if __name__ == "__main__":
    main()
