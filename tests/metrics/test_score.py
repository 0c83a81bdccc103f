import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.data.synthetic import write_scenes
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image
from yolo_ext.metrics.detections import DatasetDetections
from yolo_ext.metrics.score import score
from yolo_ext.metrics.visdrone import KEYS


@pytest.fixture
def results(tmp_path):
    """A false positive in the ignored region, then every object of image `a`. No file for the other two images."""
    (tmp_path / "results").mkdir()
    rows = ["120,90,30,20,0.95,4,-1,-1", "10,10,40,20,0.9,4,-1,-1", "60,10,10,30,0.8,1,-1,-1"]
    (tmp_path / "results" / "a.txt").write_text("\n".join(rows))
    return tmp_path / "results"


def test_the_command_writes_the_official_keys_without_importing_torch(street, results, tmp_path):
    code = "import sys; from yolo_ext.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    overrides = [f"data={street}", f"results={results}", "protocol=visdrone", f"out={tmp_path / 'new' / 'score.json'}"]
    process = subprocess.run([sys.executable, "-c", code, "score", *overrides], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    written = json.loads((tmp_path / "new" / "score.json").read_bytes())
    assert set(KEYS) < set(written)
    assert (written["AP"], written["classes"]["car"]["AP"]) == pytest.approx((50, 50))
    assert "2 of 3 images have no result" in process.stdout


def test_metrics_name_their_protocol(street, results, capsys):
    official, coco = score(street, results), score(street, results, protocol="coco")
    assert (official["protocol"], coco["protocol"]) == ("visdrone", "coco")
    assert coco["classes"]["car"]["AP"] == pytest.approx(100 * 0.5 * 51 / 101)  # COCO knows no ignored region here
    titles = [line.split(",")[0] for line in capsys.readouterr().out.splitlines() if "in percent" in line]
    assert titles == ["Official VisDrone protocol", "COCO protocol"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"results": None}, "either results="),
        ({"model": "best.pt"}, "either results="),
        ({"tile": "auto"}, "only with model="),
        ({"threads": 2}, "only with model="),
        ({"protocol": "voc"}, "visdrone or coco"),
        ({"max_det": 300}, "caps are fixed"),
        ({"split": "test"}, "no split=test"),
        ({"first_class": 1}, "COCO JSON"),
    ],
)
def test_inapplicable_argument_is_rejected(overrides, message, street, results):
    with pytest.raises(InputError, match=message):
        score(street, **{"results": results} | overrides)


def test_the_official_score_needs_the_original_annotations(scenes, results):
    with pytest.raises(InputError, match="original annotation"):
        score(scenes, results, protocol="visdrone")


def test_only_an_earlier_output_is_replaced(street, results, tmp_path):
    for _ in range(2):
        score(street, results, out=tmp_path / "score.json", save=tmp_path / "saved")
    (tmp_path / "mine.json").write_text("[1]")
    other = shutil.copytree(street.parent, tmp_path / "another set")
    for overrides in ({"out": tmp_path / "mine.json"}, {"out": results}, {"save": results}, {"save": other}):
        with pytest.raises(InputError, match=r"not an earlier score|holds the"):
            score(street, results, **overrides)
    assert (tmp_path / "mine.json").read_text() == "[1]" and (other / "data.yaml").exists()


def test_one_command_scores_a_model_on_the_originals_and_writes_a_submission(scene_detector, tmp_path):
    data = write_scenes(tmp_path / "set", {"val": 2}, (384, 320), seed=5)
    direct = score(data, model=scene_detector, tile="auto", save=tmp_path / "submission")
    assert direct["AP50"] > 80
    rows = [line.split(",") for line in (tmp_path / "submission" / "synthetic_0000.txt").read_text().splitlines()]
    assert {tuple(row[5:]) for row in rows} == {(category, "-1", "-1") for category in "123"}
    assert [float(row[4]) for row in rows] == sorted((float(row[4]) for row in rows), reverse=True)
    assert score(data, tmp_path / "submission")["classes"] == direct["classes"]

    for overrides in ({"augment": True}, {"tile_scale": 1.2}):
        assert direct["AP"] != score(data, model=scene_detector, tile="auto", **overrides)["AP"] > 30
    assert "max_det=3 cut off" in score(data, model=scene_detector, tile="auto", max_det=3)["notes"][0]

    unlabelled = shutil.copytree(data.parent / "images" / "val", tmp_path / "challenge")
    assert "AP" not in score(unlabelled, model=scene_detector, tile="auto", save=tmp_path / "unlabelled-results")
    assert (tmp_path / "unlabelled-results" / "classes.txt").read_text().split() == [*NAMES, "person"]
    assert score(data, tmp_path / "unlabelled-results")["classes"] == direct["classes"]


@pytest.mark.parametrize("protocol", ["coco", "visdrone"])
@pytest.mark.parametrize("seed", range(3))
def test_saved_results_score_the_same_with_classes_that_visdrone_lacks(seed, protocol, street, tmp_path):
    """`bus` is renamed. Image `a` has more rows of it than the official cap, and they outscore the other rows."""
    data = shutil.copytree(street.parent, tmp_path / "set") / "data.yaml"
    data.write_text(data.read_text("utf-8").replace("bus", "coach"), "utf-8")
    rng, names = np.random.default_rng(seed), ["kite", "coach", "car", "pedestrian"]
    objects = [("a", [10, 10, 40, 20], 2), ("a", [60, 10, 10, 30], 3), ("街 7.v2", [30, 50, 50, 30], 1)]
    rows = [(stem, box + rng.uniform(0, 2, 4), i, rng.uniform(0, 0.5)) for stem, box, i in objects * 3]
    rows += [("a", rng.uniform(1, 40, 4), int(i), rng.uniform(0.5, 1)) for i in rng.integers(2, size=1200)]
    entries = [
        {"image_id": stem, "bbox": box.tolist(), "category_id": i, "category_name": names[i], "score": confidence}
        for stem, box, i, confidence in rows
    ]
    (tmp_path / "results.json").write_text(json.dumps(entries))
    direct = score(data, tmp_path / "results.json", protocol=protocol, save=tmp_path / "saved")
    assert direct["classes"]["car"]["AP50"] > 0 and (protocol == "visdrone" or direct["classes"]["coach"]["AR"] > 0)
    assert score(data, tmp_path / "saved", protocol=protocol)["classes"] == direct["classes"]
    assert score(data, tmp_path / "saved")["protocol"] == "coco"


def test_a_submission_with_visdrones_classes_holds_one_file_for_each_image(street, results, tmp_path):
    score(street, results, save=tmp_path / "saved")
    assert sorted(path.stem for path in (tmp_path / "saved").glob("*.txt")) == ["a", "b", "街 7.v2"]
    assert (tmp_path / "saved" / "a.txt").read_text().split() == (results / "a.txt").read_text().split()


@pytest.mark.parametrize(
    ("checkpoint", "overrides", "iou", "is_tiled"),
    [
        ("scene-detector.pt", {"tile": "none"}, 0.7, False),
        ("scene-detector.pt", {"tile": "none", "iou": 0.4}, 0.4, False),
        ("scene-detector.pt", {"tile": "128"}, 0.6, True),
        ("scene-detector.pt", {"tile": 128}, 0.6, True),
        ("ms-yolov8.pt", {}, 0.7, False),
        ("version-1/tiled.pt", {}, 0.6, True),
    ],
)
def test_model_runs_with_the_resolved_configuration(
    checkpoint, overrides, iou, is_tiled, scene_detector, scenes, monkeypatch, capsys
):
    configs = []

    def record_config(detector, dataset, source):
        configs.append(detector.config)
        return DatasetDetections([np.zeros((0, 6))] * len(dataset.images), dataset.names, source)

    monkeypatch.setattr("yolo_ext.tasks.detect.metrics.detect_dataset", record_config)
    score(scenes, model=scene_detector.parent / checkpoint, threads=3, **overrides)
    (config,) = configs
    assert (config.iou, config.max_det, config.conf, bool(config.planner)) == (iou, 1000, 0.001, is_tiled)
    assert (config.precision, config.threads) == ("float32", 3)
    assert capsys.readouterr().out.splitlines().count(f"Configuration: {config.describe()}") == 1


@pytest.mark.parametrize("overrides", [{"tile": "auto"}, {"tile": "none", "imgsz": 384}])
def test_tiff_above_the_decoding_limit_is_read_by_window(overrides, scene_detector, tmp_path, monkeypatch):
    pytest.importorskip("rasterio")
    data = write_scenes(tmp_path / "set", {"val": 1}, (384, 320), seed=5)
    expected = score(data, model=scene_detector, **overrides)
    (image,) = (data.parent / "images/val").iterdir()
    tifffile.imwrite(image.with_suffix(".tif"), read_image(image)[..., ::-1], tile=(64, 64))
    image.unlink()
    for name in ("io.images.MAX_PIXELS", "io.raster.WINDOWED_READ_PIXELS", "inference.detector.MAX_PIXELS"):
        monkeypatch.setattr(f"yolo_ext.{name}", 1000)
    assert score(data, model=scene_detector, **overrides) == expected and expected["AP50"] > 50
