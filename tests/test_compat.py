"""The record of Ultralytics' internals, and the behaviour under a release that was not tested."""

import ast
import configparser
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import ultralytics
from support import QUICK, ROOT, run
from ultralytics import YOLO
from ultralytics.engine.predictor import BasePredictor
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import DEFAULT_CFG_DICT

from yolo_ext import compat
from yolo_ext.errors import InputError

API = json.loads(compat.API_FILE.read_text())
PIP_COMMAND = f"pip install ultralytics=={compat.TESTED_VERSION}"
PACKAGE = ROOT / "yolo_ext"
IMAGE = np.zeros((64, 64, 3), np.uint8)


def list_overrides():
    """Yield (module of ours, `module:Class.method` of Ultralytics) for each method that a class of ours overrides."""
    for path in sorted(path for name in ("tasks", "training", "inference") for path in (PACKAGE / name).rglob("*.py")):
        module = importlib.import_module(
            ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        )
        for cls in (each for each in vars(module).values() if inspect.isclass(each)):
            if cls.__module__ != module.__name__:
                continue
            own = {name for base in cls.__mro__ if base.__module__.startswith("yolo_ext") for name in vars(base)}
            for name in sorted(own):
                bases = [
                    base for base in cls.__mro__ if base.__module__.startswith("ultralytics") and name in vars(base)
                ]
                if bases and inspect.isfunction(getattr(bases[0], name)) and name != "__annotate_func__":
                    yield module.__name__, f"{bases[0].__module__.partition('.')[2]}:{bases[0].__name__}.{name}"


def list_wrapped_functions():
    for name in sorted(sys.modules["yolo_ext.plugin.hook"].PATCHES):
        module = importlib.import_module(name)
        owners = {"": module} | {f"{k}.": v for k, v in vars(module).items() if inspect.isclass(v)}
        for prefix, owner in owners.items():
            for key, value in vars(owner).items():
                is_wrapper = inspect.isfunction(value) and value.__code__.co_filename.endswith("patching.py")
                if is_wrapper and value.__module__ == name:
                    yield f"{name.partition('.')[2]}:{prefix}{key}"


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setattr(ultralytics, "__version__", "8.5.3")
    compat.find_change.cache_clear()
    yield
    compat.find_change.cache_clear()


def test_the_requirement_is_the_installed_and_tested_release():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert f"ultralytics=={compat.TESTED_VERSION}" in setup["options"]["install_requires"].split()
    assert compat.is_tested_release()


def test_the_record_matches_the_installed_release():
    actual = {feature: {name: compat.describe_signature(name) for name in names} for feature, names in API.items()}
    assert actual == API
    assert [compat.find_change(feature) for feature in API] == [None] * len(API)


def test_the_record_lists_every_override_and_every_wrapped_function():
    used = {name for _, name in list_overrides()} | set(list_wrapped_functions())
    assert len(used) > 60 and used - {name for names in API.values() for name in names} == set()


def list_private_names(source):
    """Return the private attributes that `source` reads or imports, and those that it defines or assigns."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store(), value=ast.Name(id="self")):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.alias(name=name):
                used.add(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr" | "wrap"), args=[_, ast.Constant(name), *_]
            ):
                used.add(name)
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
    return ({name for name in names if re.fullmatch(r"_[A-Za-z]\w*", name)} for names in (used, defined))


def test_private_names_of_ultralytics_are_used_in_compat_only():
    upstream_source = "".join(path.read_text("utf-8") for path in Path(ultralytics.__file__).parent.rglob("*.py"))
    upstream_names = set(re.findall(r"\b_[A-Za-z]\w*", upstream_source))
    upstream_names -= {"_asdict", "_fields", "_replace", *dir(torch.nn.Module()), *dir(torch.cpu)}  # of other libraries
    names_by_file = {}
    for path in PACKAGE.rglob("*.py"):
        used, defined = list_private_names(path.read_text("utf-8"))
        if names := (used - defined) & upstream_names:
            names_by_file[path.name] = names
    assert names_by_file == {"compat.py": {"_embed", "_get_warmup_iterations", "_remap_cls_by_names"}}
    private_overrides = {name.rpartition(".")[2] for _, name in list_overrides() if re.search(r"\._[a-z]", name)}
    assert (
        private_overrides
        == {"_load_source", "_process_batch"}
        <= {*dir(compat.ImageReadingHook), *dir(compat.MatchingHook)}
    )


def test_a_later_release_with_the_same_internals_trains_to_the_same_weights(scenes, request):
    def train():
        model = YOLO("ms-p2-yolov8n.yaml")
        model.train(data=scenes, tile=64, **QUICK | {"fraction": [2, 2]})
        return model.model.state_dict()

    expected = train()
    request.getfixturevalue("later_release")
    assert all(value.equal(expected[name]) for name, value in train().items())


def test_a_changed_signature_stops_only_the_features_that_need_it(later_release, scene_detector, scenes, monkeypatch):
    monkeypatch.setattr(DetectionValidator, "_process_batch", lambda self, index, batch: None)
    model = YOLO(scene_detector)
    for mode in (model.train, model.val):
        with pytest.raises(
            InputError, match=rf"(?s)8\.5\.3.*_process_batch takes \(self, index, batch\).*{PIP_COMMAND}"
        ):
            mode(data=scenes, tile=64)
    assert model.trainer is None and len(model.predict(IMAGE)) == 1


def test_a_missing_function_stops_our_prediction_but_not_upstreams(later_release, scene_detector, monkeypatch):
    monkeypatch.delattr(BasePredictor, "pre_transform")
    with pytest.raises(InputError, match=f"(?s)pre_transform is missing.*{PIP_COMMAND}"):
        YOLO(scene_detector).predict(IMAGE)
    monkeypatch.undo()
    assert len(YOLO("yolov8n.yaml").predict(IMAGE, imgsz=64)) == 1


def test_a_change_inside_validation_stops_training_at_its_first_step(later_release, scenes, monkeypatch):
    monkeypatch.setattr(DetectionValidator, "update_metrics", lambda self, preds, batch: batch["new_key"])
    model, steps = YOLO("ms-p2-yolov8n.yaml"), []
    model.add_callback("on_train_batch_end", steps.append)
    with pytest.raises(InputError, match=f"(?s)new_key.*{PIP_COMMAND}"):
        model.train(data=scenes, tile=64, **QUICK)
    assert steps == []


def test_an_argument_that_ultralytics_adopts_is_left_to_it(later_release, scene_detector, monkeypatch):
    monkeypatch.setitem(DEFAULT_CFG_DICT, "threads", None)
    monkeypatch.setattr(ultralytics.utils.DEFAULT_CFG, "threads", None, raising=False)
    model = YOLO("yolov8n.yaml")
    model.predict(IMAGE, imgsz=64, threads=3)
    assert type(model.predictor).__name__ == "DetectionPredictor" and model.predictor.args.threads == 3
    with pytest.raises(InputError, match="defines threads= itself"):
        YOLO(scene_detector).predict(IMAGE)


def test_layers_and_checkpoints_load_when_a_patch_has_lost_its_target(scene_detector, tmp_path):
    script = f"""
import sys
from yolo_ext.plugin import hook
sys.meta_path.remove(hook._Finder)
import torch
import ultralytics
from ultralytics import YOLO
from ultralytics.utils import dist, torch_utils
ultralytics.__version__ = "9.0.0"
del dist.generate_ddp_file, torch_utils.strip_optimizer
hook.activate()
print(type(YOLO("yolov5n-ice.yaml").model.model[9]).__name__, YOLO({str(scene_detector)!r}).names[0])
YOLO("yolov5n-ice.yaml").train(data="missing.yaml")
"""
    output = run("python", "-c", script, cwd=tmp_path, check=False).stdout
    assert "ASPP car" in output and "is missing" in output and output.rstrip().endswith(PIP_COMMAND)
