"""The label rules of a tile: which objects it labels, and which of its regions show an object without a label."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from yolo_ext.tiling.boxes import compute_box_areas
from yolo_ext.tiling.policy import MIN_CLIPPED_SIDE, MIN_VISIBLE


class PolygonGeometry(Protocol):
    """What the rules need of an object's polygon, in image pixels. `data.polygons.make_shapes` provides it."""

    @property
    def area(self) -> float: ...

    @property
    def bounds(self) -> tuple[float, float, float, float]: ...

    def clip(self, tile: np.ndarray) -> Self:
        """Return the part inside the xyxy `tile`."""

    def compute_diameter(self) -> float:
        """Return that of the minimum enclosing circle."""

    def cover_with_boxes(self) -> np.ndarray:
        """Return (N, 4) float32 xyxy boxes that cover it and little else."""


class ClippedLabels(NamedTuple):
    """The labels of one tile. Boxes are float32 xyxy, in image pixels from the tile's top left corner."""

    indices: np.ndarray  # (N,) of the labelled objects
    boxes: np.ndarray  # (N, 4) their visible parts
    unlabelled_regions: np.ndarray  # (M, 4) cover the visible parts of all other objects


def clip_boxes(boxes: np.ndarray, tile: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the non-empty parts of the xyxy `boxes` inside the xyxy `tile`, from its top left corner."""
    tile = np.asarray(tile, np.float32)
    clipped = _clamp_boxes(boxes, tile)
    return clipped[compute_box_areas(clipped) > 0] - tile[[0, 1, 0, 1]]


def clip_labels(
    boxes: np.ndarray,
    shapes: Mapping[int, PolygonGeometry],
    tile: Sequence[float] | np.ndarray,
    min_visible: float = MIN_VISIBLE,
    required: Sequence[int] = (),
) -> ClippedLabels:
    """Label one tile.

    An object is labelled if `min_visible` of its area is inside the tile, or if it is longer than the tile, unless
    the tile boundary leaves a part thinner than `MIN_CLIPPED_SIDE`. A polygon is clipped first and boxed afterwards.

    Args:
        boxes: (N, 4) xyxy boxes of the full image, in pixels.
        shapes: The polygons of the objects that have one, by index into `boxes`.
        tile: xyxy, in the same pixels.
        min_visible: The fraction of an object's area that must be inside the tile.
        required: Indices of the objects to label if any part of them is inside.
    """
    tile, boxes = np.asarray(tile, np.float32), np.asarray(boxes, np.float32).reshape(-1, 4)
    visible_boxes, visible_fractions, clipped_shapes = _clip_objects(boxes, shapes, tile)
    tile_wh = tile[2:] - tile[:2]
    is_long = np.asarray((boxes[:, 2:] - boxes[:, :2] > tile_wh).any(axis=1))
    for index in clipped_shapes:  # a diagonal object is longer than either side of its box
        is_long[index] |= shapes[index].compute_diameter() > tile_wh.max()

    is_labelled = (is_long | (visible_fractions >= min_visible)) & ~_is_clipped_thin(boxes, visible_boxes, tile)
    is_labelled[list(required)] = True
    is_labelled &= visible_fractions > 0
    is_unlabelled = (visible_fractions > 0) & ~is_labelled
    strips = [shape.cover_with_boxes() for index, shape in clipped_shapes.items() if is_unlabelled[index]]
    is_unlabelled[list(clipped_shapes)] = False
    origin = tile[[0, 1, 0, 1]]
    unlabelled_regions = np.concatenate([visible_boxes[is_unlabelled], *strips]) - origin
    return ClippedLabels(np.flatnonzero(is_labelled), visible_boxes[is_labelled] - origin, unlabelled_regions)


def clip_to_tiles(
    boxes: np.ndarray, shapes: Mapping[int, PolygonGeometry], tiles: np.ndarray, min_visible: float = MIN_VISIBLE
) -> list[ClippedLabels]:
    """Label every tile of an image. An object that no tile would label is labelled where most of it is visible."""
    members = [np.flatnonzero(compute_box_areas(_clamp_boxes(boxes, tile)) > 0) for tile in tiles.astype(np.float32)]

    def label_tile(tile_index: int, required: Sequence[int] = ()) -> ClippedLabels:
        indices = members[tile_index]
        local_shapes = {local: shapes[index] for local, index in enumerate(indices.tolist()) if index in shapes}
        local_required = np.searchsorted(indices, required).tolist()
        labels = clip_labels(boxes[indices], local_shapes, tiles[tile_index], min_visible, local_required)
        return labels._replace(indices=indices[labels.indices])

    results = [label_tile(tile_index) for tile_index in range(len(tiles))]
    is_unlabelled = np.ones(len(boxes), bool)
    for labels in results:
        is_unlabelled[labels.indices] = False
    required_by_tile: dict[int, list[int]] = {}
    for index in np.flatnonzero(is_unlabelled).tolist():
        required_by_tile.setdefault(_find_best_tile(boxes[index], shapes.get(index), tiles), []).append(index)
    for tile_index, required in required_by_tile.items():
        results[tile_index] = label_tile(tile_index, required)
    return results


def _find_best_tile(box: np.ndarray, shape: PolygonGeometry | None, tiles: np.ndarray) -> int:
    visible_areas = compute_box_areas(_clamp_boxes(tiles, box))
    if shape is not None:
        is_visible = visible_areas > 0
        visible_areas[is_visible] = [shape.clip(tile).area for tile in tiles[is_visible]]
    return int(visible_areas.argmax())


def _clip_objects(
    boxes: np.ndarray, shapes: Mapping[int, PolygonGeometry], tile: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[int, PolygonGeometry]]:
    """Return each object's visible box and visible fraction, and the visible part of each truncated polygon."""
    visible_boxes = _clamp_boxes(boxes, tile)
    fractions = compute_box_areas(visible_boxes) / np.maximum(compute_box_areas(boxes), 1e-12)
    clipped_shapes = {}
    for index, shape in shapes.items():
        if 0 < fractions[index] < 1:
            clipped = shape.clip(tile)
            fractions[index] = clipped.area / shape.area
            if fractions[index] > 0:
                clipped_shapes[index], visible_boxes[index] = clipped, clipped.bounds
    return visible_boxes, fractions, clipped_shapes


def _is_clipped_thin(boxes: np.ndarray, visible_boxes: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the visible boxes that are thin along an axis on which the tile truncates them."""
    is_truncated = (boxes[:, :2] < tile[:2]) & (visible_boxes[:, :2] <= tile[:2])
    is_truncated |= (boxes[:, 2:] > tile[2:]) & (visible_boxes[:, 2:] >= tile[2:])
    return np.asarray((is_truncated & (visible_boxes[:, 2:] - visible_boxes[:, :2] < MIN_CLIPPED_SIDE)).any(axis=1))


def _clamp_boxes(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(np.maximum(boxes, bounds[[0, 1, 0, 1]]), bounds[[2, 3, 2, 3]]), np.float32)
