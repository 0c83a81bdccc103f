import shutil
import sqlite3
from contextlib import closing

import pytest
from scan.helpers import take_snapshot, write_scene
from ultralytics import YOLO

from yolo_ext.data.synthetic import write_scenes
from yolo_ext.errors import InputError
from yolo_ext.scan.settings import ScanSettings
from yolo_ext.scan.workers.worker import ScanWorker


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "yolov8n.pt"}, "does not exist"),
        ({"alert": "cart"}, "The classes are: car, truck, person"),
        ({"alert": "car:0.1"}, "conf=0.25 drops"),
        ({"alert": "car:60"}, "at most 1"),
        ({"alert": "car,0"}, "twice"),
        ({"conf": 25}, "conf=25"),
        ({"tile": "none", "overlap": 0.2}, "tiles only"),
        ({"tile": 16}, "too small"),
        ({"threads": 0}, "threads=0"),
        ({"interval": 3}, "needs watch=True"),
        ({"device": "cuda:63"}, "cannot be run"),
    ],
)
def test_invalid_argument_leaves_no_output(run_scan, out, changes, message):
    with pytest.raises(InputError, match=message):
        run_scan(**changes)
    assert not out.exists()


def test_model_that_is_not_a_trained_detector_is_rejected(run_scan, out, tmp_path):
    (tmp_path / "junk.pt").write_bytes(b"junk")
    (tmp_path / "net.yaml").touch()
    YOLO("yolov8n-cls.yaml").save(tmp_path / "classifier.pt")
    for name, message in {"junk.pt": "cannot be loaded", "net.yaml": "untrained", "classifier.pt": "classify"}.items():
        with pytest.raises(InputError, match=message):
            run_scan(model=tmp_path / name)
        assert not out.exists()


def test_weights_that_change_during_a_run_are_rejected(scene_detector, source, tmp_path):
    path = shutil.copy(scene_detector, tmp_path / "best.pt")
    settings = ScanSettings.from_arguments(path, {})
    YOLO(scene_detector).save(path)
    with pytest.raises(InputError, match="changed while the scan ran"), ScanWorker(source, settings) as worker:
        worker.load_model()


def test_other_weights_configuration_or_source_is_rejected(run_scan, arguments, out, tmp_path):
    run_scan()
    before = take_snapshot(out)
    (tmp_path / "other.pt").write_bytes(arguments["model"].read_bytes() + b"\0")
    write_scene(tmp_path / "elsewhere/cam0/00.jpg", 9)
    for changes, message in [
        ({"model": tmp_path / "other.pt"}, "other weights"),
        ({"conf": 0.5}, "with conf=0.25"),
        ({"tile": "none"}, "with tiled=True, but this run resolves to tiled=False"),
        ({"tile_scale": 0.5}, "with scale=1.0, but this run resolves to scale=0.5"),
        ({"iou": 0.5}, "with iou=0.6, but this run resolves to iou=0.5"),
        ({"source": tmp_path / "elsewhere"}, "another directory"),
        ({"alert": "cart"}, "not a class"),
    ]:
        with pytest.raises(InputError, match=message):
            run_scan(**changes)
    assert take_snapshot(out) == before


def test_directory_that_is_not_a_scan_is_not_modified(run_scan, source, tmp_path):
    for name in ("notes", "junk", "foreign"):
        (tmp_path / name).mkdir()
    (tmp_path / "notes/images.csv").write_text("mine")
    (tmp_path / "junk/scan.sqlite").write_text("not a database" * 20)
    with closing(sqlite3.connect(tmp_path / "foreign/scan.sqlite")) as connection:
        connection.execute("CREATE TABLE mine (x)")
    write_scenes(tmp_path / "set", {"train": 1}, (64, 64))
    before = take_snapshot(tmp_path)
    messages = {"notes": "did not write", "junk": "not a scan", "foreign": "not written by", "set": "another yolo-ext"}
    for name, message in (messages | {source.name: "holds the input", "notes/images.csv": "is a file"}).items():
        with pytest.raises(InputError, match=message):
            run_scan(out=tmp_path / name)
    assert take_snapshot(tmp_path) == before
