"""Results in COCO's JSON: a list of detections, alone or as the `annotations` of a whole COCO file."""

import json
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from yolo_ext.data.readers.annotation import class_name, numbers
from yolo_ext.data.readers.coco import id_key
from yolo_ext.errors import InputError
from yolo_ext.metrics.boxes import UNSCORED
from yolo_ext.metrics.detections import DatasetDetections, find_classes, format_names
from yolo_ext.metrics.reference import EvaluationDataset


def read_json_results(
    path: Path, reference: EvaluationDataset, annotations: Path | None = None, first_class: int | None = None
) -> DatasetDetections:
    """Read a COCO results file.

    Args:
        path: The file.
        reference: The images that it describes.
        annotations: The COCO file whose `images` and `categories` its ids refer to, if it lists none itself.
        first_class: The `category_id` of the data set's first class. It overrides the categories of `annotations`.
    """
    document = _load(path)
    entries = document.get("annotations") if isinstance(document, dict) else document
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path}: COCO results are a list of objects with image_id, category_id, bbox and score")
    files, listed_categories = _index(_load(annotations) if annotations else document, annotations or path)
    # SAHI takes image_id from the annotations but category_id from the model, so a detection's own name comes first.
    categories = _read_category_names(entries, path)
    if set(find_classes(list(categories.values()), reference.names)) == {UNSCORED} and (
        first_class is not None or all(key == name for key, name in categories.items())
    ):
        categories = {}  # SAHI repeats the id as the name when a model has no class names
    if first_class is not None and (categories or (listed_categories and not annotations)):
        raise InputError(f"first_class= does not apply: {path} names its categories.")
    if not categories and listed_categories and first_class is None:
        categories = listed_categories
        if annotations:
            _check_parent_category(entries, categories, reference.names, path)
    categories = _sort_by_id(categories) or _number_categories(entries, reference.names, first_class, path)
    labels, find_image = {key: label for label, key in enumerate(categories)}, _image_finder(reference, files)
    rows: list[list[list[float]]] = [[] for _ in reference.images]
    for number, entry in enumerate(entries, 1):
        try:
            rows[find_image(entry)].append(_row(entry, labels))
        except KeyError as error:
            raise InputError(f"{path}, detection {number}: it has no {error}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}, detection {number}: {error}") from None
    return DatasetDetections([np.reshape(found, (-1, 6)) for found in rows], list(categories.values()), str(path))


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


def _index(document: Any, path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The file names and the class names of a whole COCO file, by id."""
    document = document if isinstance(document, dict) else {}
    try:
        files = {id_key(image["id"]): str(image["file_name"]) for image in document.get("images", [])}
        return files, {id_key(entry["id"]): class_name(entry["name"]) for entry in document.get("categories", [])}
    except KeyError, TypeError, ValueError:
        raise InputError(f"{path}: each image needs an id and a file_name, each category an id and a name") from None


def _sort_by_id(categories: dict[str, str]) -> dict[str, str]:
    """Sort integer ids numerically, since classes with placeholder names are matched by index."""
    return dict(sorted(categories.items(), key=lambda item: (len(item[0]), item[0])))


def _check_parent_category(entries: list[Any], categories: dict[str, str], names: list[str], path: Path) -> None:
    """Reject zero-based class indices against annotations whose category 0 is no class, as in Roboflow's export."""
    ids = {id_key(entry.get("category_id")) for entry in entries}
    class_ids = dict(zip(categories, find_classes(list(categories.values()), names), strict=True))
    unmatched_ids = [key for key, class_id in class_ids.items() if class_id == UNSCORED]
    if unmatched_ids == ["0"] and "0" in ids and str(len(names)) not in ids:
        raise InputError(
            f"{path} uses category_id 0, which annotations= names {categories['0']!r}, not a class of the data set. "
            "If its ids are the data set's class indices from 0, add first_class=0."
        )


def _number_categories(entries: list[Any], names: list[str], first_class: int | None, path: Path) -> dict[str, str]:
    """Return the data set's class names by `category_id`."""
    if first_class is None:
        ids = {id_key(entry.get("category_id")) for entry in entries}
        if ids and not ids & {"0", str(len(names))}:
            raise InputError(
                f"{path} does not show whether category_id counts from 0 or from 1. Add first_class=1 (as Ultralytics "
                "writes it) or first_class=0, or annotations= with the COCO file that the ids refer to."
            )
        first_class = int("0" not in ids)
    return {str(number): name for number, name in enumerate(names, first_class)}


def _read_category_names(entries: list[Any], path: Path) -> dict[str, str]:
    """Return the detections' own `category_name` values by `category_id`."""
    categories: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        key, name = id_key(entry.get("category_id")), str(entry.get("category_name") or "")
        if name and (earlier := categories.setdefault(key, name)) != name:
            raise InputError(f"{path}, detection {number}: category_id {key} is {name!r}, but was {earlier!r} before")
    return categories


def _image_finder(reference: EvaluationDataset, files: dict[str, str]) -> Callable[[dict[str, Any]], int]:
    """An image is known by its file name or stem. Ultralytics writes a stem of digits as a number."""
    known = dict(reference.by_stem)
    known |= {image.name: number for number, image in enumerate(reference.images) if image.name not in known}
    numeric = [(str(int(stem)), number) for stem, number in reference.by_stem.items() if stem.isdecimal()]
    if len(dict(numeric)) == len(numeric):
        known = dict(numeric) | known

    def find(entry: dict[str, Any]) -> int:
        name = str(entry.get("file_name") or (files.get(key := id_key(entry["image_id"])) if files else None) or "")
        if not name and files:
            raise ValueError(f"image_id {key} is not among the listed images")
        name = name or id_key(entry["image_id"])
        if name not in known:
            if PureWindowsPath(name).stem not in reference.by_stem:
                hint = ". If that is an id, add annotations= with the COCO file it refers to" * name.isdecimal()
                raise ValueError(f"the image {name} is not in {reference.title}{hint}")
            known[name] = reference.by_stem[PureWindowsPath(name).stem]
        return known[name]

    return find


def _row(entry: dict[str, Any], labels: dict[str, int]) -> list[float]:
    box = numbers(entry["bbox"]) if isinstance(entry["bbox"], list) else []
    if len(box) != 4 or min(box[2:]) < 0:
        raise ValueError(f"bbox must be [left, top, width, height], but is {entry['bbox']}")
    if (category := id_key(entry["category_id"])) not in labels:
        raise ValueError(
            f"category_id {category} is not among the class ids ({format_names(list(labels))}). "
            "Set first_class=, or annotations= with the COCO file that the ids refer to."
        )
    return [*box, *numbers([entry["score"]]), labels[category]]
