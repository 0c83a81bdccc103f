"""Recommends a tile size and a scale from the sizes of a dataset's objects."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from yolo_ext.tiling import policy
from yolo_ext.tiling.boxes import compute_box_areas


class Annotations(Protocol):
    """The fields of `ImageAnnotations` that are read here. Of a polygon, those are `area` and `length`."""

    @property
    def size_wh(self) -> tuple[int, int]: ...
    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def classes(self) -> np.ndarray: ...
    @property
    def polygons(self) -> Mapping[int, Any]: ...


class TilingRecommendation(NamedTuple):
    tile_size: int  # network pixels, a multiple of 32
    scale: float  # network pixels per source pixel


def recommend_tiling(images: Sequence[Annotations]) -> TilingRecommendation:
    """Return the lowest scale that keeps every class visible, and a tile size that holds the large objects.

    The scale is at most 1, and at least that at which the median image fits one tile of the maximum size. The tile is
    no larger than that image at that scale. `policy` has the thresholds.
    """
    labelled = [image for image in images if len(image.boxes)]
    if not labelled:
        return TilingRecommendation(policy.MAX_AUTO_TILE_SIDE, 1.0)
    classes = np.concatenate([image.classes for image in labelled])
    min_scales = np.concatenate([_compute_min_scales(image) for image in labelled])
    scale = max(
        float(np.percentile(min_scales[classes == class_id], policy.SMALL_OBJECT_PERCENTILE))
        for class_id in np.unique(classes)
    )
    image_side = _compute_median_side(labelled)
    scale = min(1.0, math.ceil(100 * max(scale, policy.MAX_AUTO_TILE_SIDE / image_side)) / 100)
    lengths = np.concatenate([(image.boxes[:, 2:] - image.boxes[:, :2]).max(axis=1) for image in labelled])
    side = policy.TILE_TO_OBJECT_RATIO * float(np.percentile(lengths, policy.LARGE_OBJECT_PERCENTILE)) * scale
    side = min(max(side, policy.MIN_AUTO_TILE_SIDE), policy.MAX_AUTO_TILE_SIDE, image_side * scale)
    return TilingRecommendation(32 * math.ceil(side / 32), scale)


def sample_image_indices(image_count: int) -> list[int]:
    """Return evenly spaced indices of the images whose labels `recommend_tiling` needs."""
    return list(np.linspace(0, image_count - 1, min(image_count, policy.MAX_AUTOTILE_IMAGES)).astype(int))


def needs_tiling(images: Sequence[Annotations], recommendation: TilingRecommendation) -> bool:
    """Return whether the recommended scale is clearly higher than that of a full image at the default `imgsz`."""
    return _compute_median_side(images) * recommendation.scale > policy.MIN_TILING_GAIN * policy.MAX_AUTO_TILE_SIDE


def compute_object_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the square root of each box's area."""
    return np.asarray(np.sqrt(compute_box_areas(boxes)))


def _compute_min_scales(image: Annotations) -> np.ndarray:
    """Return the (N,) lowest scale at which each object has the minimum side and, if a polygon, thickness."""
    scales = policy.MIN_OBJECT_SIDE / np.maximum(compute_object_sizes(image.boxes), 1)
    for index, polygon in image.polygons.items():
        scales[index] = max(scales[index], policy.MIN_OBJECT_THICKNESS * polygon.length / (2 * polygon.area))
    return scales


def _compute_median_side(images: Sequence[Annotations]) -> float:
    return float(np.median([max(image.size_wh) for image in images]))
