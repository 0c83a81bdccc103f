from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from data.samples import write_file

from yolo_ext.data import prepared
from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.polygons import make_polygon
from yolo_ext.data.prepared import get_label_path, read_annotations, read_ignored, write_labels
from yolo_ext.errors import InputError
from yolo_ext.tiling.autotile import needs_tiling, recommend_tiling

SIZE = (400, 300)
FALLING, RISING = [(10, 10), (20, 10), (90, 90), (80, 90)], [(10, 90), (20, 90), (90, 10), (80, 10)]


@pytest.fixture
def image(tmp_path):
    """Two cables that cross and share a box, then a third."""
    image = tmp_path / "images" / "train" / "a.jpg"
    polygons = dict(enumerate(map(make_polygon, [FALLING, RISING, np.add(FALLING, 100)])))
    boxes = np.array([polygon.bounds for polygon in polygons.values()], np.float32)
    write_labels(image, ImageAnnotations(image, SIZE, boxes, np.zeros(3, int), polygons, np.array([[1, 2, 3, 4]])))
    return image


def test_polygons_and_ignored_regions_are_read_back(image):
    record = read_annotations(image, SIZE)
    assert record.boxes.dtype == record.ignored.dtype == np.float32
    assert record.polygons[1].hausdorff_distance(make_polygon(RISING)) < 1e-3 and len(record.polygons) == 3
    np.testing.assert_allclose(read_ignored(image, (800, 600)), [[2, 4, 6, 8]], atol=1e-3)
    assert np.loadtxt(get_label_path(image)).shape == (3, 5)


def test_edited_labels_override_stored_polygons(image):
    rows = get_label_path(image).read_text().splitlines()
    write_file(get_label_path(image), f"1{rows[2][1:]}\n{rows[1]}\n0 .5 .5 .1 .1\n")
    record = read_annotations(image, SIZE)
    assert record.classes.tolist() == [1, 0, 0]
    assert list(record.polygons) == [0]  # which of the crossing cables was deleted cannot be known
    np.testing.assert_allclose(record.polygons[0].bounds, record.boxes[0], atol=1e-3)


@pytest.mark.parametrize("count", [300, 1200])
def test_deleting_a_label_costs_a_constant_number_of_comparisons_per_polygon(tmp_path, monkeypatch, count):
    image, size_wh = tmp_path / "images" / "a.jpg", (4000, 3000)
    # A fan from one point: every box has the same top left corner.
    ends = [(50 + 7 * (index % 40), 50 + 7 * (index // 40)) for index in range(count)]
    polygons = dict(enumerate(make_polygon([(5, 5), (x, y - 9), (x, y)]) for x, y in ends))
    boxes = np.array([polygon.bounds for polygon in polygons.values()], np.float32)
    write_labels(image, ImageAnnotations(image, size_wh, boxes, np.zeros(count, int), polygons))
    write_file(get_label_path(image), get_label_path(image).read_text().split("\n", 1)[1])
    monkeypatch.setattr(prepared, "_is_same_box", comparison := Mock(wraps=prepared._is_same_box))
    record = read_annotations(image, size_wh)
    np.testing.assert_allclose([polygon.bounds for polygon in record.polygons.values()], boxes[1:], atol=1e-3)
    assert count <= comparison.call_count < 6 * count


def test_box_matching_equals_an_exhaustive_search():
    random = np.random.default_rng(0)
    queries = random.uniform(0, 16, (300, 4))
    boxes = random.permutation(queries + random.uniform(-1.7, 1.7, queries.shape))[:250]
    expected = []
    for query in queries:
        rows, repeats = (np.flatnonzero(np.abs(array - query).max(axis=1) <= 1.5) for array in (boxes, queries))
        expected.append(rows[0] if len(rows) == len(repeats) == 1 else None)
    assert prepared._match_boxes(queries, boxes) == expected and 50 < expected.count(None) < 250


def test_no_label_file_is_background(tmp_path):
    record = read_annotations(tmp_path / "images" / "a.jpg", SIZE)
    assert record.boxes.shape == record.ignored.shape == (0, 4)


def test_label_paths_are_those_of_ultralytics():
    from ultralytics.data.utils import img2label_paths

    images = [Path("/d/images/x/images/val/a.b.jpg"), Path("/d/val/images/a.png"), Path("/d/a.jpg")]
    assert [str(get_label_path(image)) for image in images] == img2label_paths(images)


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="upgrade"):
        read_dataset(write_file(tmp_path / "data.yaml", "yolo_ext_format: 2\ntrain: .\nnames: [a]"))


def make_annotations(sides, classes=None, polygons=None):
    boxes = np.array([[0, 0, side, side] for side in sides], np.float32)
    return ImageAnnotations(Path("a.jpg"), (4000, 3000), boxes, np.array(classes or [0] * len(sides)), polygons or {})


@pytest.mark.parametrize(
    ("record", "expected", "tiled"),
    [
        (make_annotations([12]), (320, 1.0), True),
        (make_annotations([48]), (320, 0.5), True),
        (make_annotations([1000]), (640, 0.16), False),
        (make_annotations([1000] * 99 + [24], [0] * 99 + [1]), (640, 1.0), True),  # a rare small class decides
        (make_annotations([2000], polygons={0: make_polygon([(0, 0), (2000, 2000)], closed=False)}), (640, 0.76), True),
    ],
)
def test_tiling_recommendation(record, expected, tiled):
    assert recommend_tiling([record]) == expected
    assert needs_tiling([record], recommend_tiling([record])) == tiled
