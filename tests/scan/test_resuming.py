import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import support
from scan.helpers import build_command, fill_source, read_statuses, read_table, read_tables, take_snapshot, write_scene

from yolo_ext.errors import InputError
from yolo_ext.scan.output import publisher
from yolo_ext.scan.storage.database import open_store

# Five images are committed and three more are not when the process is killed.
SCAN_UNTIL_KILLED = """
import math, sys, psutil
from yolo_ext.cli.main import main
from yolo_ext.scan.storage import store

original, results = store.ScanStore._save_result, []
def save_result(self, result):
    original(self, result)
    results.append(result)
    store._COMMIT_SECONDS = -1 if len(results) <= 5 else math.inf
    if len(results) == 8:
        psutil.Process().kill()
store.ScanStore._save_result = save_result
main(sys.argv[1:])
"""
SCAN_AND_REPORT_TORCH = """
import sys
from yolo_ext.cli.main import main
print("status", main(sys.argv[1:]), "torch" in sys.modules)
"""


def test_killed_scan_resumes_and_ends_with_the_same_tables(run_scan, arguments, source, out, tmp_path):
    fill_source(source, 12)
    assert support.run("python", "-c", SCAN_UNTIL_KILLED, *build_command(arguments), check=False).returncode
    assert not (out / "images.csv").exists()
    assert run_scan().scanned == 7
    assert run_scan(out=tmp_path / "uninterrupted").scanned == 12
    assert read_tables(out) == read_tables(tmp_path / "uninterrupted")


def test_a_full_disk_stops_the_scan_and_keeps_its_progress(run_scan, source, out, tmp_path, monkeypatch):
    fill_source(source, 40)
    connect = sqlite3.connect

    def connect_with_page_limit(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.execute("PRAGMA max_page_count = 9")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_with_page_limit)
        patch.setattr("yolo_ext.scan.storage.store._COMMIT_SECONDS", -1)
        with pytest.raises(OSError, match=r"disk is full.*same command"):
            run_scan()
    assert 0 < run_scan().scanned < 40
    run_scan(out=tmp_path / "uninterrupted")
    assert read_tables(out) == read_tables(tmp_path / "uninterrupted")


def test_a_failed_write_leaves_the_earlier_outputs_intact(run_scan, source, out, monkeypatch):
    run_scan()
    before, names = read_tables(out), set(out.iterdir())
    write_scene(source / "new.jpg")

    def raise_disk_full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(publisher, "write_report", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            run_scan()
    assert read_tables(out) == before and set(out.iterdir()) == names
    assert run_scan().scanned == 0 and read_statuses(out)["new.jpg"] == "ok"


def test_a_later_run_takes_new_changed_and_failed_files(run_scan, source, out, tmp_path):
    write_scene(repaired := source / "repaired.jpg")
    content = repaired.read_bytes()
    repaired.write_bytes(bytes(len(content)))
    os.utime(repaired, (1, 1))
    assert run_scan().failed == 1
    repaired.write_bytes(content)
    os.utime(repaired, (1, 1))  # so only its failure selects it
    write_scene(source / "new.jpg", 7)
    write_scene(source / "cam0/00.jpg", 8)
    assert run_scan().scanned == 3
    run_scan(out=tmp_path / "fresh")
    assert read_tables(out) == read_tables(tmp_path / "fresh")


def test_a_run_with_nothing_new_loads_no_model_and_rewrites_nothing(run_scan, arguments, source, out):
    (source / "bad.jpg").write_bytes(b"bad")
    run_scan()
    written = (out / "report.html").stat().st_mtime_ns
    assert "status 3 False" in support.run("python", "-c", SCAN_AND_REPORT_TORCH, *build_command(arguments)).stdout
    assert (out / "report.html").stat().st_mtime_ns == written


def test_a_deleted_output_is_written_again(run_scan, out):
    run_scan()
    before = read_tables(out)
    (out / "detections.csv").unlink()
    assert run_scan().scanned == 0 and read_tables(out) == before


def test_missing_files_are_not_counted_and_return_without_inference(run_scan, source, out, tmp_path):
    first, before = run_scan(), read_tables(out)
    (source / "cam1").rename(tmp_path / "away")
    summary = run_scan()
    assert (summary.read, summary.missing, summary.exit_status) == (2, 2, 0)
    assert [(row["status"], row["count_car"]) for row in read_table(out)[2:]] == [("missing", "")] * 2
    assert {row["path"][:4] for row in read_table(out, "detections.csv")} == {"cam0"}
    assert run_scan(keep_missing=True).detections == first.detections and read_tables(out)[1] == before[1]
    (tmp_path / "away").rename(source / "cam1")
    assert run_scan().scanned == 0 and read_tables(out) == before


def test_an_unmounted_source_changes_nothing(run_scan, source, out, tmp_path):
    run_scan()
    before = take_snapshot(out)
    source.rename(tmp_path / "away")
    with pytest.raises(InputError, match="not a directory"):
        run_scan()
    source.mkdir()
    with pytest.raises(InputError, match="holds no images"):
        run_scan()
    assert take_snapshot(out) == before


def test_the_source_the_model_and_the_output_can_move(run_scan, arguments, source, out, tmp_path):
    run_scan()
    moved = {"source": source.rename(tmp_path / "a"), "out": out.rename(tmp_path / "b")}
    summary = run_scan(**moved, model=shutil.copy(arguments["model"], tmp_path / "c.pt"), threads=2)
    assert (summary.read, summary.scanned) == (4, 0)


def test_out_may_lie_inside_the_source(run_scan, source):
    run_scan(out=source / "scan")
    write_scene(source / "scan/screenshot.jpg")
    summary = run_scan(out=source / "scan")
    assert (summary.read, summary.scanned) == (4, 0)


def test_a_second_scan_is_refused_while_one_runs(run_scan, arguments, source, out):
    run_scan()
    with open_store(out, source):
        second = support.run("yolo-ext", *build_command(arguments), check=False)
    assert second.returncode == 1 and "Another scan is running" in second.stdout
    assert run_scan().read == 4


def test_a_scan_in_format_1_still_opens(run_scan, source, out, tmp_path):
    """The fixture is a scan of three synthetic images, one truncated. Its weights were replaced by a stand-in."""
    fixture = Path(__file__).parent / "format-1"
    shutil.copytree(fixture / "archive", tmp_path / "old")
    for image in (tmp_path / "old").rglob("*.jpg"):
        os.utime(image, (1_700_000_000,) * 2)
    out.mkdir()
    shutil.copy(fixture / "scan.sqlite", out)
    (tmp_path / "old.pt").write_bytes(b"stand-in")
    summary = run_scan(source=tmp_path / "old", model=tmp_path / "old.pt")
    assert (summary.read, summary.failed, summary.scanned) == (2, 1, 1)
    for name in ("images.csv", "detections.csv"):
        assert read_table(out, name) == read_table(fixture, name)
    assert (out / "report.html").read_text("utf-8").count("data:image/jpeg") == 2


def test_newer_format_is_rejected_and_not_modified(run_scan, out):
    run_scan()
    with closing(sqlite3.connect(out / "scan.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = take_snapshot(out)
    with pytest.raises(InputError, match="format 99"):
        run_scan()
    assert take_snapshot(out) == before
