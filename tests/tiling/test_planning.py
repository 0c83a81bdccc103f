import numpy as np
import pytest
from perfect import PLANNERS

from yolo_ext.tiling.metadata import TilingMetadata
from yolo_ext.tiling.planning import TilePlanner


@pytest.mark.parametrize("seed", range(60))
def test_every_level_covers_the_image_with_tiles_that_fit_the_input(seed):
    rng = np.random.default_rng(seed)
    size_wh, tile = tuple(rng.integers(1, 3000, 2).tolist()), tuple(rng.integers(64, 900, 2).tolist())
    fixed = tuple(-(-side // 32) * 32 for side in tile) if seed % 5 == 0 else None
    scale, overlap = [1.0, rng.uniform(0.2, 2)][seed % 2], [None, 0.0, 0.3][seed % 3]
    trained = TilingMetadata([0, 128, 320][seed // 3 % 3], 1.0, seed > 30)
    for level in TilePlanner(scale, tile, seed % 4 < 2 and not fixed, overlap, 640, 32, fixed, trained).plan_levels(
        size_wh
    ):
        covered = np.zeros(size_wh[::-1], bool)
        for left, top, right, bottom in level.tiles:
            covered[top:bottom, left:right] = True
        assert covered.all() and level.tiles.min() == 0 and (level.tiles[:, 2:] <= size_wh).all()
        assert (((level.tiles[:, 2:] - level.tiles[:, :2]) * level.scale).round() <= level.input_wh).all()
        assert level.input_wh == fixed or not np.mod(level.input_wh, 32).any()


@pytest.mark.parametrize(
    ("size_wh", "tiles"), [((1360, 765), 1), ((1920, 1080), 2), ((3840, 2160), 6), ((20_000, 20_000), 225)]
)
def test_auto_computes_few_pixels_twice(size_wh, tiles):
    base, full_image = PLANNERS["auto"].plan_levels(size_wh)
    assert len(base.tiles) == tiles and full_image.scale == max(640 / size_wh[0], 1 / 8)
    assert tiles * np.prod(base.input_wh) < 1.13 * np.prod(size_wh)


def test_a_small_image_is_one_tile_at_its_own_size():
    (level,) = PLANNERS["640"].plan_levels((300, 50))
    assert (level.scale, level.tiles.tolist(), level.input_wh) == (1.0, [[0, 0, 300, 50]], (320, 64))


@pytest.mark.parametrize(
    ("tile", "half_view", "trained_tile", "lengths"),
    [
        (1408, True, 128, [0, 0, 0, 0]),  # a pyramid, whose fusion weighs the lengths
        (128, True, 128, [0, 40, 320]),  # truncated boxes are joined
        (1408, True, 320, [0, 100, 800]),
        (1408, False, 128, [0, 160]),
        (1408, False, 0, [0, 0]),
    ],
)
def test_the_lengths_that_each_level_keeps(tile, half_view, trained_tile, lengths):
    trained = TilingMetadata(trained_tile, 0.8, half_view)
    levels = TilePlanner(0.8, (tile, tile), True, None, 128, 32, None, trained).plan_levels((1600, 900))
    assert [level.min_length for level in levels] == lengths


def test_only_the_base_level_keeps_tiny_boxes_and_no_level_keeps_an_empty_box():
    boxes = np.array([[5, 5, 5, 90], [0, 0, 3, 3], [0, 0, 15, 15], [0, 0, 17, 17]])
    base, full_image = PLANNERS["auto"].plan_levels((1280, 720))
    assert base.select_boxes(boxes).tolist() == [False, True, True, True]
    assert full_image.select_boxes(boxes).tolist() == [False, False, False, True]
