"""The fixtures are stored formats: every release must open them and get these outputs."""

import json
import pickle

import pytest
import torch
from support import ROOT, run
from ultralytics import ASSETS, YOLO
from ultralytics.nn.tasks import DetectionModel, torch_safe_load

from yolo_ext import serialization
from yolo_ext.errors import InputError

FIXTURES = ROOT / "tests/fixtures"
OUTPUTS = json.loads((FIXTURES / "outputs.json").read_text())
MEDICAL_OUTPUTS = json.loads((FIXTURES / "medical/outputs.json").read_text())


@pytest.mark.parametrize("name", OUTPUTS)
def test_stored_checkpoints_open_whole(name):
    stored = YOLO(FIXTURES / f"{name}.pt").model
    safely = torch_safe_load(FIXTURES / f"{name}.pt", safe_only=True)[0]["model"].float()
    rebuilt = DetectionModel(stored.yaml, verbose=False)  # as further training does
    rebuilt.load_state_dict(stored.state_dict())
    for model in (stored, safely, rebuilt):
        with torch.no_grad():
            logits = model.eval()(torch.linspace(0, 900, 3 * 64 * 288).sin().abs().view(1, 3, 64, 288))[1]["boxes"][0]
        assert [*logits[5, -18::3].tolist(), *logits[9, :300:50].tolist()] == pytest.approx(OUTPUTS[name], abs=2e-3)


@pytest.mark.parametrize("name", MEDICAL_OUTPUTS)
def test_stored_medical_checkpoints_open_whole(name):
    stored = YOLO(FIXTURES / f"medical/{name}.pt").model
    safely = torch_safe_load(FIXTURES / f"medical/{name}.pt", safe_only=True)[0]["model"].float()
    rebuilt = type(stored)(stored.yaml, verbose=False)
    rebuilt.load_state_dict(stored.state_dict())
    for model in (stored, safely, rebuilt):
        with torch.no_grad():
            output = model.eval()(torch.linspace(0, 900, 3 * 64 * 96).sin().abs().view(1, 3, 64, 96))[0].flatten()
        assert output[:: len(output) // 4 + 1].tolist() == pytest.approx(MEDICAL_OUTPUTS[name], abs=1e-3)


def test_safe_loading_in_a_new_process(tmp_path):
    source = f"source={ASSETS / 'bus.jpg'}"
    command = ("yolo", "predict", f"model={FIXTURES / 'yolov5-ice.pt'}", source, "save=False")
    assert "image 1/1" in run(*command, cwd=tmp_path, ULTRALYTICS_SAFE_LOAD="1").stdout


def test_without_the_plugin_a_checkpoint_stops_with_a_message_and_installs_nothing(tmp_path):
    script = """
import sys
for name in [name for name in sys.modules if name.startswith("yolo_ext")]:
    del sys.modules[name]
sys.modules["yolo_ext"] = None  # as if it were not installed
from ultralytics import ASSETS, YOLO
from ultralytics.nn import tasks
tasks.check_requirements = lambda *names: sys.exit(f"tried to install {names}")
for path in sys.argv[1:]:
    try:
        YOLO(path)
    except ModuleNotFoundError as error:
        print(error)
"""
    output = run(
        "python", "-c", script, *(FIXTURES / f"{name}.pt" for name in OUTPUTS), cwd=tmp_path, YOLO_EXT_DISABLE="1"
    ).stdout
    assert output.count("requires missing Ultralytics module 'ultralytics.yolo_ext'") == len(OUTPUTS)


def test_a_missing_user_layer_is_named_instead_of_installed():
    stream = b"cultralytics.yolo_ext\nrevive\n(Vno_such_layers\nVGate\ntR."
    with pytest.raises(InputError, match=r"no_such_layers.*yolo_ext.register\(Gate\)"):
        pickle.loads(stream)


def test_safe_loading_imports_nothing_that_a_file_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)

    class Planted:
        def __reduce__(self):
            return serialization.revive, ("planted", "Layer")

    torch.save({"model": Planted()}, tmp_path / "planted.pt")
    with pytest.raises(InputError, match="not loaded"):
        torch_safe_load(tmp_path / "planted.pt", safe_only=True)
