"""One training run of a study. No epoch is repeated, however often the study is interrupted."""

import gc
import hashlib
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ultralytics.nn.tasks import torch_safe_load, yaml_model_load

from yolo_ext.bench.study.code_digest import KEY_PREFIX, compute_code_digests
from yolo_ext.bench.versioning import RUN_VERSION, read_versioned_json
from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepared import get_ground_truth_path
from yolo_ext.errors import InputError
from yolo_ext.inference.models import is_untrained, load_model
from yolo_ext.io.output import write_json

_MACHINE_KEYS = ("device", "workers", "threads", "cache", "plots", "verbose")  # may change when a study is resumed


@dataclass(frozen=True)
class TrainingRun:
    """`directory` gets Ultralytics' files, and `run.json`: what is being trained, and whether that has finished."""

    directory: Path
    model: str
    data: Path
    arguments: dict[str, Any]  # the recipe and the seed
    digests: dict[str, str]  # of the model, the user's code in it and the data

    @property
    def best_checkpoint(self) -> Path:
        return self.directory / "weights" / "best.pt"

    @property
    def is_finished(self) -> bool:
        return bool(self._read_state().get("finished")) and self.best_checkpoint.is_file()

    def check_unchanged(self) -> None:
        """Refuse a stored run with other settings, unless it saved no checkpoint and can start again."""
        state, current = self._read_state(), self._build_identity()
        if not any(self.best_checkpoint.parent.glob("*.pt")):
            return
        stored = state.get("trained", {})
        if state.get("version", 1) == 1:  # it has no code digests, and a clone of Ultralytics always has some
            current = {key: value for key, value in current.items() if not key.startswith(f"{KEY_PREFIX}ultralytics.")}
        changed = sorted(key for key in {*stored, *current} if stored.get(key) != current.get(key))
        if settings := [key for key in changed if not key.startswith(KEY_PREFIX)]:
            details = [key if key in self.digests else f"{key}={stored.get(key, 'default')}" for key in settings]
            raise InputError(
                f"{self.directory} was trained with other settings ({', '.join(details)}), and a study has one "
                "recipe. Repeat those settings, or choose another out=."
            )
        if changed:
            raise InputError(
                f"{self.directory} cannot be reused: {', '.join(changed)} differs from what its run.json records. "
                f"Restore the code, or delete {self.directory.parent} to train that row again."
            )

    def train_model(self) -> None:
        """Start the run, or resume it from its last valid checkpoint."""
        checkpoint = self._recover_checkpoint() if self._read_state() else None
        self._write_state(is_finished=False)
        paths = {"data": str(self.data), "save_dir": str(self.directory)}
        if checkpoint is None:
            (self.directory / "results.csv").unlink(missing_ok=True)  # Ultralytics would append to it
            load_model(self.model).train(**self.arguments, **paths)
        elif _has_epochs_left(checkpoint):
            overrides = {key: self.arguments[key] for key in _MACHINE_KEYS if key in self.arguments}
            load_model(checkpoint).train(resume=True, **overrides, **paths)
        if not self.best_checkpoint.is_file():
            raise RuntimeError("training wrote no best.pt")
        self._write_state(is_finished=True)
        gc.collect()

    def _build_identity(self) -> dict[str, Any]:
        arguments = {key: value for key, value in self.arguments.items() if key not in _MACHINE_KEYS}
        return dict(json.loads(json.dumps(arguments | self.digests)))

    def _write_state(self, is_finished: bool) -> None:
        state = {"version": RUN_VERSION, "trained": self._build_identity(), "finished": is_finished}
        write_json(self.directory / "run.json", state)

    def _read_state(self) -> dict[str, Any]:
        return read_versioned_json(self.directory / "run.json", RUN_VERSION)

    def _recover_checkpoint(self) -> Path | None:
        """Return last.pt. A kill can truncate last.pt or best.pt, which is then replaced by a copy of the other."""
        best, last = self.best_checkpoint, self.best_checkpoint.with_name("last.pt")
        valid = [path for path in (last, best) if zipfile.is_zipfile(path)]
        if len(valid) == 1:
            if torch_safe_load(valid[0])[0]["epoch"] < 0 and valid[0] == last:
                return None  # the run had ended, so last.pt need not be its best
            shutil.copyfile(valid[0], best if valid[0] == last else last)
        return last if valid else None


def compute_model_digests(source: str, model: Any) -> dict[str, str]:
    """Hash a YAML's content or a checkpoint's bytes, and the user's code. `model` is the `YOLO` object of `source`."""
    if is_untrained(source):
        config = {key: value for key, value in yaml_model_load(source).items() if key != "yaml_file"}
        # Stored digests date from a YAML loader that read the argument None as a string.
        for row in (*config["backbone"], *config["head"]):
            row[3] = ["None" if argument is None else argument for argument in row[3]]
        content = json.dumps(config, default=str).encode()
    elif Path(source).suffix.lower() == ".pt":
        content = Path(model.ckpt_path).read_bytes()
    else:
        raise InputError(f"{source} cannot be trained: a row's model is a YAML or a .pt checkpoint.")
    return {"the model": hashlib.sha256(content).hexdigest()} | compute_code_digests(model.model)


def compute_data_digest(data: Path) -> str:
    """Hash the classes, images and labels of train and val. Moving the dataset does not change the digest."""
    dataset = read_dataset(data)
    if not (dataset.splits.get("train") and dataset.splits.get("val")):
        raise InputError(f"{data} needs images in both train and val.")
    digest = hashlib.sha256(json.dumps(dataset.names).encode())
    for split in ("train", "val"):
        for image in dataset.splits[split]:
            labels = get_ground_truth_path(image)
            digest.update(json.dumps([split, image.name, image.stat().st_size]).encode())
            digest.update(labels.read_bytes() if labels.is_file() else b"")
    return digest.hexdigest()


def _has_epochs_left(path: Path) -> bool:
    checkpoint = torch_safe_load(path)[0]
    return bool(0 <= checkpoint["epoch"] < checkpoint["train_args"]["epochs"] - 1)  # -1 once the run has ended
