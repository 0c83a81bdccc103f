import numpy as np
import pytest

from yolo_ext.tiling import boxes as box_ops
from yolo_ext.tiling.boxes import find_intersecting_pairs


def find_pairs_naively(boxes, classes):
    intersects = (boxes[:, None, :2] <= boxes[None, :, 2:]).all(2)
    intersects &= intersects.T
    if classes is not None:
        intersects &= classes[:, None] == classes
    return np.argwhere(np.triu(intersects, 1)).tolist()


def make_cables(count):
    """Horizontal cables, and beside them as many vertical ones. No two intersect."""
    offsets = np.arange(count, dtype=np.float32) * 6
    horizontal = np.column_stack(np.broadcast_arrays(0, offsets, 6 * count, offsets + 3))
    return np.concatenate([horizontal, horizontal[:, [1, 0, 3, 2]] + (7 * count, 0, 7 * count, 0)]).astype(np.float32)


@pytest.mark.parametrize("seed", range(120))
def test_the_sweep_finds_exactly_the_pairs_of_a_naive_search(seed, monkeypatch):
    if seed % 5:  # sweep at every size
        monkeypatch.setattr(box_ops, "_MAX_DENSE_COUNT", 1)
    rng = np.random.default_rng(seed)
    count = seed if seed < 6 else rng.integers(400)
    corners = rng.uniform(-500, 500, (count, 2)) * rng.choice([0, 0.02, 1, 1, 30], 2)
    sides = np.exp(rng.uniform(-2, rng.uniform(0, 9), (count, 2))) * rng.choice([0, 1, 1, 1, 1], 2)
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    if seed % 2:  # many boxes then touch, coincide or have no area
        boxes = boxes.round(-1)
    classes = rng.integers(4, size=count).astype(np.float32) * 7 if seed % 3 else None
    pairs = np.sort(np.column_stack(find_intersecting_pairs(boxes, classes)), 1)
    assert sorted(pairs.tolist()) == find_pairs_naively(boxes, classes)


def test_crossing_cables_form_one_pair_each():
    boxes = np.concatenate([make_cables(300), np.float32([[100, 0, 103, 1800], [0, 10, 4000, 11]])])
    pairs = np.sort(np.column_stack(find_intersecting_pairs(boxes)), 1)
    assert sorted(pairs.tolist()) == find_pairs_naively(boxes, None) and len(pairs) > 600


@pytest.mark.parametrize("layout", ["grid", "column", "grid with long boxes", "cables"])
def test_the_sweep_examines_few_candidates(layout, monkeypatch):
    corners = np.mgrid[: 1 if layout == "column" else 316, : 100_000 if layout == "column" else 316].reshape(2, -1).T
    boxes = np.hstack([corners * 30, corners * 30 + 22]).astype(np.float32)
    if layout == "grid with long boxes":
        boxes = np.concatenate([boxes, np.float32([[0, 25, 9500, 26], [25, 40, 26, 9500]])])
    elif layout == "cables":
        boxes = make_cables(50_000)
    sizes, expand_ranges = [], box_ops._expand_ranges

    def record_size(starts, ends):
        sizes.append((ends - starts).sum())
        assert sizes[-1] < 3 * len(boxes)
        return expand_ranges(starts, ends)

    monkeypatch.setattr(box_ops, "_expand_ranges", record_size)
    assert len(find_intersecting_pairs(boxes)[0]) == 0 and sizes
