"""Lets Ultralytics find the packaged YAMLs by name, and the data that the packaged data sets stand for."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from yolo_ext import packaged
from yolo_ext.errors import InputError
from yolo_ext.plugin.patching import wrap


def patch_check_file(checks: ModuleType) -> None:
    wrap(checks, "check_file", _check_file)


def patch_check_dataset(data_utils: ModuleType) -> None:
    wrap(data_utils, "check_det_dataset", _check_dataset)


def _check_file(upstream: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    found = packaged.find(file) if isinstance(file, str | Path) else None
    return upstream(str(found) if found else file, *args, **kwargs)


def _check_dataset(upstream: Callable[..., Any], dataset: Any, *args: Any, **kwargs: Any) -> Any:
    file = packaged.find(str(dataset)) or Path(str(dataset))
    if file.is_file() and file.resolve().parent == packaged.CFG / "datasets":
        dataset = _resolve_packaged_dataset(file)
    return upstream(dataset, *args, **kwargs)


def _resolve_packaged_dataset(file: Path) -> Path:
    """The data.yaml that a packaged dataset stands for, downloaded and prepared first if it is public."""
    from ultralytics import utils

    from yolo_ext.data.reporting.summary import format_command

    description = utils.YAML.load(file)
    root = utils.DATASETS_DIR / description["path"]
    if (root / "data.yaml").is_file():
        return root / "data.yaml"
    command = format_command(f"yolo-ext prepare {description.get('prepare', 'source=YOUR_FOLDER')}", out=root)
    if "archives" not in description:
        raise InputError(
            f"The dataset {file.stem} is not supplied. Pass data=, or prepare your own labelled images:\n  {command}"
        )
    if utils.env_bool("YOLO_OFFLINE"):
        raise InputError(
            f"{file.stem} is not in {root}, and YOLO_OFFLINE forbids the download. "
            f"Unpack {', '.join(description['archives'])} into one directory, then run:\n  {command}"
        )
    from yolo_ext.data.download import fetch_visdrone

    return fetch_visdrone(root, [f"{utils.ASSETS_URL}/{name}" for name in description["archives"]])
