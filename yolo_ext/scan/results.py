"""The records that pass between the parts of a scan."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_ext.scan.settings import StoredConfig
from yolo_ext.scan.source.exif import CaptureMetadata
from yolo_ext.scan.source.listing import SourceFile


@dataclass(frozen=True)
class ModelDescription:
    """What a worker reports once it has loaded the model."""

    class_names: list[str]
    config: StoredConfig
    config_line: str  # of `Config.describe`


class ImageResult(NamedTuple):
    """What a worker returns for an image: its boxes, or else an error."""

    path: bytes
    error: str | None = None
    size_wh: tuple[int | None, int | None] = (None, None)
    capture: CaptureMetadata = CaptureMetadata()
    boxes: np.ndarray | None = None  # (N, 6) xyxy in upright pixels, score, class id; by descending score


class ImageRecord(NamedTuple):
    """An image as the store returns it for the outputs. `boxes` is None if it has no result to count."""

    file: SourceFile
    status: str  # ok, error, pending or missing
    error: str | None
    size_wh: tuple[int | None, int | None]
    capture: CaptureMetadata
    boxes: np.ndarray | None
