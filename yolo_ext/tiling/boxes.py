"""Geometry of (N, 4) xyxy boxes."""

import numpy as np

# These change the speed of `find_intersecting_pairs`, and never its result.
_MAX_DENSE_COUNT = 200  # up to it, comparing all pairs of boxes is faster than a sweep
_LOW_HEIGHT_FRACTION = 0.25  # of the mean height


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) areas. A box with a negative side, such as an empty intersection, has an area of 0."""
    return np.asarray(np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0))


def intersect_boxes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N, 4) intersection of each row of `a` with the same row of `b`."""
    return np.concatenate([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])], 1)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N,) IoU of each row of `a` with the same row of `b`."""
    intersection = compute_box_areas(intersect_boxes(a, b))
    return np.asarray(intersection / np.maximum(compute_box_areas(a) + compute_box_areas(b) - intersection, 1e-9))


def find_intersecting_pairs(boxes: np.ndarray, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (a, b) of the boxes that intersect or touch, each pair once and in no particular order.

    Args:
        boxes: (N, 4) finite xyxy, with no negative side.
        classes: (N,). If given, only boxes of one class form a pair.
    """
    classes = np.zeros(len(boxes)) if classes is None else classes
    if len(boxes) <= _MAX_DENSE_COUNT:
        left, top, right, bottom = np.ascontiguousarray(boxes.T)
        starts_before_end = (left[:, None] <= right) & (top[:, None] <= bottom) & (classes[:, None] == classes)
        a, b = np.divmod(np.flatnonzero(starts_before_end & starts_before_end.T), len(boxes))
        return a[a < b], b[a < b]
    heights = boxes[:, 3] - boxes[:, 1]
    is_low = heights < _LOW_HEIGHT_FRACTION * heights.mean()  # many would share a band, so they get lower bands
    low_a, low_b = find_intersecting_pairs(boxes[is_low], classes[is_low])
    low_indices, order = np.flatnonzero(is_low), np.argsort(boxes[:, 0])
    a, b = _sweep_bands(boxes[order], np.unique(classes[order], return_inverse=True)[1], is_low[order])
    return np.concatenate([order[a], low_indices[low_a]]), np.concatenate([order[b], low_indices[low_b]])


def _sweep_bands(boxes: np.ndarray, class_ids: np.ndarray, is_low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intersecting pairs of `boxes`, which are sorted by their left edge, except those of two low boxes.

    It sweeps along x within horizontal bands. A box has an entry in each band that it spans, and bands of the mean
    height give at most 3N entries, however long some boxes are.
    """
    count, (left, top, right, bottom) = len(boxes), np.ascontiguousarray(boxes.T, np.float64)
    band_height = max((bottom - top).mean(), (bottom.max() - top.min()) / count) or 1.0
    top_bands, bottom_bands = (((y - top.min()) / band_height).astype(np.int64) for y in (top, bottom))
    top_bands, bottom_bands = (class_ids * (count + 1) + bands for bands in (top_bands, bottom_bands))
    indices, bands = _expand_ranges(top_bands, bottom_bands + 1)
    keys = np.sort(bands * count + indices)
    bands, indices = np.divmod(keys, count)

    # The entries in [start, end) overlap an entry along x. A low box's range is mapped to a list without low boxes.
    starts, ends = (
        np.arange(len(keys)) + 1,
        keys.searchsorted(bands * count + left.searchsorted(right, "right")[indices]),
    )
    is_low_entry = is_low[indices]
    entries = np.concatenate([np.arange(len(keys)), np.flatnonzero(~is_low_entry)])
    mapped = len(keys) + np.concatenate([[0], np.cumsum(~is_low_entry)])
    first, positions = _expand_ranges(*(np.where(is_low_entry, mapped[limit], limit) for limit in (starts, ends)))
    second = entries[positions]

    is_top_band = bands == top_bands[indices]
    is_first_shared_band = is_top_band[first] | is_top_band[second]
    a, b = indices[first[is_first_shared_band]], indices[second[is_first_shared_band]]
    overlaps_along_y = (top[a] <= bottom[b]) & (top[b] <= bottom[a])
    return a[overlaps_along_y], b[overlaps_along_y]


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every (i, value) with starts[i] <= value < ends[i], as two arrays."""
    counts = ends - starts
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) + (ends - counts.cumsum())[indices]
