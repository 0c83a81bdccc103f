"""The images of one split and their labels: what detections are scored against."""

from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np

from yolo_ext.data.annotations import DataWarning
from yolo_ext.data.dataset import (
    count_keypoint_columns,
    get_yaml_path,
    read_dataset,
    read_dataset_tiling,
    read_label_kind,
)
from yolo_ext.data.prepared import get_ground_truth_path, get_label_path, read_annotations
from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.errors import InputError
from yolo_ext.io.headers import read_header
from yolo_ext.metrics.boxes import UNSCORED, BoxMetrics, Truth
from yolo_ext.metrics.coco import CocoScore
from yolo_ext.metrics.detections import DatasetDetections, find_classes, format_names
from yolo_ext.metrics.rows import CHALLENGE, TextRows
from yolo_ext.metrics.visdrone import score_visdrone
from yolo_ext.tiling.metadata import TilingMetadata


class EvaluationDataset:
    """Images in order of name, with their classes. Sizes and labels are read when first needed."""

    def __init__(
        self, images: list[Path], names: list[str], title: str, kind: str = "boxes", keypoint_columns: int = 0
    ) -> None:
        if not images:
            raise InputError(f"{title} has no images.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{title}: two classes are called {repeated[0]!r}, so their scores cannot be told apart.")
        self.images = sorted(set(images), key=lambda image: (f"{image.stem}.txt", image))
        self.names, self.title, self.kind, self.keypoint_columns = names, title, kind, keypoint_columns
        self.tiling: TilingMetadata | None = None  # of a dataset that `yolo-ext tile` wrote
        self.problems: list[DataWarning] = []

    @classmethod
    def read(cls, data: str | Path, split: str) -> EvaluationDataset:
        """From a data set's YAML."""
        dataset = read_dataset(data)
        if split not in dataset.splits:
            raise InputError(f"{data} has no split={split}. It has: {', '.join(dataset.splits)}.")
        images = dataset.splits[split]
        only_masks = any(get_ground_truth_path(image).suffix != ".txt" for image in images[:1])
        kind = read_label_kind(data) or ("masks" if only_masks else "boxes")
        result = cls(
            images, dataset.names, f"split {split} of {data}", kind, count_keypoint_columns(get_yaml_path(data))
        )
        result.tiling = read_dataset_tiling(data)
        return result

    @cached_property
    def sizes_wh(self) -> list[tuple[int, int]]:
        return [read_header(image).size_wh for image in self.images]

    @cached_property
    def by_stem(self) -> dict[str, int]:
        """The number of each image. Result files know an image by its stem alone."""
        numbers: dict[str, int] = {}
        for number, image in enumerate(self.images):
            if (other := numbers.setdefault(image.stem, number)) != number:
                raise InputError(
                    f"{self.images[other]} and {image} share a name, so their results cannot be told apart. "
                    "`yolo-ext prepare` gives each image its own."
                )
        return numbers

    @cached_property
    def is_visdrone(self) -> bool:
        """Whether every image has its original VisDrone annotation."""
        return all(get_label_path(image, "visdrone").is_file() for image in self.images)

    @property
    def default_protocol(self) -> str:
        """The official protocol would miss every object of a class that `prepare` renamed or merged."""
        return "visdrone" if self.is_visdrone and UNSCORED not in find_classes(self.names, NAMES) else "coco"

    @property
    def categories(self) -> list[str]:
        """The classes that the categories 1, 2... of the challenge's files stand for."""
        return list(NAMES) if self.is_visdrone or set(self.names) == set(NAMES) else self.names

    @cached_property
    def is_labelled(self) -> bool:
        files = map(get_ground_truth_path, self.images)
        return bool(self.names) and any(file.is_file() and file.read_bytes().strip() for file in files)

    @cached_property
    def truths(self) -> list[Truth]:
        truths = []
        for image, size_wh in zip(self.images, self.sizes_wh, strict=True):
            record = read_annotations(image, size_wh, self.problems, self.keypoint_columns)
            if (label := record.classes.max(initial=-1)) >= len(self.names):
                raise InputError(f"{get_label_path(image)}: class {label} is not among the {len(self.names)} `names`.")
            truths.append(Truth.from_record(record))
        return truths

    @property
    def notes(self) -> list[str]:
        """What was skipped in the labels read so far."""
        messages = [problem.message for problem in self.problems]
        return [f"Label rows skipped: {format_names(messages, 3)}."] if messages else []

    def coco(self, detections: DatasetDetections, max_det: int | None = None) -> CocoScore:
        return CocoScore(self.truths, detections.numbered_as(self.names), self.names, max_det)

    def visdrone(self, detections: DatasetDetections) -> BoxMetrics:
        annotations = [_read_annotation(get_label_path(image, "visdrone")) for image in self.images]
        return score_visdrone(annotations, detections.numbered_as(NAMES), self.sizes_wh)


def _read_annotation(path: Path) -> np.ndarray:
    """Every row as it stands: the toolkit counts the empty and the repeated boxes that `prepare` leaves out."""
    rows = TextRows(path, CHALLENGE)
    rows.require(np.isin(rows.values[:, 5], range(len(NAMES) + 2)), "the category must be from 0 to 11")
    return rows.values
