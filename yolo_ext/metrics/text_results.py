"""A folder of results with one text file for each image: the VisDrone challenge's, or Ultralytics'."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_ext.data.readers.annotation import read_text
from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.errors import InputError
from yolo_ext.io.directories import walk_files
from yolo_ext.metrics.boxes import UNSCORED, by_falling_score
from yolo_ext.metrics.detections import DatasetDetections, find_classes, format_names, match_classes
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.rows import CHALLENGE, TextRows

_CLASS_LIST = "classes.txt"


def read_text_results(folder: Path, reference: EvaluationDataset) -> DatasetDetections:
    """Read every `<image stem>.txt` in or below a folder. A `classes.txt` among them names the class numbers."""
    paths = [path for path in walk_files(folder) if path.suffix.lower() == ".txt"]
    class_list = next((path for path in paths if path.name == _CLASS_LIST and path.stem not in reference.by_stem), None)
    files = _by_image([path for path in paths if path != class_list], folder, reference)
    listed_names = read_text(class_list).strip().splitlines() if class_list else None
    rows, layout = [np.zeros((0, 6))] * len(reference.images), None
    for number, path in files.items():
        text = TextRows(path, layout)
        if text.lines and (layout := text.layout) == CHALLENGE:
            rows[number] = _challenge_rows(text, listed_names or reference.categories)
        elif text.lines:
            rows[number] = _yolo_rows(text, listed_names or reference.names, reference.sizes_wh[number])
    names = listed_names or (reference.categories if layout == CHALLENGE else reference.names)
    return DatasetDetections(rows, names, str(folder), in_file_order=layout == CHALLENGE)


def write_text_results(directory: Path, detections: DatasetDetections, reference: EvaluationDataset) -> list[str]:
    """Write one file for each image in the challenge's format, by falling score, and return notes for the user.

    VisDrone's classes keep their category ids. Any other class gets a later id, which `classes.txt` names.
    """
    names = reference.names or detections.names
    class_ids = match_classes(detections.names, names, detections.source)
    matched_names = [name if i == UNSCORED else names[i] for name, i in zip(detections.names, class_ids, strict=True)]
    default_categories = reference.categories if reference.names else list(NAMES)
    category_ids = find_classes(names, default_categories)
    extra_names = [name for name, i in zip(names, category_ids, strict=True) if i == UNSCORED]
    categories = names if extra_names == names else default_categories + extra_names
    notes = []
    if extra_names:
        if Path(_CLASS_LIST).stem in reference.by_stem:
            raise InputError(f"save= must write the class names to {_CLASS_LIST}. Rename the image called 'classes'.")
        (directory / _CLASS_LIST).write_bytes("".join(" ".join(name.split()) + "\n" for name in categories).encode())
        notes.append(f"{_CLASS_LIST} names the categories, as VisDrone lacks {format_names(extra_names)}.")
    omitted_count = sum(map(len, detections.rows))
    renumbered = replace(detections, names=matched_names).numbered_as(categories)
    for stem, rows in zip(reference.by_stem, renumbered, strict=True):
        ranked = by_falling_score(rows[rows[:, 5] != UNSCORED]).tolist()
        lines = [",".join(f"{value:.10g}" for value in (*row[:5], row[5] + 1, -1, -1)) + "\n" for row in ranked]
        (directory / f"{stem}.txt").write_bytes("".join(lines).encode())
        omitted_count -= len(lines)
    if omitted_count:
        notes.append(f"{omitted_count} detections of classes that the data set lacks are omitted.")
    return notes


def _by_image(paths: list[Path], folder: Path, reference: EvaluationDataset) -> dict[int, Path]:
    if not paths:
        raise InputError(f"{folder} holds no .txt results. For COCO JSON, name the file itself.")
    if unknown := [path.name for path in paths if path.stem not in reference.by_stem]:
        raise InputError(
            f"{folder} has results for images that are not in {reference.title}: {format_names(unknown, 3)}."
        )
    files: dict[int, Path] = {}
    for path in paths:
        if (other := files.setdefault(reference.by_stem[path.stem], path)) != path:
            raise InputError(f"{other} and {path} are results for the same image. Name the folder of one run.")
    return files


def _challenge_rows(text: TextRows, names: list[str]) -> np.ndarray:
    rows, categories = text.values.copy(), text.values[:, 5]
    first, last = (0, len(NAMES) + 1) if names == list(NAMES) else (1, len(names))  # with "ignored" and "others"
    text.require(np.isin(categories, range(first, last + 1)), f"the category must be from {first} to {last}")
    text.require(rows[:, 2:4].min(1) >= 0, "the width and height cannot be negative")
    rows[:, 5] = np.where((categories >= 1) & (categories <= len(names)), categories - 1, UNSCORED)
    return rows


def _yolo_rows(text: TextRows, names: list[str], size_wh: tuple[int, int]) -> np.ndarray:
    classes, shares, scores = text.values[:, 0], text.values[:, 1:5], text.values[:, 5]
    text.require(
        np.isin(classes, range(len(names))),
        f"the class must be from 0 to {len(names) - 1} (a {_CLASS_LIST} beside the results can name other classes)",
    )
    within = (shares.max(1) <= 1.5) & (shares[:, :2].min(1) >= -0.5) & (shares[:, 2:].min(1) >= 0)
    text.require(within, "cx, cy, w and h must be shares of the image, from 0 to 1")
    sides = shares[:, 2:] * size_wh
    return np.column_stack([shares[:, :2] * size_wh - sides / 2, sides, scores, classes])
