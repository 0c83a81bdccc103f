import numpy as np
import pytest
from numpy.testing import assert_allclose

from yolo_ext.tiling.fusion import fuse_scales


def fuse_levels(*levels, **arguments):
    arrays = [np.array(rows, np.float32).reshape(-1, 6) for rows in levels]
    return fuse_scales(arrays, [0.5**i for i in range(len(levels))], 100, **arguments)


def make_square(side, score, class_id=0, left=0):
    return [left, 0, left + side, side, score, class_id]


def test_two_levels_of_full_weight_average_the_score_and_weight_the_box_by_score():
    assert_allclose(fuse_levels([make_square(40, 0.6)], [make_square(48, 0.2)]), [make_square(42, 0.4)], rtol=1e-6)


@pytest.mark.parametrize(
    ("side", "from_fine", "from_coarse"),
    [
        (2, 0.9, None),
        (8, 0.9, None),
        (20, 0.6, 0.3),
        (40, 0.45, 0.45),
        (80, 0.3, 0.6),
        (100, None, 0.9),
        (900, None, 0.9),
    ],
)
def test_a_false_negative_counts_by_its_levels_weight_at_that_length(side, from_fine, from_coarse):
    for levels, score in ((([make_square(side, 0.9)], []), from_fine), (([], [make_square(side, 0.9)]), from_coarse)):
        assert fuse_levels(*levels)[:, 4].tolist() == pytest.approx([score] if score else [])


@pytest.mark.parametrize("side", [2, 900])
def test_levels_of_one_scale_have_equal_weights_even_at_the_ends_of_the_pyramid(side):
    detected, missed = np.array([make_square(side, 0.8)], np.float32), np.zeros((0, 6), np.float32)
    assert_allclose(fuse_scales([detected, missed, missed, detected], [1, 0.5, 1, 0.5], 100), [make_square(side, 0.4)])


def test_classes_are_kept_apart_unless_agnostic_and_neighbours_in_one_level_always():
    levels = [make_square(40, 0.3, 1)], [make_square(40, 0.7, 2)]
    assert_allclose(fuse_levels(*levels), [make_square(40, 0.35, 2), make_square(40, 0.15, 1)], rtol=1e-6)
    assert_allclose(fuse_levels(*levels, agnostic=True), [make_square(40, 0.5, 2)], rtol=1e-6)
    assert len(fuse_levels([make_square(40, 0.8), make_square(40, 0.7, left=11)], [])) == 2
    assert fuse_levels([], []).shape == (0, 6)


@pytest.mark.parametrize("seed", range(10))
def test_a_box_that_is_equal_at_every_level_is_returned_once_and_unchanged(seed):
    rng = np.random.default_rng(seed)
    corners = np.mgrid[:6, :6].reshape(2, -1).T * 1000
    sides = np.exp(rng.uniform(0, 6.8, (36, 2)))
    rows = np.column_stack([corners, corners + sides, np.sort(rng.random(36))[::-1], rng.integers(3, size=36)])
    assert_allclose(fuse_levels(*(rng.permutation(rows) for _ in range(4))), rows, rtol=1e-5)
