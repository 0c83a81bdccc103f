"""Reading a dataset's YAML: its class names and the images of each split."""

import math
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from yolo_ext.data.annotations import SPLITS
from yolo_ext.data.readers.annotation import read_text
from yolo_ext.errors import InputError
from yolo_ext.io.directories import find_images
from yolo_ext.tiling.metadata import DATASET_KEY, TilingMetadata

FORMAT_KEY = "yolo_ext_format"
FORMAT_VERSION = 1
KIND_KEY = "yolo_ext_labels"  # the `Task.label_kind` of a prepared dataset; omitted for boxes
_SPLIT_KEY = re.compile(r"(train|val|test)(?:ing|id|idation)?", re.IGNORECASE)


class Dataset(NamedTuple):
    """A dataset in the YOLO layout."""

    names: list[str]
    splits: dict[str, list[Path]]  # only the splits that the YAML gives


def get_yaml_path(path: str | Path) -> Path:
    """Return `path`, or the `data.yaml` in it if it is a directory."""
    return Path(path, "data.yaml") if Path(path).is_dir() else Path(path)


def read_dataset(path: str | Path) -> Dataset:
    """Read a dataset YAML, or the `data.yaml` of a directory. A split is a directory, a file of paths or a list."""
    path = get_yaml_path(path)
    document = read_yaml(path)
    if not any(document.get(split) for split in SPLITS):
        raise InputError(f"{path}: not a dataset YAML: it has no train, val or test key")
    splits = {split: list_split_images(document, path, split) for split in SPLITS if document.get(split)}
    return Dataset(read_class_names(document, path), splits)


def list_split_images(document: dict[str, Any], path: Path, split: str) -> list[Path]:
    """List the images of one `split` of the dataset YAML `document`, which was read from `path`."""
    # A dataset that was moved often keeps its old `path`, so the YAML's own directory is tried too.
    stated = Path(str(document.get("path") or "").replace("\\", "/"))
    roots = [path.parent / stated, path.parent, *([stated] if document.get("path") else [])]
    images = []
    for entry in document[split] if isinstance(document[split], list) else [document[split]]:
        if not (location := _resolve_path(str(entry), roots)):
            raise InputError(
                f"{path}: `{split}: {entry}` does not exist in {roots[0]}; correct `path` or `{split}` in the YAML"
            )
        images += list_images(location, roots)
    return images


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping with every value as text, so that classes called `no` or `007` keep their names.

    Keys such as `Train` and `validation` are also returned as `train` and `val`.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        document = yaml.load(path.read_bytes(), yaml.CBaseLoader)
    except yaml.YAMLError as error:
        hint = " (indent with spaces, not tabs)" if re.search(rb"(?m)^ *\t", path.read_bytes()) else ""
        raise InputError(f"{path}: not valid YAML{hint}: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a dataset YAML")
    if document.get(FORMAT_KEY, str(FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise InputError(f"{path}: written in format {document[FORMAT_KEY]} by a later yolo_ext; upgrade the package")
    document = {key: value for key, value in document.items() if value not in ("", "null", "~")}
    aliases = {match[1].lower(): value for key, value in document.items() if (match := _SPLIT_KEY.fullmatch(key))}
    return aliases | document


def read_label_kind(path: str | Path) -> str | None:
    """Return the `Task.label_kind` of a prepared dataset, given its YAML or its directory, or else None."""
    path = get_yaml_path(path)
    document = read_yaml(path) if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else {}
    return document.get(KIND_KEY, "boxes" if FORMAT_KEY in document else None)


def read_dataset_tiling(path: str | Path) -> TilingMetadata | None:
    """Return how `yolo-ext tile` cut a dataset, given its YAML or its directory. Of any other, None."""
    path = get_yaml_path(path)
    return get_dataset_tiling(read_yaml(path)) if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else None


def get_dataset_tiling(document: Mapping[str, Any]) -> TilingMetadata | None:
    """The same, from the content of the YAML."""
    return TilingMetadata.from_dict(document[DATASET_KEY]) if DATASET_KEY in document else None


def read_class_names(document: dict[str, Any], path: Path) -> list[str]:
    """Return the `names` of a dataset YAML as a list."""
    names = document.get("names")
    if isinstance(names, dict) and set(names) == {str(number) for number in range(len(names))}:
        names = [names[str(number)] for number in range(len(names))]
    if isinstance(names, list):
        return [str(name) for name in names]
    if names is None and str(document.get("nc")).isdecimal():
        return [f"class_{number}" for number in range(int(document["nc"]))]
    raise InputError(f"{path}: `names` must list the classes, numbered from 0 without gaps")


def count_keypoint_columns(path: Path) -> int:
    """Return the product of a dataset YAML's `kpt_shape`, or 0 if it has none."""
    shape = read_yaml(path).get("kpt_shape", ["0", "2"])
    if not isinstance(shape, list) or shape[1:] not in (["2"], ["3"]) or not str(shape[0]).isdecimal():
        raise InputError(f"{path}: `kpt_shape` must be [COUNT, 2] or [COUNT, 3], got {shape}")
    return math.prod(map(int, shape))


def list_images(location: Path, roots: list[Path]) -> list[Path]:
    """List the images in a directory, or those that a text file names relative to itself or to one of `roots`."""
    if location.is_dir():
        return find_images(location)
    lines = [line.strip().replace("\\", "/") for line in read_text(location).splitlines() if line.strip()]
    return [_resolve_path(line, [location.parent, *roots]) or (location.parent / line).absolute() for line in lines]


def _resolve_path(entry: str, roots: list[Path]) -> Path | None:
    """Return the existing path that `entry` names relative to one of `roots`, or None.

    Roboflow writes `../train` for `train`, and CVAT `data/images` for `images`. Of an absolute path from another
    machine, the longest ending that exists is used, unless that is only `images`, which would hold every split.
    """
    entry = entry.replace("\\", "/")
    candidates = [entry, entry.removeprefix("../"), entry.removeprefix("data/")]
    if re.match(r"(?:[A-Za-z]:)?/", entry):
        parts = PurePosixPath(entry).parts
        candidates += ["/".join(parts[start:]) for start in range(1, len(parts) - (parts[-1].lower() == "images"))]
    paths = (root / candidate for candidate in dict.fromkeys(candidates) for root in roots)
    return next((path.absolute() for path in paths if path.exists()), None)
