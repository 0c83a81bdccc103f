"""Reading another tool's detections, in whichever format they are."""

from pathlib import Path

import numpy as np

from yolo_ext.errors import InputError
from yolo_ext.metrics.boxes import UNSCORED
from yolo_ext.metrics.detections import DatasetDetections, find_classes, format_names, match_classes
from yolo_ext.metrics.json_results import read_json_results
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.text_results import read_text_results


def read_results(
    path: Path, reference: EvaluationDataset, annotations: str | Path | None = None, first_class: int | None = None
) -> DatasetDetections:
    """Read a folder of text files or a COCO JSON file. The last two arguments are those of `read_json_results`."""
    if path.is_dir():
        detections = read_text_results(path, reference)
    elif not path.exists():
        raise InputError(f"{path}: no such file or folder")
    elif path.suffix.lower() == ".json":
        detections = read_json_results(path, reference, Path(annotations) if annotations else None, first_class)
    else:
        raise InputError(f"{path}: results are a folder of .txt files, one for each image, or a COCO .json file.")
    _check_classes(detections, reference)
    if empty := sum(not len(rows) for rows in detections.rows):
        detections.notes.append(f"{empty} of {len(reference.images)} images have no result and count as all missed.")
    unsorted = sum(bool((np.diff(rows[:, 4]) > 0).any()) for rows in detections.rows)
    if unsorted and detections.in_file_order and reference.is_visdrone:
        detections.notes.append(
            f"{unsorted} files are not sorted by falling score, and the VisDrone protocol's caps take their first rows."
        )
    return detections


def _check_classes(detections: DatasetDetections, reference: EvaluationDataset) -> None:
    """Reject results whose detections all have a class that the data set lacks, which would score 0."""
    used_ids = {int(class_id) for rows in detections.rows for class_id in np.unique(rows[:, 5])}
    by_name = find_classes(detections.names, reference.categories)
    if any(i != UNSCORED and by_name[i] != UNSCORED for i in used_ids) or not used_ids:
        return
    matched = match_classes(detections.names, reference.names, detections.source)
    if all(i == UNSCORED or matched[i] == UNSCORED for i in used_ids):
        used_names = ["ignored or others" if i == UNSCORED else detections.names[i] for i in sorted(used_ids)]
        raise InputError(
            f"{detections.source}: the classes of its detections ({format_names(used_names)}) are not the data set's "
            f"({format_names(reference.names)}). Check its class ids."
        )


def check_json_keys(results: list[Path], annotations: str | Path | None, first_class: int | None) -> None:
    """Refuse the keys of COCO JSON results when no result is one."""
    if (annotations or first_class is not None) and not any(path.suffix.lower() == ".json" for path in results):
        raise InputError("annotations= and first_class= apply only to results= in COCO JSON.")
    if first_class not in (None, 0, 1):
        raise InputError(f"first_class={first_class} must be 0 or 1.")
