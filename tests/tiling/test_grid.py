import numpy as np
import pytest

from yolo_ext.errors import InputError
from yolo_ext.tiling.grid import make_tile_grid, parse_tile_size


def test_the_last_tile_is_aligned_to_the_image_edge():
    assert make_tile_grid((1300, 480), (640, 480), 0.2).tolist() == [
        [0, 0, 640, 480],
        [512, 0, 1152, 480],
        [660, 0, 1300, 480],
    ]


def test_a_tile_is_no_larger_than_the_image():
    assert make_tile_grid((100, 700), (640, 640), 0.2).tolist() == [[0, 0, 100, 640], [0, 60, 100, 700]]


def test_random_tiles_cover_the_image_with_the_requested_overlap():
    rng = np.random.default_rng(0)
    for _ in range(200):
        image, tile, overlap = rng.integers(1, 200, 2), rng.integers(8, 90, 2), rng.uniform(0, 0.8)
        tiles = make_tile_grid(image, tile, overlap)
        covered = np.zeros(image, bool)
        for left, top, right, bottom in tiles:
            covered[left:right, top:bottom] = True
        assert covered.all()
        assert tiles.min() == 0 and (tiles[:, 2:].max(axis=0) == image).all()
        assert (tiles[:, 2:] - tiles[:, :2] == np.minimum(tile, image)).all()
        assert len(np.unique(tiles, axis=0)) == len(tiles)
        steps = np.diff(np.unique(tiles[:, 0]))
        assert (steps <= tile[0] * (1 - overlap) + 0.5).all()
        assert (steps[:-1] >= tile[0] * (1 - overlap) - 0.5).all()


@pytest.mark.parametrize("value", ["640x480", "640X480", "480, 640", "[480,640]", [480, 640], (480, 640)])
def test_every_form_gives_width_then_height(value):
    assert parse_tile_size(value) == (640, 480)


@pytest.mark.parametrize("value", [640, "640", [640]])
def test_one_number_is_a_square(value):
    assert parse_tile_size(value) == (640, 640)


@pytest.mark.parametrize("value", [0, -5, 0.5, True, None, "big", "640x", "1x2x3", [], "640x0"])
def test_bad_sizes_are_refused(value):
    with pytest.raises(InputError, match="640x480"):
        parse_tile_size(value)


@pytest.mark.parametrize("overlap", [-0.1, 1, 20, float("nan")])
def test_bad_overlaps_are_refused(overlap):
    with pytest.raises(InputError, match="overlap"):
        make_tile_grid((100, 100), (50, 50), overlap)


def test_too_many_tiles_are_refused():
    with pytest.raises(InputError, match="limit"):
        make_tile_grid((20_000, 20_000), (640, 640), 0.999)
