"""A synthetic dataset that the first release of `prepare` wrote still opens whole."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import shapely
from data.samples import load_dataset, read_manifest, snapshot_files, write_file

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image
from yolo_ext.io.output import check_output

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version-1" / "prepared"
SIZE_WH = np.array([192, 128])


@pytest.fixture
def dataset_copy(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "copy")


@pytest.mark.parametrize("prepared_again", [False, True])
def test_every_label_polygon_and_ignored_region_is_read(tmp_path, prepared_again):
    data = prepare(FIXTURE, tmp_path / "out") if prepared_again else FIXTURE / "data.yaml"
    records = load_dataset(data)
    assert read_dataset(data).names == ["car", "truck", "person"]
    assert Counter(split for split, _ in records.values()) == {"train": 4, "val": 1, "test": 1}
    assert sum(len(record.boxes) for _, record in records.values()) == 41
    for stem, (split, record) in records.items():
        labels, ignored = (
            np.loadtxt(FIXTURE / kind / split / f"{stem}.txt", ndmin=2) for kind in ("labels", "ignored")
        )
        centres, sizes = labels[:, 1:3] * SIZE_WH, labels[:, 3:] * SIZE_WH
        assert record.classes.tolist() == labels[:, 0].tolist()
        np.testing.assert_allclose(record.boxes, np.hstack([centres - sizes / 2, centres + sizes / 2]), atol=1e-3)
        np.testing.assert_allclose(record.ignored, ignored * np.tile(SIZE_WH, 2), atol=1e-3)
        row, _, wkt = (FIXTURE / "outlines" / split / f"{stem}.txt").read_text().split(maxsplit=2)
        expected = shapely.Polygon(shapely.get_coordinates(shapely.from_wkt(wkt)) * SIZE_WH)
        assert list(record.polygons) == [int(row)]
        assert record.polygons[int(row)].hausdorff_distance(expected) < 1e-3


def test_tile_labels_every_object_and_blanks_the_ignored_regions(tmp_path):
    tiles = load_dataset(tile(FIXTURE / "data.yaml", out=tmp_path / "out", tile=128, overlap=0.5, empty=1))
    assert len(read_manifest(tmp_path / "out")) == 12
    for stem, (split, record) in load_dataset(FIXTURE).items():
        boxes = []
        for left in (0, 64):
            tile_split, tile_record = tiles[f"{stem}__x{left}_y0"]
            assert tile_split == split
            boxes += list(tile_record.boxes + np.array([left, 0, left, 0]))
        assert np.abs(record.boxes[:, None] - boxes).max(axis=2).min(axis=1).max() < 1e-2
        x, y = record.ignored.reshape(2, 2).mean(axis=0).astype(int)
        left = 0 if x < 128 else 64
        assert np.abs(read_image(tiles[f"{stem}__x{left}_y0"][1].image)[y, x - left].astype(int) - 114).max() < 12


def test_a_copy_is_an_unchanged_output_until_it_is_edited(dataset_copy):
    check_output(dataset_copy)
    assert snapshot_files(dataset_copy) == snapshot_files(FIXTURE)
    write_file(dataset_copy / "labels" / "val" / "synthetic_0.txt", "")
    with pytest.raises(InputError, match="would lose the changes"):
        check_output(dataset_copy)


def test_a_copy_can_be_replaced(dataset_copy):
    assert len(load_dataset(tile(FIXTURE, out=dataset_copy))) == 6
    assert not (dataset_copy / "outlines").exists()
