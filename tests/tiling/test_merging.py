from itertools import pairwise

import numpy as np
import pytest
from perfect import PLANNERS, count_matches, detect_objects

from yolo_ext.data.polygons import make_polygon
from yolo_ext.data.prepare import prepare
from yolo_ext.data.prepared import read_annotations
from yolo_ext.io.images import read_image_size
from yolo_ext.tiling import merging
from yolo_ext.tiling.merging import merge_levels
from yolo_ext.tiling.planning import TilePlanner

LEFT, RIGHT, BOUNDS = (0, 0, 100, 100), (70, 0, 170, 100), np.array([0, 0, 170, 100])


def merge_boxes(*rows_and_tiles, **arguments):
    rows, tiles = (np.array(each, np.float32) for each in zip(*rows_and_tiles, strict=True))
    return merge_levels([(rows, tiles)], BOUNDS, **arguments)[:, :4].tolist()


def test_a_complete_box_replaces_a_truncated_one_with_a_higher_score():
    assert merge_boxes(((92, 10, 100, 30, 0.95, 0), LEFT), ((92, 10, 130, 30, 0.3, 0), RIGHT)) == [[92, 10, 130, 30]]


def test_an_object_inside_the_overlap_is_one_box_unless_its_classes_differ():
    duplicates = ((75, 10, 90, 30, 0.6, 0), LEFT), ((76, 10, 91, 31, 0.9, 0), RIGHT)
    assert merge_boxes(*duplicates) == [[76, 10, 91, 31]]
    two_classes = duplicates[0], ((76, 10, 91, 31, 0.9, 1), RIGHT)
    assert (len(merge_boxes(*two_classes)), len(merge_boxes(*two_classes, agnostic=True))) == (2, 1)


def test_a_small_object_on_a_large_one_is_kept_even_when_both_are_truncated():
    boxes = np.float32([[20, 10, 150, 90], [95, 40, 110, 50], [65, 60, 105, 70]])
    rows = detect_objects(boxes, np.zeros(3), (170, 100), TilePlanner(1.0, (100, 100), False, 0.3, 640, 32))
    assert sorted(rows[:, :4].tolist()) == sorted(boxes.tolist())


def test_boxes_at_the_image_border_and_an_unmatched_truncated_box_are_kept():
    rows = ((0, 0, 20, 20, 0.5, 0), LEFT), ((90, 50, 100, 60, 0.5, 0), LEFT), ((150, 80, 170, 100, 0.5, 0), RIGHT)
    assert len(merge_boxes(*rows)) == 3


def test_truncated_boxes_are_joined_although_they_stop_short_of_the_tile_boundary():
    assert merge_boxes(((10, 40, 97.5, 60, 0.8, 0), LEFT), ((72, 41, 160, 62, 0.7, 0), RIGHT)) == [[10, 40, 160, 62]]


@pytest.mark.parametrize(("scores", "joined_right"), [((0.8, 0.7), 120), ((0.7, 0.8), 160)])
def test_of_two_equally_good_matches_the_higher_score_is_joined(scores, joined_right):
    candidates = [((70, 40, right, 60, score, 0), RIGHT) for right, score in zip((120, 160), scores, strict=True)]
    assert merge_boxes(((10, 40, 100, 60, 0.9, 0), LEFT), *candidates)[0] == [10, 40, joined_right, 60]


@pytest.mark.parametrize("level_count", [1, 2])
def test_a_diagonal_cable_across_many_tiles_is_one_box(level_count):
    cable = make_polygon([(30, 100), (2900, 1700)], closed=False)
    boxes = np.float32([cable.bounds])
    rows = detect_objects(boxes, np.zeros(1), (3000, 2000), PLANNERS["640"], {0: cable}, level_count)
    assert rows[:, :4] == pytest.approx(boxes, abs=0.01)


@pytest.mark.parametrize("seed", range(30))
def test_separate_objects_of_any_size_are_detected_exactly_once(seed):
    rng = np.random.default_rng(seed)
    size_wh = tuple(rng.integers(300, 1500, 2).tolist())
    xs, ys = (np.unique(rng.integers(0, side // 12, rng.integers(3, 25))) * 12.0 for side in size_wh)
    boxes = np.float32([(x0 + 2, y0 + 2, x1 - 2, y1 - 2) for x0, x1 in pairwise(xs) for y0, y1 in pairwise(ys)])
    classes = rng.integers(2, size=len(boxes))
    planner = TilePlanner(1.0, tuple(rng.integers(128, 400, 2).tolist()), False, [0, 0.1, 0.2, 0.5][seed % 4], 256, 32)
    rows = detect_objects(boxes, classes, size_wh, planner, level_count=1 + seed % 3 // 2, seed=seed)
    assert count_matches(rows, boxes, classes).tolist() == [len(boxes), 0]
    assert (np.diff(rows[:, 4]) <= 0).all()


def test_a_hundred_thousand_boxes_in_a_wide_image_need_few_comparisons(monkeypatch):
    corners = np.stack(np.meshgrid(np.arange(1000) * 30, np.arange(100) * 30), -1).reshape(-1, 2)
    boxes, classes = np.hstack([corners + 3, corners + 25]).astype(np.float32), np.arange(100_000) % 3
    pair_counts, compute_iou = [], merging.compute_iou
    monkeypatch.setattr(merging, "compute_iou", lambda a, b: pair_counts.append(len(a)) or compute_iou(a, b))
    rows = detect_objects(boxes, classes, (30_000, 3_000), PLANNERS["auto"], level_count=1)
    order = np.lexsort(rows[:, :2].T)
    assert np.array_equal(rows[order, :4], boxes) and np.array_equal(rows[order, 5], classes)
    assert 0 < sum(pair_counts) < 5 * len(boxes)


@pytest.mark.parametrize("name", ["visdrone-mini", "cplid"])
def test_real_objects_are_detected_exactly_once(real_data, tmp_path, name):
    prepare(real_data / name, tmp_path / "set")
    paths = sorted((tmp_path / "set/images").glob("val/*" if name == "visdrone-mini" else "*/*"))
    images = [read_annotations(path, read_image_size(path)) for path in paths]
    object_count = sum(len(image.boxes) for image in images)
    for planner, level_count in ((PLANNERS["auto"], 2), (PLANNERS["640"], 2), (PLANNERS["640"], 1)):
        counts = np.zeros(2, int)
        for image in images:
            rows = detect_objects(image.boxes, image.classes, image.size_wh, planner, level_count=level_count)
            counts += count_matches(rows, image.boxes, image.classes)
        assert counts[0] >= 0.99 * object_count and counts[1] <= 0.01 * object_count, (counts, object_count)
