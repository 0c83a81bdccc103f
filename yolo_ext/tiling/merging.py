"""Merges the detections of overlapping tiles into one box for each object.

A box that touches a tile boundary inside the image is truncated; any other is complete. Only intersecting boxes of
different tiles are compared, so the work grows with the number of boxes and not with its square.
"""

from collections.abc import Sequence

import numpy as np

from yolo_ext.tiling import policy
from yolo_ext.tiling.boxes import compute_box_areas, compute_iou, find_intersecting_pairs, intersect_boxes

type TiledRows = tuple[np.ndarray, np.ndarray]
"""(N, 6) rows of xyxy, score and class, and the (N, 4) xyxy tile of each row, all in image pixels."""

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)  # extends a truncated side, so that boxes of abutting tiles intersect


def merge_levels(levels: Sequence[TiledRows], bounds: np.ndarray, agnostic: bool = False) -> np.ndarray:
    """Merge the detections of one image. Those of each tile have passed NMS already.

    Truncated boxes are joined within a level first. Only then can a long object be matched to another level's box.

    Args:
        levels: The detections of each scale level.
        bounds: (4,) xyxy of the image.
        agnostic: Whether boxes of different classes can be one object.

    Returns:
        (K, 6) float32 rows, by descending score.
    """
    merged = [_merge_rows(*level, bounds, agnostic) for level in levels]
    if len(merged) == 1:
        return merged[0][0]
    rows, tiles = map(np.concatenate, zip(*merged, strict=True))
    level_indices = np.repeat(np.arange(len(merged)), [len(level_rows) for level_rows, _ in merged])
    return _merge_rows(rows, tiles, bounds, agnostic, level_indices)[0]


def find_candidate_pairs(
    boxes: np.ndarray, source_ids: np.ndarray, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (a, b), in both orders, of the intersecting boxes of one class and different sources."""
    a, b = find_intersecting_pairs(boxes, classes)
    is_cross_source = source_ids[a] != source_ids[b]
    a, b = a[is_cross_source], b[is_cross_source]
    return np.concatenate([a, b]), np.concatenate([b, a])


def find_suppressors(a: np.ndarray, b: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Apply greedy NMS among the pairs (a, b) of `boxes`, which are sorted by descending score.

    Each iteration settles one more link of every chain of overlapping boxes.

    Returns:
        (N,) for each box, its own index if it is kept, or else that of the best kept box that suppresses it.
    """
    a, b = a[a < b], b[a < b]
    is_duplicate = compute_iou(boxes[a], boxes[b]) >= policy.MERGE_IOU_THRESHOLD
    a, b = a[is_duplicate], b[is_duplicate]
    keep = np.ones(len(boxes), bool)
    while True:
        next_keep = np.ones(len(boxes), bool)
        next_keep[b[keep[a]]] = False
        if (next_keep == keep).all():
            break
        keep = next_keep
    suppressors = np.arange(len(boxes))
    np.minimum.at(suppressors, b[keep[a]], a[keep[a]])
    return suppressors


def _merge_rows(
    rows: np.ndarray, tiles: np.ndarray, bounds: np.ndarray, agnostic: bool, level_indices: np.ndarray | None = None
) -> TiledRows:
    """Merge across tiles or, given `level_indices`, across levels. A joined box's tile encloses those of its parts."""
    order = np.argsort(-rows[:, 4], kind="stable")  # from here on, a lower index means a higher score
    rows, tiles = rows[order].astype(np.float32), tiles[order].astype(np.float32)
    if level_indices is None:
        source_ids = np.unique(tiles.view("V16").ravel(), return_inverse=True)[1]
    else:
        source_ids = level_indices[order]
    if (source_ids == source_ids[:1]).all():
        return rows, tiles
    boxes, indices = rows[:, :4], np.arange(len(rows))
    margins = policy.BOUNDARY_MARGIN + policy.BOUNDARY_MARGIN_FRACTION * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    truncated_sides = (np.abs(boxes - tiles) <= margins) & (tiles != bounds)
    is_complete = ~truncated_sides.any(1)
    extents = np.where(truncated_sides, tiles + _OUTWARD, boxes)
    a, b = find_candidate_pairs(extents, source_ids, None if agnostic else rows[:, 5])

    pairs = is_complete[a] & is_complete[b]
    keep = is_complete & (find_suppressors(a[pairs], b[pairs], boxes) == indices)

    pairs = is_complete[a] & ~is_complete[b]
    is_matched = _match_truncated(boxes[a[pairs]], boxes[b[pairs]], tiles[b[pairs]], level_indices is not None)
    is_unmatched = ~is_complete
    is_unmatched[b[pairs][is_matched]] = False

    pairs = is_unmatched[a] & is_unmatched[b]
    joinable_pairs = _find_joinable_pairs(a[pairs], b[pairs], boxes, extents, tiles, truncated_sides)
    a, b = _select_mutual_best(*joinable_pairs, source_ids)
    roots = _label_components(a, b, len(boxes))
    for corners in (boxes, tiles):
        np.minimum.at(corners[:, :2], roots[a], corners[a, :2])
        np.maximum.at(corners[:, 2:], roots[a], corners[a, 2:])
    keep |= is_unmatched & (roots == indices)
    return rows[keep], tiles[keep]


def _match_truncated(
    boxes: np.ndarray, truncated_boxes: np.ndarray, tiles: np.ndarray, is_across_levels: bool
) -> np.ndarray:
    """Return an (N,) mask: IoU(`boxes` clipped to `tiles`, `truncated_boxes`) >= MERGE_IOU_THRESHOLD.

    Across levels, containment is enough: a level cannot always join its own parts, as those of a diagonal cable.
    """
    clipped = intersect_boxes(boxes, tiles)
    is_matched = compute_iou(clipped, truncated_boxes) >= policy.MERGE_IOU_THRESHOLD
    if is_across_levels:
        contained_areas = compute_box_areas(intersect_boxes(clipped, truncated_boxes))
        is_matched |= contained_areas >= policy.MERGE_CONTAINMENT_THRESHOLD * compute_box_areas(truncated_boxes)
    return is_matched


def _find_joinable_pairs(
    a: np.ndarray, b: np.ndarray, boxes: np.ndarray, extents: np.ndarray, tiles: np.ndarray, truncated_sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs of truncated boxes that can be one object, and their IoU within the overlap of their tiles."""
    overlaps = intersect_boxes(tiles[a] + _OUTWARD, tiles[b] + _OUTWARD)
    iou = compute_iou(intersect_boxes(extents[a], overlaps), intersect_boxes(extents[b], overlaps))
    is_facing = _is_truncated_towards(truncated_sides[a], tiles[a], tiles[b])
    is_facing &= _is_truncated_towards(truncated_sides[b], tiles[b], tiles[a])
    is_joinable = np.where(is_facing, iou > 0, iou >= policy.MERGE_IOU_THRESHOLD)
    # Abutting tiles share no pixels to compute an IoU on, so there the boxes themselves must touch.
    intersections, max_gap = intersect_boxes(boxes[a], boxes[b]), 2 * policy.BOUNDARY_MARGIN
    is_abutting = (overlaps[:, 2:] - overlaps[:, :2]).min(1) <= max_gap
    is_joinable &= ~is_abutting | ((intersections[:, :2] - intersections[:, 2:]).max(1) < max_gap)
    return a[is_joinable], b[is_joinable], iou[is_joinable]


def _is_truncated_towards(truncated_sides: np.ndarray, tiles: np.ndarray, other_tiles: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the boxes that are truncated on a side where `other_tiles` extends beyond `tiles`."""
    extends_beyond = np.concatenate([other_tiles[:, :2] < tiles[:, :2], other_tiles[:, 2:] > tiles[:, 2:]], 1)
    return np.asarray((truncated_sides & extends_beyond).any(1))


def _select_mutual_best(
    a: np.ndarray, b: np.ndarray, iou: np.ndarray, source_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs in which each box has the highest `iou` of its source with the other. The score breaks a tie."""
    order, count = np.lexsort((b, -iou)), len(source_ids)
    a, b = a[order], b[order]
    best = np.unique(a * count + source_ids[b], return_index=True)[1]
    a, b = a[best], b[best]
    is_mutual = np.isin(a * count + b, b * count + a)
    return a[is_mutual], b[is_mutual]


def _label_components(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of `count` nodes, the lowest index in its connected component. Edges are in both orders."""
    roots = np.arange(count)
    while (roots[a] != roots[b]).any():
        np.minimum.at(roots, a, roots[b])
        roots = roots[roots]
    return roots
