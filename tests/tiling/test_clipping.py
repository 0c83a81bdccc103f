import numpy as np
import shapely

from yolo_ext.data.polygons import make_polygon, make_shapes
from yolo_ext.tiling.clipping import clip_boxes, clip_labels, clip_to_tiles
from yolo_ext.tiling.grid import make_tile_grid


def make_random_boxes(rng, count, max_side):
    corners = rng.integers(0, 290, (count, 2))
    return np.hstack([corners, np.minimum(corners + rng.integers(1, max_side, (count, 2)), 300)]).astype(np.float32)


def make_object(polygon):
    """Return the `boxes` and `shapes` of an image with one object."""
    return np.float32([polygon.bounds]), make_shapes({0: polygon})


def clip_naively(boxes, tile):
    labelled, unlabelled = {}, []
    left, top, right, bottom = tile
    for index, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        clipped = [max(x0, left) - left, max(y0, top) - top, min(x1, right) - left, min(y1, bottom) - top]
        width, height = clipped[2] - clipped[0], clipped[3] - clipped[1]
        if width <= 0 or height <= 0:
            continue
        is_long = x1 - x0 > right - left or y1 - y0 > bottom - top
        is_clipped_thin = width < min(4, x1 - x0) or height < min(4, y1 - y0)
        if not is_clipped_thin and (is_long or width * height >= 0.375 * (x1 - x0) * (y1 - y0)):
            labelled[index] = clipped
        else:
            unlabelled.append(clipped)
    return labelled, unlabelled


def test_box_labels_equal_those_of_a_naive_loop():
    rng = np.random.default_rng(0)
    for _ in range(100):
        boxes = make_random_boxes(rng, 40, 150)
        origin = rng.integers(0, 200, 2)
        tile = [*origin, *(origin + rng.integers(20, 120, 2))]
        labelled, unlabelled = clip_naively(boxes, tile)
        labels = clip_labels(boxes, {}, tile, min_visible=0.375)
        assert dict(zip(labels.indices.tolist(), labels.boxes.tolist(), strict=True)) == labelled
        assert labels.unlabelled_regions.tolist() == unlabelled
        assert len(clip_boxes(boxes, tile)) == len(labelled) + len(unlabelled)


def test_an_image_without_objects_gives_empty_arrays():
    labels = clip_labels(np.zeros((0, 4)), {}, (0, 0, 10, 10))
    assert [array.shape for array in labels] == [(0,), (0, 4), (0, 4)]


def test_every_object_is_labelled_in_some_tile_even_without_overlap():
    tiles = make_tile_grid((300, 300), (50, 50), 0)
    boxes = make_random_boxes(np.random.default_rng(1), 400, 45)
    assert len({index for tile in tiles for index in clip_labels(boxes, {}, tile).indices}) < len(boxes)
    assert {index for labels in clip_to_tiles(boxes, {}, tiles) for index in labels.indices} == set(range(len(boxes)))


def test_a_polygon_that_no_tile_labels_goes_to_the_tile_with_most_of_its_area():
    triangle = make_polygon([(35, 10), (35, 40), (70, 25)])  # most of its box is in the right tile
    left, right = clip_to_tiles(*make_object(triangle), make_tile_grid((100, 50), (50, 50), 0), min_visible=0.9)
    assert (left.boxes.tolist(), right.boxes.tolist()) == ([[35, 10, 50, 40]], [])


def test_a_cable_is_labelled_only_where_it_is_visible():
    rng = np.random.default_rng(2)
    tiles = make_tile_grid((300, 300), (64, 64), 0.2)
    for _ in range(15):
        start, end = np.array([5, rng.uniform(5, 295)]), np.array([295, rng.uniform(5, 295)])
        points = np.linspace(start, end, 2000)
        results = clip_to_tiles(*make_object(make_polygon([start, end], closed=False)), tiles)
        for tile, labels in zip(tiles, results, strict=True):
            depths = np.minimum(points - tile[:2], tile[2:] - points).min(axis=1)
            if depths.max() > 4:
                inside = points[depths > 0] - tile[:2]
                assert (labels.boxes[0, :2] <= inside.min(axis=0) + 0.01).all()
                assert (labels.boxes[0, 2:] >= inside.max(axis=0) - 0.01).all()
            elif depths.max() < -2.1:
                assert len(labels.indices) == len(labels.unlabelled_regions) == 0


def test_an_unlabelled_diagonal_part_is_covered_by_small_boxes():
    cable = make_polygon([(120, 120), (400, 400)], closed=False)
    labels = clip_labels(*make_object(cable), (-300, -300, 200, 200))
    cover = shapely.union_all(shapely.box(*(labels.unlabelled_regions - 300).T))
    assert len(labels.indices) == 0
    assert cover.buffer(0.01).contains(cable.intersection(shapely.box(0, 0, 200, 200)))
    assert cover.area < 0.3 * 80 * 80


def test_a_thin_horizontal_cable_is_labelled():
    cable = make_polygon([(0, 50), (500, 50), (500, 52), (0, 52)])
    assert clip_labels(*make_object(cable), (100, 0, 200, 100)).boxes.tolist() == [[0, 50, 100, 52]]


def test_a_self_intersecting_polygon_keeps_both_halves():
    assert make_polygon([(0, 0), (10, 10), (10, 0), (0, 10)]).area == 50
