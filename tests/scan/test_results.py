import json
import os
import shutil
import sys

import numpy as np
import pytest
import tifffile
import torch
from scan.helpers import GPS_TAGS, OUTPUTS, read_statuses, read_table, take_snapshot, write_scene
from torchvision.ops import box_iou
from ultralytics import YOLO
from ultralytics.engine.model import Model

from yolo_ext.cli.main import main
from yolo_ext.inference.detector import Detector
from yolo_ext.io.images import read_image
from yolo_ext.tiling.metadata import MODEL_KEY


def read_boxes(out, path):
    columns = ("x1", "y1", "x2", "y2", "score", "class_id")
    return np.array(
        [[row[key] for key in columns] for row in read_table(out, "detections.csv") if row["path"] == path], float
    )


@pytest.mark.parametrize("changes", [{}, {"tile": False, "imgsz": 160}, {"tile": 96, "overlap": 0.3, "conf": 0.5}])
def test_the_tables_hold_what_predict_gives(run_scan, arguments, source, out, changes):
    before = take_snapshot(source)
    summary = run_scan(**changes)
    overrides = {key: value for key, value in (arguments | changes).items() if key not in ("model", "source", "out")}
    overrides |= {"fast": True, "iou": 0.6} if overrides["tile"] else {"iou": 0.7}
    model, rows = YOLO(arguments["model"]), read_table(out)
    assert len(rows) == summary.read == 4 and summary.exit_status == 0
    for row in rows:
        expected = model.predict(read_image(source / row["path"]), **overrides)[0].boxes.data.numpy()
        assert len(expected) > 2
        np.testing.assert_allclose(read_boxes(out, row["path"]), expected, atol=0.006)
        for class_id, name in model.names.items():
            scores = expected[expected[:, 5] == class_id, 4]
            assert int(row[f"count_{name}"]) == len(scores)
            assert float(row[f"score_{name}"] or 0) == pytest.approx(scores.max(initial=0), abs=1e-4)
    assert summary.detections == len(read_table(out, "detections.csv"))
    assert take_snapshot(source) == before
    assert {path.name for path in out.iterdir()} == {*OUTPUTS, "scan.sqlite"}


def test_a_count_is_not_capped_without_tile(run_scan, source, out):
    ground_truth = write_scene(source / "busy.jpg", size_wh=(1120, 1120))
    run_scan(tile="none", imgsz=1120)
    ious = box_iou(torch.from_numpy(ground_truth), torch.from_numpy(read_boxes(out, "busy.jpg")[:, :4]))
    assert (ious.amax(1) > 0.5).sum() > 300


def test_a_bad_file_is_an_error_row_and_never_an_empty_image(arguments, source, out):
    write_scene(source / "complete.png")
    jpeg, png = (source / "cam0/00.jpg").read_bytes(), (source / "complete.png").read_bytes()
    bad = {"truncated.jpg": jpeg[:2000], "truncated.png": png[:2000], "empty.JPG": b"", "text.tif": b"not an image"}
    bad["no-pixels.jpg"] = jpeg[:2000] + jpeg[-2:]
    for name, content in bad.items():
        (source / name).write_bytes(content)
    command = ["scan", *(f"{key}={value}" for key, value in arguments.items())]
    assert main(command) == 3
    rows = {row["path"]: row for row in read_table(out)}
    assert {path for path, row in rows.items() if row["status"] == "error"} == set(bad) and len(rows) == 10
    for name in bad:
        assert rows[name]["error"].startswith(("truncated image", "unreadable image"))
        assert rows[name]["count_car"] == rows[name]["alerts"] == ""
    for name in bad:
        (source / name).unlink()
    assert main(command) == 0 and len(read_statuses(out)) == 5


def test_a_failure_of_the_model_on_one_image_is_its_error(run_scan, source, out, monkeypatch):
    write_scene(source / "big.jpg", size_wh=(200, 200))
    original_detect = Detector.detect

    def detect_or_fail(self, images):
        if len(images[0]) == 200:
            raise RuntimeError("out of\nmemory")
        return original_detect(self, images)

    monkeypatch.setattr(Detector, "detect", detect_or_fail)
    assert run_scan().read == 4
    assert [(row["path"], row["error"]) for row in read_table(out) if row["error"]] == [
        ("big.jpg", "RuntimeError: out of memory")
    ]


def test_an_unreadable_directory_is_an_error_row_and_loses_nothing(run_scan, source, out, monkeypatch):
    run_scan()
    original_scandir = os.scandir

    def scandir_or_fail(path):
        if path == source / "cam1":
            raise PermissionError(13, "Permission denied")
        return original_scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir_or_fail)
        assert run_scan().exit_status == 3
    assert (read_statuses(out)["cam1/"], read_statuses(out)["cam1/01.jpg"]) == ("error", "missing")
    summary = run_scan()
    assert (summary.read, summary.scanned, summary.exit_status) == (4, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, links and names that are not text")
def test_pipes_and_links_neither_block_nor_duplicate_images(run_scan, source, out):
    os.mkfifo(source / "pipe.jpg")
    (source / "a-link").symlink_to(source / "cam1")
    (source / "cam0/loop").symlink_to(source)
    (source / "dangling.jpg").symlink_to(source / "nowhere")
    write_scene(source / os.fsdecode(b"\xb1\xf9.jpg"))
    for ignored in ("._00.jpg", "@eaDir/thumbnail.jpg"):
        write_scene(source / ignored)
    run_scan()
    read = ["\\xb1\\xf9.jpg", "cam0/00.jpg", "cam0/02.jpg", "cam1/01.jpg", "cam1/03.jpg"]
    assert read_statuses(out) == dict.fromkeys(read, "ok") | {"pipe.jpg": "error", "dangling.jpg": "error"}


def test_unsupported_images_are_error_rows_and_other_files_are_counted(run_scan, source, out, capsys):
    for name in ("a.HEIC", "b.mp4", "c.MP4", "d.txt"):
        (source / name).touch()
    tifffile.imwrite(source / "e.dng", np.zeros((120, 160, 3), np.uint8))  # a DNG starts with a TIFF thumbnail
    shutil.copy(source / "cam0/00.jpg", source / "f.jfif")
    for _ in range(2):
        summary = run_scan()
        assert (summary.read, summary.failed, summary.exit_status) == (5, 2, 3)
    errors = {row["path"]: row["error"] for row in read_table(out) if row["status"] == "error"}
    assert errors.pop("e.dng") == "unsupported format: convert .dng files to JPEG or TIFF"
    assert list(errors) == ["a.HEIC"]
    assert "not scanned: 2 .mp4, 1 .txt" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("is_tile_trained", "changes", "expected"),
    [
        (False, {"tile": None}, (None, True, 0.7)),
        (False, {"tile": 96}, ((96, 96), True, 0.6)),
        (False, {"tile": "128x96", "fast": False, "iou": 0.4}, ((128, 96), False, 0.4)),
        (True, {"tile": None}, ("auto", True, 0.6)),
        (True, {"tile": None, "imgsz": 96, "overlap": 0.3}, ("auto", True, 0.6)),
        (True, {"tile": True}, ("auto", True, 0.6)),
        (True, {"tile": "none", "fast": False}, (None, False, 0.7)),
    ],
)
def test_detector_runs_with_the_printed_configuration(
    run_scan, arguments, tmp_path, monkeypatch, capsys, is_tile_trained, changes, expected
):
    original_detect, configs = Detector.detect, []
    monkeypatch.setattr(Detector, "detect", lambda self, x: configs.append(self.config) or original_detect(self, x))
    monkeypatch.delattr(Model, "predict")
    model = YOLO(arguments["model"])
    if not is_tile_trained:
        del model.model.yaml[MODEL_KEY]
    model.save(tmp_path / "model.pt")
    assert run_scan(model=tmp_path / "model.pt", **changes).read == 4
    assert [(config.tile, config.fast, config.iou) for config in configs] == [expected] * 5  # a warm-up and four images
    assert capsys.readouterr().out.splitlines().count(f"Configuration: {configs[0].describe()}") == 1


def test_names_stay_text_in_a_spreadsheet(run_scan, arguments, source, out, tmp_path):
    model = YOLO(arguments["model"])
    model.model.names = {0: "=1+1", 1: "覆冰", 2: "@人"}
    model.save(tmp_path / "named.pt")
    for name in ("=cmd.jpg", "-2.jpg", "线路 一/a;=1,b.jpg"):
        write_scene(source / name, 1)
    run_scan(model=tmp_path / "named.pt")
    assert {"'=cmd.jpg", "'-2.jpg", "线路 一/a;'=1,b.jpg"} < set(read_statuses(out)) and "count_覆冰" in read_table(
        out
    )[0]
    assert {"'=1+1", "'@人"} <= {row["class"] for row in read_table(out, "detections.csv")}
    for name in OUTPUTS[:2]:
        assert (out / name).read_bytes().startswith(b"\xef\xbb\xbf")
        assert not [
            cell for row in read_table(out, name) for cell in (*row, *row.values()) if cell.startswith(tuple("=+-@"))
        ]


def test_time_and_position_reach_the_table_and_the_geojson(run_scan, source, out):
    write_scene(source / "positioned.jpg", time="2026:01:15 08:30:05", gps=GPS_TAGS)
    run_scan()
    row = read_table(out)[-1]
    assert [row[key] for key in ("time", "latitude", "longitude")] == ["2026-01-15 08:30:05", "30.5", "-114.25"]
    (feature,) = json.loads((out / "positions.geojson").read_bytes())["features"]
    assert feature["geometry"] == {"type": "Point", "coordinates": [-114.25, 30.5]}
    assert {key: "" if value is None else str(value) for key, value in feature["properties"].items()} == row


def test_alerts_follow_their_classes_and_scores_without_a_new_scan(run_scan, out):
    run_scan()
    detections = read_table(out, "detections.csv")
    threshold = sorted(float(row["score"]) for row in detections if row["class"] == "car")[-2]
    summary = run_scan(alert=f"Car:{threshold}, 1")
    assert summary.scanned == 0
    expected_boxes = [
        r for r in detections if r["class"] == "truck" or (r["class"] == "car" and float(r["score"]) >= threshold)
    ]
    assert summary.alerts == len({row["path"] for row in expected_boxes}) and len(expected_boxes) < len(detections)
    for row in read_table(out):
        scores = [float(box["score"]) for box in expected_boxes if box["path"] == row["path"]]
        assert (int(row["alerts"]), float(row["alert_score"] or 0)) == (len(scores), max(scores, default=0))


@pytest.mark.parametrize("changes", [{}, {"tile": "none", "imgsz": 160}])
def test_tiff_above_the_decoding_limit_is_read_by_window(run_scan, source, out, monkeypatch, changes):
    pytest.importorskip("rasterio")
    pixels = read_image(source / "cam0/00.jpg")
    tifffile.imwrite(source / "map.tif", pixels[..., ::-1], tile=(64, 64))
    run_scan(out=out.with_name("decoded"), **changes)
    for name in ("io.images", "io.raster", "inference.detector"):
        monkeypatch.setattr(f"yolo_ext.{name}.MAX_PIXELS", 1000)
    for name in ("io.raster", "scan.workers.worker"):
        monkeypatch.setattr(f"yolo_ext.{name}.WINDOWED_READ_PIXELS", 1000)
    assert run_scan(**changes).read == 1 and read_statuses(out)["map.tif"] == "ok"  # the JPEGs are above the limit too
    expected = read_boxes(out.with_name("decoded"), "map.tif")
    np.testing.assert_array_equal(read_boxes(out, "map.tif"), expected)
    assert len(expected) > 2 and (out / "report.html").read_text("utf-8").count("data:image/jpeg") == 1


def test_a_terminal_shows_the_time_left(run_scan, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_scan()
    assert "0/4 [00:00<" in capsys.readouterr().err


def test_real_frames_with_an_upstream_model(run_scan, real_data, out, tmp_path):
    (tmp_path / "real").mkdir()
    for path in sorted((real_data / "visdrone-mini").rglob("*.jpg"))[:2]:
        shutil.copy(path, tmp_path / "real")
    summary = run_scan(model=real_data / "reference/yolov8n-p2-visdrone.pt", source=tmp_path / "real", alert="car:0.5")
    assert summary.read == 2 and summary.detections > 10
    assert sum(int(row["count_car"]) for row in read_table(out)) == [
        row["class"] for row in read_table(out, "detections.csv")
    ].count("car")
