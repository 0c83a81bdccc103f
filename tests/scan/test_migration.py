"""Scans in format 1. The fixture is a scan of six synthetic images."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL.ExifTags import GPS
from scan.helpers import GPS_TAGS, OUTPUTS, read_table, read_tables, write_scene

from yolo_ext.errors import InputError
from yolo_ext.scan.scan import scan

FIXTURES = Path(__file__).parents[1] / "fixtures/version-1"
NUMERIC_COLUMNS = ("class_id", "score", "x1", "y1", "x2", "y2")


@pytest.fixture
def arguments(tmp_path, out):
    source = shutil.copytree(FIXTURES / "prepared/images", tmp_path / "images")
    for image in source.rglob("*.jpg"):
        os.utime(image, (1_700_000_000,) * 2)
    shutil.copytree(FIXTURES / "scan", out, copy_function=shutil.copyfile)  # with new mtimes, as in a clone
    model = FIXTURES / "tiled.pt"
    return {"model": model, "source": source, "out": out, "tile": "128x96", "overlap": 0.25, "device": "cpu"}


def execute_sql(out, statement, *parameters):
    with closing(sqlite3.connect(out / "scan.sqlite")) as connection, connection:
        connection.execute(statement, parameters)


def read_detections(out, path):
    rows = read_table(out, "detections.csv")
    return np.array([[row[name] for name in NUMERIC_COLUMNS] for row in rows if row["path"] == path], float)


def test_scan_opens_with_identical_tables_and_continues(arguments, out):
    summary = scan(**arguments)
    assert (summary.read, summary.scanned, summary.detections, summary.alerts) == (6, 0, 52, 6)
    assert read_tables(out) == read_tables(FIXTURES / "scan")
    assert (out / "report.html").read_text("utf-8").count("data:image/jpeg") == 6

    shutil.copy(arguments["source"] / "val/synthetic_0.jpg", arguments["source"] / "copy.jpg")
    summary = scan(**arguments)
    assert (summary.read, summary.scanned) == (7, 1)
    assert {path.name for path in out.iterdir()} == {*OUTPUTS, "scan.sqlite"}
    # The tolerance allows for a CPU that computes in another precision than the fixture's.
    actual, expected = (read_detections(out, path) for path in ("copy.jpg", "val/synthetic_0.jpg"))
    errors = np.abs(actual[:, None] - expected) / [0.5, 0.03, 1, 1, 1, 1]
    assert len(actual) == len(expected) and errors.max(2).min(0).max() < 1


def test_unedited_tables_are_recognised_when_the_first_run_changes_them(arguments, out):
    (arguments["source"] / "val/synthetic_0.jpg").unlink()
    assert scan(**arguments, alert="truck:0.5").missing == 1
    assert {path.name for path in out.iterdir()} == {*OUTPUTS, "scan.sqlite"}


def test_edited_table_is_kept(arguments, out):
    edited = (out / "images.csv").read_bytes().replace(b'"ok"', b'"no"', 1)
    (out / "images.csv").write_bytes(edited)
    scan(**arguments)
    assert {path.name: path.read_bytes() for path in out.glob("*.edited-*")} == {"images.edited-1.csv": edited}
    assert read_tables(out) == read_tables(FIXTURES / "scan")


def test_positions_are_read_again_without_inference(arguments, out):
    write_scene(image := arguments["source"] / "val/synthetic_0.jpg", gps=GPS_TAGS | {GPS.GPSStatus: "V"}, make="DJI")
    state = image.stat()
    statement = "UPDATE images SET size = ?, mtime_ns = ? WHERE path = ?"
    execute_sql(out, statement, state.st_size, state.st_mtime_ns, b"val/synthetic_0.jpg")
    assert scan(**arguments).scanned == 0
    assert [row["latitude"] for row in read_table(out)] == [""] * 5 + ["30.5"]


def test_scan_that_imgsz_made_untiled_continues_untiled(arguments, out, tmp_path):
    statement = "UPDATE facts SET json = json_patch(json, ?) WHERE key = 'settings'"
    execute_sql(out, statement, json.dumps({"tile": None, "overlap": None, "imgsz": 96}))
    arguments |= {"tile": None, "overlap": None, "imgsz": 96}
    write_scene(arguments["source"] / "new.jpg")
    assert scan(**arguments).scanned == 1
    scan(**arguments | {"out": tmp_path / "untiled", "tile": "none"})
    expected = read_detections(tmp_path / "untiled", "new.jpg")
    assert len(expected) and np.array_equal(read_detections(out, "new.jpg"), expected)


def test_stored_crops_of_deleted_images_are_kept(arguments, out):
    (arguments["source"] / "val/synthetic_0.jpg").unlink()
    assert scan(**arguments, keep_missing=True).missing == 1
    assert (out / "report.html").read_text("utf-8").count("data:image/jpeg") == 6


def test_other_arguments_are_rejected_while_no_configuration_is_stored(arguments, out):
    with pytest.raises(InputError, match=r"scanned with no iou=, overlap=0\.25"):
        scan(**arguments | {"overlap": 0.3, "iou": 0.5})
    assert read_tables(out) == read_tables(FIXTURES / "scan")


def test_first_run_that_loads_the_model_fixes_the_configuration(arguments, out, monkeypatch, capsys):
    for index, has_bf16 in enumerate((False, True)):
        monkeypatch.setattr("yolo_ext.resources.has_bf16", lambda value=has_bf16: value)
        write_scene(arguments["source"] / f"new-{index}.jpg")
        assert scan(**arguments).scanned == 1
        output = capsys.readouterr().out
        assert ", float32, " in output and ("without its precision" in output) == (index == 0)
    expected = read_detections(out, "new-0.jpg")
    assert len(expected) and np.array_equal(read_detections(out, "new-1.jpg"), expected)
