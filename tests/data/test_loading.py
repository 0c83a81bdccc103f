"""Selection of the reader through the task registry, and sources whose images are too large to decode."""

import sys
import zlib
from dataclasses import replace
from itertools import repeat
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from data.samples import OBJECTS, format_voc, format_yolo, make_coco, make_image, write_file, write_voc_source

from yolo_ext.data.sources import loading
from yolo_ext.data.sources.loading import (
    LabelsNotFoundError,
    LoadedSources,
    ProbeScore,
    SourceRequest,
    list_formats,
    load_sources,
)
from yolo_ext.errors import InputError
from yolo_ext.registry import TASKS

LARGE_SIZE = (30_000, 20_000)  # 600 megapixels


def load_source(directory, **arguments):
    return load_sources(SourceRequest([directory], directory / "out", **arguments))


def write_mask(path):
    write_file(path, np.pad(np.full((40, 80), 255, np.uint8), 40))


def write_large_tiff(path):
    """Write a black TIFF of `LARGE_SIZE` from one compressed tile."""
    tiles = repeat(zlib.compress(bytes(1024 * 1024)), 30 * 20)
    tifffile.imwrite(path, tiles, shape=LARGE_SIZE[::-1], dtype=np.uint8, tile=(1024, 1024), compression="zlib")


def test_the_labels_of_a_source_select_the_task(tmp_path):
    write_file(tmp_path / "images/a.jpg", make_image())
    write_file(tmp_path / "images/a.gif", b"")
    with pytest.raises(LabelsNotFoundError, match="No labels found"):
        load_source(tmp_path)
    write_mask(tmp_path / "masks/a.png")
    task, loaded = load_source(tmp_path)
    assert (task.name, loaded.names, len(loaded.warnings)) == ("semantic", ["foreground"], 1)
    write_file(tmp_path / "labels/a.xml", format_voc())
    task, loaded = load_source(tmp_path)
    assert (task.name, loaded.names, len(loaded.warnings)) == ("detect", ["cable", "tower"], 1)
    write_file(tmp_path / "shape_labels/a.txt", format_yolo())
    task, loaded = load_source(tmp_path)
    assert (task.name, loaded.names, len(loaded.warnings)) == ("multilabel", ["shape"], 1)
    assert [load_source(tmp_path, format=name)[0].name for name in ("voc", "masks")] == ["detect", "semantic"]


def test_an_unknown_label_directory_is_an_attribute_only_with_the_format_argument(tmp_path):
    write_file(tmp_path / "images/a.jpg", make_image())
    write_file(tmp_path / "halo_labels/a.txt", format_yolo())
    assert load_source(tmp_path)[0].name == "detect"
    assert load_source(tmp_path, format="attributes")[1].names == ["halo"]


@pytest.mark.parametrize("format", ["voc", "masks"])
def test_a_table_is_refused_with_another_format(tmp_path, format):
    table_path = write_file(write_voc_source(tmp_path, "a") / "table.csv", "image,shape\na.jpg,1\n")
    with pytest.raises(InputError, match=f"format={format} cannot apply to the table labels="):
        load_source(tmp_path, table_path=table_path, format=format)


def test_a_new_task_needs_only_a_reader_module_and_a_registry_row(tmp_path, monkeypatch):
    expected = LoadedSources([], ["depth"], ["depth"], [])
    reader = SimpleNamespace(
        FORMATS=("depth",), probe_sources=lambda _: ProbeScore.POSSIBLE, read_sources=lambda _: expected
    )
    task = replace(TASKS[0], name="depth", reader="depth")
    monkeypatch.setitem(sys.modules, "yolo_ext.tasks.depth", reader)
    monkeypatch.setattr(loading, "TASKS", (*TASKS, task))
    write_file(tmp_path / "a.jpg", make_image())
    assert "depth" in list_formats()
    assert load_source(tmp_path) == (task, expected)
    write_file(tmp_path / "a.xml", format_voc())
    assert load_source(tmp_path)[0].name == "detect"
    assert load_source(tmp_path, format="depth") == (task, expected)


def test_boxes_and_rle_masks_of_a_tiff_over_the_decoding_limit(tmp_path):
    write_large_tiff(tmp_path / "a.tif")
    (width, height), box = LARGE_SIZE, (29_000, 19_000, 29_040, 19_020)
    counts = [29_000 * height + 19_000, *[20, height - 20] * 39, 20]
    document = make_coco(["a.tif"], [("cable", box), OBJECTS[1]], LARGE_SIZE)
    rle = {"counts": [*counts, width * height - sum(counts)], "size": [height, width]}
    document["annotations"][0]["segmentation"] = rle
    write_file(tmp_path / "instances.json", document)
    (annotations,) = load_source(tmp_path)[1].annotations
    assert annotations.size_wh == LARGE_SIZE
    np.testing.assert_array_equal(annotations.boxes, [box, OBJECTS[1][1]])
    assert annotations.polygons[0].bounds == (29_000.5, 19_000.5, 29_039.5, 19_019.5)


def test_attributes_of_a_tiff_over_the_decoding_limit(tmp_path):
    write_large_tiff(tmp_path / "a.tif")
    table_path = write_file(tmp_path / "table.csv", "image,shape\na.tif,1\n")
    (annotations,) = load_source(tmp_path, table_path=table_path)[1].annotations
    assert (annotations.size_wh, annotations.attributes.tolist()) == (LARGE_SIZE, [1])
