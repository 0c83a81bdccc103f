import json
import shutil
import statistics
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
import yaml
from browser import open_page
from torch import nn
from ultralytics import YOLO
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.nn import tasks

import yolo_ext
from yolo_ext import layers
from yolo_ext.bench.ablate import ablate
from yolo_ext.bench.benchmark import RowsFailed
from yolo_ext.bench.evaluators import load_scorable_model
from yolo_ext.bench.settings import BenchmarkSettings
from yolo_ext.bench.study import execution
from yolo_ext.bench.study.definition import read_study
from yolo_ext.bench.study.recipe import resolve_recipe
from yolo_ext.bench.study.runs import TrainingRun, compute_model_digests
from yolo_ext.errors import InputError
from yolo_ext.io.output import write_json
from yolo_ext.registry import find_task

TINY = {
    "nc": 3,
    "backbone": [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [16, 3, 2]]],
    "head": [[[1, 2], 1, "Detect", ["nc"]]],
}
RECIPE = {"epochs": 2, "imgsz": 32, "batch": 6, "plots": False, "workers": 0, "amp": False, "device": "cpu"}


class Killed(BaseException):
    pass


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "BenchmarkSettings", partial(BenchmarkSettings, rounds=1, batch=1))
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    rows = [{"name": "A <b>/..", "model": "tiny.yaml", "paper": {"AP50": 57.51}}, {"name": "B", "model": "tiny.yaml"}]
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"paper": "Someone, 2020", "recipe": RECIPE, "rows": rows}))
    return tmp_path / "mine.yaml"


@pytest.fixture
def epochs(monkeypatch):
    """The row, seed and number of each epoch trained. `kill_after` is the epoch count at which `Killed` is raised."""

    class Log(list):
        kill_after = None

    log, save = Log(), BaseTrainer.save_model

    def record_epoch(trainer):
        saved = save(trainer)
        log.append((trainer.save_dir.parent.name[4], trainer.args.seed, trainer.epoch))
        if len(log) == log.kill_after:
            raise Killed
        return saved

    monkeypatch.setattr(BaseTrainer, "save_model", record_epoch)
    return log


def test_a_killed_study_resumes_without_repeating_an_epoch(study, scenes, tmp_path, epochs):
    out, arguments = tmp_path / "out", {"seeds": 2, "lr0": "2e-3", "optimizer": "AdamW"}
    for epochs.kill_after in (3, 6):  # in the middle of a run, then after another's last epoch
        with pytest.raises(Killed):
            ablate(study, scenes, out, **arguments)
    report = ablate(study, scenes, out, **arguments)
    assert epochs == [(row, seed, epoch) for seed in (0, 1) for row in "AB" for epoch in (0, 1)]
    stored = [yaml.safe_load(path.read_text()) for path in out.glob("runs/*/*/args.yaml")]
    assert [(each["lr0"], each["fast"]) for each in stored] == [(0.002, True)] * 4

    first, second = report["models"]
    rates = [run["fps"] for run in first["runs"]]
    assert (first["fps"], first["std"]["fps"]) == pytest.approx((statistics.mean(rates), statistics.stdev(rates)))
    assert first["seeds"] == [0, 1] and first["AP50"] is not None and second["paper"] == {}
    assert json.loads((out / "results.json").read_bytes()) == report
    with open_page(out / "report.html") as page:
        header, row, control = (line.split("\t") for line in page.locator("table tr").all_inner_texts())
        assert (header[-1], row[0], row[-1], control[-1]) == ("Paper's mAP50", "A <b>/..", "57.51", "-")
        assert "±" in row[header.index("COCO mAP50")] and "quoted from Someone, 2020" in page.inner_text("body")

    with pytest.raises(InputError, match=r"other settings \(lr0=0.002\)"):
        ablate(study, scenes, out, **arguments | {"lr0": 0.01})
    edited = shutil.copytree(scenes.parent, tmp_path / "edited")
    next((edited / "labels" / "train").iterdir()).write_text("")
    with pytest.raises(InputError, match="the data"):
        ablate(study, edited, out, **arguments)
    assert len(epochs) == 8


@pytest.mark.parametrize("registered", [True, False])
def test_a_run_is_not_reused_after_the_code_of_a_layer_changed(registered, study, scenes, tmp_path, monkeypatch):
    trained = []

    def train(self, **arguments):
        trained.append(arguments["seed"])
        (weights := Path(arguments["save_dir"]) / "weights").mkdir()
        (weights / "best.pt").touch()

    def define_layer(gain):
        class Gain(nn.Module):
            def forward(self, x):
                return x * gain

        if registered:
            monkeypatch.setitem(layers.registered, "Gain", None)  # removes the name after the test
            yolo_ext.register(Gain)
        else:
            monkeypatch.setattr(tasks, "Gain", Gain, raising=False)

    monkeypatch.setattr("ultralytics.YOLO.train", train)
    empty_report = SimpleNamespace(models=[], to_dict=dict)
    monkeypatch.setattr(execution, "run_ablation", lambda plan, *args: execution.train_runs(plan.runs) or empty_report)
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY | {"backbone": [*TINY["backbone"], [-1, 1, "Gain", []]]}))
    for seeds in (1, 2):
        define_layer(2)
        ablate(study, scenes, tmp_path / "out", seeds=seeds, rows="B")
    assert trained == [0, 1]

    define_layer(3)
    with pytest.raises(InputError, match=r"the code of Gain differs.*delete .*row-B"):
        ablate(study, scenes, tmp_path / "out", rows="B")
    shutil.rmtree(tmp_path / "out" / "runs" / "row-B")
    ablate(study, scenes, tmp_path / "out", rows="B")
    assert trained == [0, 1, 0]


@pytest.mark.parametrize(
    ("model", "digest"),
    [
        ("yolov8n.yaml", "2f359dcdb308b6464742edb8aa03fb06121c843a7d8334e8a2ba39de6abf9537"),
        ("ms-p2-yolov8n.yaml", "bd7371bd67405cfc2bac1c3c12ae2b176498e4fa597fdfd3435b1052b5783c65"),
        ("yolov5n-ice.yaml", "880feefafaf288da3f043eacbebbca52c4b5cf505e33662b3eb0cc980f2ef4af"),
    ],
)
def test_a_version_1_run_of_built_in_layers_is_reused(model, digest, scenes, tmp_path):
    """The digests are those that version 1 of run.json stored."""
    run = TrainingRun(tmp_path, model, scenes, {"epochs": 2}, compute_model_digests(model, YOLO(model)))
    run.best_checkpoint.parent.mkdir()
    run.best_checkpoint.touch()
    (tmp_path / "run.json").write_text(json.dumps({"trained": {"epochs": 2, "the model": digest}, "finished": True}))
    run.check_unchanged()
    assert run.is_finished


def test_a_version_1_study_opens_and_a_newer_version_is_refused(study, scene_detector, tmp_path, epochs):
    """`state` is the run.json that version 1 wrote for this model, recipe and dataset."""
    state = {"finished": True, "trained": {"fast": True, "epochs": 2, "imgsz": 32, "batch": 6, "amp": False, "seed": 0}}
    state["trained"]["the model"] = "f2b920a61d875c05dfea113b9b08f352adc4e66e77f86998d7590e5809b6344d"
    state["trained"]["the data"] = "49e2e800d1e260d9a852026eca8926637ab5a7ea7d1ed7dcbcf33789678ec102"
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY, sort_keys=False))
    data, out = shutil.copytree(scene_detector.with_name("version-1") / "prepared", tmp_path / "set"), tmp_path / "out"
    write_json(state_path := out / "runs/row-B/seed-0/run.json", state)
    write_json(out / "results.json", {"models": []})
    (out / ".yolo-ext-study").touch()
    state_path.with_name("weights").mkdir()
    shutil.copy(scene_detector, state_path.with_name("weights") / "best.pt")
    report = ablate(study, data, out, rows="B")
    assert not epochs and report["version"] == 2 and report["models"][0]["AP50"] > 0

    for path in (state_path, out / "results.json"):
        write_json(path, {"version": 3})
        with pytest.raises(InputError, match=f"{path.name} has format version 3"):
            ablate(study, data, out, rows="B")


def test_a_checkpoint_truncated_by_a_kill_is_replaced_by_the_other(study, scenes, tmp_path, epochs):
    run = TrainingRun(tmp_path / "row-A" / "seed-0", str(tmp_path / "tiny.yaml"), scenes, RECIPE | {"fast": True}, {})
    epochs.kill_after = 1
    with pytest.raises(Killed):
        run.train_model()
    last = run.best_checkpoint.with_name("last.pt")
    last.write_bytes(last.read_bytes()[:5000])
    assert not run.is_finished
    run.train_model()
    assert run.is_finished and [epoch for *_, epoch in epochs] == [0, 1]


def test_a_failed_run_leaves_the_others_in_the_table(study, scenes, scene_detector, tmp_path, monkeypatch):
    def train(run):
        if "row-B" not in run.directory.parts:
            raise MemoryError("allocation failed")
        run.best_checkpoint.parent.mkdir(parents=True)
        shutil.copy(scene_detector, run.best_checkpoint)

    monkeypatch.setattr(TrainingRun, "train_model", train)
    with pytest.raises(RowsFailed) as failure:
        ablate(study, scenes, tmp_path / "out")
    failed, kept = failure.value.report["models"]
    assert failed["error"] == "seed 0: MemoryError: allocation failed" and failed["AP50"] is None and kept["AP50"] > 0
    assert "allocation failed" in (tmp_path / "out" / "table.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "epoch"),
        ({"name": "x"}, "sets it for each run"),
        ({"single_cls": True}, "rename= or drop="),
        ({"seeds": "1,1"}, "different seeds"),
        ({"rows": "C"}, "rows are A"),
        ({"overlap": 0.2}, "applies to tiles only"),
        ({"size": "n"}, "no scale"),
        ({"study": "fire"}, "ice, ms-p2"),
    ],
)
def test_an_invalid_argument_is_refused_before_any_training(arguments, message, study, scenes, tmp_path):
    with pytest.raises(InputError, match=message):
        ablate(**{"study": study, "data": scenes, "out": tmp_path / "out"} | arguments)
    assert not (tmp_path / "out").exists()


def test_an_unrelated_or_locked_directory_is_refused(study, scenes, tmp_path):
    with pytest.raises(InputError, match="holds no study"):
        ablate(study, scenes, tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / ".yolo-ext-study").touch()
    with filelock.FileLock(tmp_path / "out" / ".yolo-ext-study.lock"), pytest.raises(InputError, match="Another"):
        ablate(study, scenes, tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: []", "must be a list"),
        ("row: []", "`row` is not one of"),
        ("rows: [{name: a}]", "needs a `model`"),
        ("rows: [{name: no, model: a.yaml}]", "in quotes"),
        ("rows: [{model: a.yaml, paper: {AP50: high}}]", "plain numbers"),
        ("rows: [{name: a b, model: a.yaml}, {name: A/B, model: b.yaml}]", "must differ"),
        ("rows: [", "not valid YAML"),
    ],
)
def test_an_invalid_study_is_refused(text, message, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.yaml")


@pytest.mark.parametrize(
    ("name", "kind", "count", "quoted"),
    [("ice", "boxes", 8, 8), ("ms-p2", "boxes", 4, 3), ("dcss", "masks", 4, 4), ("dsa", "attributes", 5, 2)],
)
def test_every_row_of_a_packaged_study_is_a_different_model_that_builds(name, kind, count, quoted):
    rows = (read_study(name) if name == "dsa" else read_study(name).with_size("n")).rows
    task = find_task(label_kind=kind)
    digests = [compute_model_digests(row.model, load_scorable_model(row.model, task)[0]) for row in rows]
    assert len({digest["the model"] for digest in digests}) == len(rows) == count
    assert all(list(digest) == ["the model"] for digest in digests), "a built-in layer counts as the user's code"
    assert sum(bool(row.paper) for row in rows) == quoted


def test_arguments_win_over_a_cfg_file_and_that_over_the_study(study, scenes, tmp_path):
    (tmp_path / "args.yaml").write_text("epochs: 5\nbatch: 4\nmodel: other.pt\ntile: 320\n")
    overrides = {"cfg": tmp_path / "args.yaml", "batch": 2, "device": "0,1"}
    recipe = resolve_recipe({"epochs": 9, "batch": 8, "mosaic": 0.5}, overrides)
    assert [recipe.get(key) for key in ("epochs", "batch", "mosaic", "model")] == [5, 2, 0.5, None]
    settings = execution.plan_study(read_study(study), recipe, [0], scenes, tmp_path / "out", memory=False).settings
    assert (settings.fast, settings.device) == (True, "0")


def test_a_tiled_recipe_always_selects_our_tiler():
    assert resolve_recipe({"tile": 640, "fast": None})["fast"] is True
    assert resolve_recipe({"tile": 640, "fast": False})["fast"] is False


@pytest.mark.parametrize(("tile", "expected"), [(640, 0.3), (False, None)])
def test_upstreams_tile_overlap_reaches_the_benchmark(tile, expected, study, scenes, tmp_path):
    recipe = resolve_recipe({"tile": tile, "tile_overlap": 0.3})
    plan = execution.plan_study(read_study(study), recipe, [0], scenes, tmp_path / "out", memory=False)
    assert plan.settings.overlap == expected


def test_a_row_trained_on_tiles_is_benchmarked_on_tiles(study, scenes, tmp_path):
    report = ablate(study, scenes, tmp_path / "out", rows="B", epochs=1, tile="auto", tile_scale=0.5, overlap=0.3)
    (run,) = report["models"][0]["runs"]
    assert (run["tile"], run["config"]["scale"], run["config"]["overlap"]) == ("auto", 0.5, 0.3)
