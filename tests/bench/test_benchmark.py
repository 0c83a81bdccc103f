import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from browser import open_page
from ultralytics import YOLO
from ultralytics.engine.predictor import BasePredictor

from yolo_ext.bench.benchmark import RowsFailed, benchmark
from yolo_ext.bench.measurement.latency import STAGES
from yolo_ext.bench.measurement.runner import BenchmarkRunner
from yolo_ext.cli.main import main
from yolo_ext.data.synthetic import write_scenes
from yolo_ext.errors import InputError
from yolo_ext.inference.detector import Detector
from yolo_ext.inference.models import read_tiling_metadata
from yolo_ext.inference.runtime import Runtime
from yolo_ext.io.output import stage_output, write_json
from yolo_ext.metrics.score import score
from yolo_ext.tiling.metadata import DATASET_KEY, TilingMetadata

QUICK = {"rounds": 2, "samples": 2, "batch": 1, "memory": False, "device": "cpu", "threads": 1}
MARKUP_NAME = "<img src=x onerror=alert(1)> 冰_|&"


@pytest.fixture(scope="module")
def comparison(tmp_path_factory, scene_detector):
    """A checkpoint untiled and tiled, a broken one, and the first one's boxes as another tool's results."""
    root = tmp_path_factory.mktemp("benchmark")
    data = write_scenes(root / "set", {"val": 3}, (256, 192), seed=3)
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        (root / "set" / kind / "val" / f"synthetic_0000.{suffix}").rename(
            root / "set" / kind / "val" / f"&lt;雪.{suffix}"
        )
    document = yaml.safe_load(data.read_text())
    document["names"][2] = MARKUP_NAME
    data.write_text(yaml.safe_dump(document))
    (root / "broken.pt").write_text("not a checkpoint")
    expected = score(data, model=scene_detector, tile="128", save=root / "other")
    names = ["good", "broken", MARKUP_NAME]
    with pytest.raises(RowsFailed, match="2 of 5 rows failed"):
        arguments = QUICK | {"tile": "none,128", "results": [root / "other"], "batch": 2, "imgsz": None}
        benchmark([scene_detector, root / "broken.pt"], data, root / "out", names=names, **arguments)
    report = json.loads((root / "out" / "results.json").read_bytes())
    return root / "out", report, {result["name"]: result for result in report["models"]}, expected


@pytest.fixture
def timing_calls(monkeypatch):
    """The runner and the image count of each call of `time_images`."""
    calls, time_images = [], BenchmarkRunner.time_images

    def record_call(self, images, batch_size):
        calls.append((self, len(images)))
        return time_images(self, images, batch_size)

    monkeypatch.setattr(BenchmarkRunner, "time_images", record_call)
    return calls


def test_a_failing_model_gets_an_error_row_and_the_others_are_kept(comparison):
    _, _, rows, _ = comparison
    assert list(rows) == ["good", "good tile=128", "broken", "broken tile=128", MARKUP_NAME]
    assert "cannot be loaded" in rows["broken"]["error"] and rows["broken"]["AP50"] is rows["broken"]["fps"] is None
    assert rows["good"]["error"] is None and rows["good"]["fps"] > 0


def test_accuracy_equals_that_of_score_and_another_tool_has_accuracy_only(comparison):
    _, _, rows, expected = comparison
    assert expected["AP50"] > 50
    for name in ("good tile=128", MARKUP_NAME):
        assert (rows[name]["AP50"], rows[name]["AP"]) == pytest.approx((expected["AP50"], expected["AP"]), abs=0.05)
    assert rows[MARKUP_NAME]["fps"] is rows[MARKUP_NAME]["parameters"] is None


@pytest.mark.parametrize("name", ["good", "good tile=128"])
def test_fps_is_given_for_the_network_and_end_to_end_with_quartiles(name, comparison):
    row = comparison[2][name]
    assert [row[key]["batch"] for key in ("speed", "batched")] == [1, 2]
    for speed in (row["speed"], row["batched"]):
        assert len(speed["rounds_ms"]) == 2
        for times in speed["rounds_ms"]:
            assert min(times.values()) > 0 and sum(map(times.get, STAGES)) == pytest.approx(times["total"])
        assert speed["fps_quartiles"][0] <= speed["fps"] <= speed["fps_quartiles"][1]
        assert speed["fps"] < speed["model_fps"]
    assert row["compute"]["precision"] == "fp32"


def test_flops_follow_the_pixels_that_the_network_was_given(comparison):
    rows = [comparison[2][name] for name in ("good", "good tile=128")]
    pixels = [sum(size["width"] * size["height"] * size["per_image"] for size in row["input"]) for row in rows]
    assert pixels[1] > 2 * pixels[0]
    assert rows[1]["gflops"] / rows[0]["gflops"] == pytest.approx(pixels[1] / pixels[0])


def test_the_hardware_versions_and_command_are_recorded(comparison):
    out, report, _, _ = comparison
    assert report["hardware"]["cores"] >= 1 and {"torch", "ultralytics"} < set(report["versions"])
    assert report["command"].startswith("yolo-ext benchmark model=") and "tile=none,128" in report["command"]
    assert "COCO mAP50" in (out / "table.md").read_text("utf-8") and "<img" not in (out / "table.tex").read_text(
        "utf-8"
    )


def test_the_page_is_self_contained_and_names_stay_text(comparison):
    out, _, rows, _ = comparison
    with open_page(shutil.copy(out / "report.html", out.with_name("moved.html")), width=420) as page:
        first = page.locator("table").first
        assert first.locator("tr td:first-child").all_inner_texts()[-1] == MARKUP_NAME
        assert f"{rows['good']['AP50']:.2f}" in first.inner_text() and first.locator("tr.bad").count() == 2
        assert MARKUP_NAME in page.locator(".chart figcaption").all_inner_texts()
        assert page.locator("circle").count() == 2 * 2 and page.locator("polyline").count() == 4 * 3
        assert "&lt;雪.jpg: " in page.inner_text("body")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 3 * 3 and min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_models_alternate_under_one_config_and_a_yaml_has_speed_only(scenes, tmp_path, timing_calls):
    upstream, own = benchmark("yolov8n.yaml,ms-yolov8n.yaml", scenes, tmp_path / "out", imgsz=64, **QUICK)["models"]
    assert [runner.entry.name[0] for runner, image_count in timing_calls if image_count == 2] == list("ymmyym")
    (config,) = {runner.config for runner, _ in timing_calls}
    assert config.fast and all(isinstance(runner.runner, Detector) for runner, _ in timing_calls)
    assert upstream["AP50"] is own["AP50"] is None and upstream["fps"] > 0
    assert upstream["parameters"] == 3_011_433  # with the dataset's three classes


def test_without_fast_an_untiled_row_is_the_predictor_of_ultralytics(comparison, scene_detector, tmp_path, monkeypatch):
    output_directory, _, rows, _ = comparison
    batch_sizes, inference = [], BasePredictor.inference
    monkeypatch.setattr(BasePredictor, "inference", lambda self, im: batch_sizes.append(len(im)) or inference(self, im))
    arguments = QUICK | {"fast": False, "tile": "none", "rounds": 1, "batch": 2}
    (row,) = benchmark([scene_detector], output_directory.with_name("set"), tmp_path / "out", **arguments)["models"]
    assert batch_sizes == [1] * (1 + 3 + 2 * 3) + [2, 2]  # loading, accuracy, then a warm-up and a round of each size
    assert row["config"] == rows["good"]["config"] | {"fast": False}
    assert row["AP"] == pytest.approx(rows["good"]["AP"], abs=0.05) and row["AP50"] > 0
    assert [row[key] for key in ("input", "parameters")] == [rows["good"][key] for key in ("input", "parameters")]
    assert min(row["speed"]["ms"].values()) > 0


def test_a_model_of_another_task_has_its_cost_counted_on_the_default_device(tmp_path):
    arguments = QUICK | {"device": None, "rounds": 1, "imgsz": 64}
    with pytest.raises(RowsFailed, match="1 of 2 rows failed") as failure:
        benchmark("yolo26n-sem.yaml,yolo26n-cls.yaml", out=tmp_path / "out", **arguments)
    semantic, classifier = failure.value.report["models"]
    assert semantic["input"] == [{"width": 64, "height": 64, "per_image": 1}] and semantic["gflops"] > 0
    assert "is a model of task=classify" in classifier["error"]


def test_the_batched_timing_of_the_detector_uses_one_forward_pass(scene_detector, tmp_path, monkeypatch):
    batch_sizes, call = [], Runtime.__call__

    def record_batch_size(self, batch, *args, **kwargs):
        batch_sizes.append(len(batch))
        return call(self, batch, *args, **kwargs)

    monkeypatch.setattr(Runtime, "__call__", record_batch_size)
    arguments = QUICK | {"tile": "none", "rounds": 1, "batch": 4}  # more 640 px images than the default batch holds
    benchmark([scene_detector], out=tmp_path / "out", imgsz=640, **arguments)
    assert batch_sizes == [1] * 6 + [4, 4]


def test_the_nms_thresholds_are_pinned_and_an_upstream_model_gets_our_tiler(comparison):
    _, report, rows, _ = comparison
    assert [rows[name]["compute"]["iou"] for name in ("good", "good tile=128")] == [0.7, 0.6]
    assert report["settings"]["max_det"] == 1000


def test_without_out_each_benchmark_gets_a_numbered_directory(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("boxes").mkdir()
    stem = next((scenes.parent / "images" / "val").iterdir()).stem
    Path("boxes", f"{stem}.txt").write_text("0 0.5 0.5 0.1 0.1 0.9")
    reports = [benchmark(results="boxes", data=scenes, names=name) for name in ("first", "second")]
    with pytest.raises(InputError, match="device=9"):
        benchmark(results="boxes", data=scenes, device="9")
    directories = [Path("runs", "benchmark"), Path("runs", "benchmark-2")]
    assert sorted(Path("runs").iterdir()) == directories == [Path(report["out"]) for report in reports]
    assert [json.loads((directory / "results.json").read_bytes()) for directory in directories] == reports


@pytest.mark.parametrize("fast", [False, True])
def test_the_callers_thread_count_is_restored(fast, scene_detector, tmp_path, monkeypatch):
    thread_count, counts, forward = torch.get_num_threads(), set(), torch.nn.Conv2d.forward
    time_images = BenchmarkRunner.time_images

    def record_thread_counts(self, images, batch_size):
        with monkeypatch.context() as scope:
            scope.setattr(
                torch.nn.Conv2d, "forward", lambda *call: counts.add(torch.get_num_threads()) or forward(*call)
            )
            return time_images(self, images, batch_size)

    monkeypatch.setattr(BenchmarkRunner, "time_images", record_thread_counts)
    arguments = QUICK | {"threads": thread_count + 1, "fast": fast, "rounds": 1, "tile": "none"}
    benchmark([scene_detector], out=tmp_path / "out", imgsz=64, **arguments)
    assert counts == {thread_count + 1} and torch.get_num_threads() == thread_count


@pytest.mark.parametrize("format", ["pt2", "torchscript"])
def test_an_export_that_torch_runs_scores_as_its_checkpoint(format, scene_detector, scenes, tmp_path):
    checkpoint = shutil.copy(scene_detector, tmp_path)
    export = YOLO(checkpoint).export(format=format, imgsz=160)
    arguments = QUICK | {"imgsz": 160, "rounds": 1, "batch": 2, "tile": "none"}
    original, exported = benchmark([checkpoint, export], scenes, tmp_path / "out", **arguments)["models"]
    assert exported["AP"] == pytest.approx(original["AP"], abs=0.5) and original["AP50"] > 50
    assert (exported["compute"]["format"], exported["compute"]["precision"], exported["notes"]) == (format, "fp32", [])
    assert exported["input"] == original["input"] and exported["batched"]["fps"] > 0
    if format == "pt2":
        assert exported["gflops"] == pytest.approx(original["gflops"], rel=0.001)
        assert 0.97 * original["parameters"] < exported["parameters"] < original["parameters"]


def test_a_model_trained_on_tiles_scores_as_in_score_and_predict(scene_detector, tmp_path, capsys):
    data = write_scenes(tmp_path / "set", {"val": 2}, (480, 352), seed=3)
    model, predictions = YOLO(scene_detector), tmp_path / "predictions"
    predictions.mkdir()
    for result in model.predict(data.parent / "images/val", conf=0.001, quantize=32, device="cpu", threads=1):
        rows = np.column_stack([result.boxes.cls, result.boxes.xywhn, result.boxes.conf])
        np.savetxt(predictions / f"{Path(result.path).stem}.txt", rows, "%d %.7f %.7f %.7f %.7f %.7f")
    tiled, untiled = benchmark([scene_detector, "yolov8n.yaml"], data, tmp_path / "out", **QUICK)["models"]
    assert (tiled["tile"], untiled["tile"]) == ("auto", None) and tiled["AP50"] > 85
    for expected in (score(data, model=scene_detector), score(data, results=predictions)):
        assert (tiled["AP50"], tiled["AP"]) == pytest.approx((expected["AP50"], expected["AP"]), abs=0.01)

    config = replace(model.predictor.config, conf=0.25, max_det=1000)
    assert tiled["config"] == config.describe_results() | {"fast": True, "threads": 1}
    assert f"scene-detector.pt: {config.describe()}\n" in capsys.readouterr().out


def test_the_scale_of_a_dataset_of_tiles_is_not_applied_twice(scene_detector, scenes, tmp_path):
    data = shutil.copytree(scenes.parent, tmp_path / "set") / "data.yaml"
    document = yaml.safe_load(data.read_text()) | {DATASET_KEY: TilingMetadata(160, 2.0).to_dict()}
    data.write_text(yaml.safe_dump(document))
    (row,) = benchmark([scene_detector], data, tmp_path / "out", **QUICK)["models"]
    assert row["config"]["scale"] == read_tiling_metadata(YOLO(scene_detector).model).scale / 2


def test_results_without_a_version_are_replaced_and_a_newer_version_is_refused(scene_detector, tmp_path):
    for name, document in (("old", {"models": []}), ("new", {"version": 3, "models": []})):
        with stage_output(tmp_path / name) as directory:
            write_json(directory / "results.json", document)
    assert benchmark([scene_detector], out=tmp_path / "old", imgsz=160, **QUICK)["version"] == 2
    with pytest.raises(InputError, match="format version 3, and this yolo_ext supports up to 2"):
        benchmark([scene_detector], out=tmp_path / "new", **QUICK)
    assert json.loads((tmp_path / "new/results.json").read_bytes())["version"] == 3


def test_a_model_that_fails_while_it_is_timed_fails_the_command(scene_detector, scenes, tmp_path, monkeypatch):
    def raise_memory_error(self, images, batch_size):
        raise MemoryError("allocation failed")

    monkeypatch.setattr(BenchmarkRunner, "time_images", raise_memory_error)
    assert main(["benchmark", f"model={scene_detector}", f"data={scenes}", f"out={tmp_path}", "memory=False"]) == 1
    (row,) = json.loads((tmp_path / "results.json").read_bytes())["models"]
    assert row["error"] == "MemoryError: allocation failed" and row["AP50"] is not None


def test_peak_memory_is_measured_without_the_callers_own(scene_detector, tmp_path):
    allocation = b"x" * 1200 * 2**20
    (row,) = benchmark([scene_detector], out=tmp_path / "out", imgsz=64, **QUICK | {"memory": True})["models"]
    assert 50 < row["memory"]["libraries_mb"] < row["peak_memory_mb"] < len(allocation) / 2**20


@pytest.mark.parametrize(("format", "library"), [("onnx", "onnxruntime"), ("openvino", "openvino")])
def test_an_export_gets_the_same_input_threads_and_precision(
    format, library, scene_detector, scenes, tmp_path, timing_calls
):
    pytest.importorskip(library)
    checkpoint = shutil.copy(scene_detector, tmp_path)
    export = YOLO(checkpoint).export(format=format, imgsz=160, **{"simplify": False} if format == "onnx" else {})
    arguments = QUICK | {"imgsz": 160, "tile": "none"}
    original, exported = benchmark([checkpoint, export], scenes, tmp_path / "out", **arguments)["models"]
    assert original["input"] == exported["input"] and original["AP50"] > 50
    assert exported["AP"] == pytest.approx(original["AP"], abs=0.5)
    assert exported["compute"]["precision"] == "fp32"
    assert exported["gflops"] == pytest.approx(original["gflops"], rel=0.001)
    assert 0.97 * original["parameters"] < exported["parameters"] < original["parameters"]
    model = next(each for each, _ in timing_calls if each.entry.is_export).runner.runtime.backend
    if format == "onnx":
        assert model.session.get_session_options().intra_op_num_threads == 1
    else:
        assert model.ov_compiled_model.get_property("INFERENCE_NUM_THREADS") == 1


@pytest.mark.cuda
def test_on_cuda_the_device_is_named_and_its_memory_measured(scene_detector, scenes, tmp_path):
    arguments = QUICK | {"device": "0", "memory": True, "batch": 2, "tile": "none,auto", "quantize": 16, "imgsz": 160}
    report = benchmark([scene_detector], scenes, tmp_path / "out", **arguments)
    assert report["hardware"]["device"] != "cpu"
    for row in report["models"]:
        assert row["compute"]["precision"] == "fp16" and row["memory"]["cuda_peak_mb"] > 0 and row["AP50"] > 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "Nothing to compare"),
        ({"model": "a.pt,a.pt"}, "Two rows are called a.pt"),
        ({"names": "one,two"}, "2 names for 1"),
        ({"tile": "huge"}, "not a tile size"),
        ({"overlap": 0.2}, "only with tile="),
        ({"rounds": 0}, "1 or more"),
        ({"quantize": "8"}, "32, 16 or auto"),
        ({"results": "other", "data": None}, "needs data="),
    ],
)
def test_an_invalid_argument_is_refused_before_anything_is_written(arguments, message, scenes, tmp_path):
    with pytest.raises(InputError, match=message):
        benchmark(**{"model": "a.pt", "data": scenes, "out": tmp_path / "out", "imgsz": 64} | arguments)
    assert not (tmp_path / "out").exists()


def test_another_commands_output_is_not_replaced(scenes, tmp_path):
    other = write_scenes(tmp_path / "other", {"val": 1}, (64, 64))
    with pytest.raises(InputError, match="another command"):
        benchmark("a.pt", scenes, other.parent)


def test_help_does_not_import_torch():
    code = "import sys; from yolo_ext.cli.main import main; main(['benchmark', '-h']); main(['ablate', '-h'])"
    process = subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"], capture_output=True)
    assert process.returncode == 0 and b"rounds=5" in process.stdout and b"seeds=1" in process.stdout
