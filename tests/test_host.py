"""A library call leaves its host as it found it, and nothing that this package runs reports usage."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import QUICK, ROOT, run
from ultralytics import YOLO
from ultralytics.utils import events

from yolo_ext import host, resources, telemetry
from yolo_ext.inference.runtime import Runtime

IMAGE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
EXPORT = ROOT / "tests/fixtures/version-1/tiled.onnx"


@pytest.fixture
def allocator_calls(monkeypatch):
    calls = []
    libc = SimpleNamespace(mallopt=lambda *setting: calls.append(setting), malloc_trim=lambda _: None)
    monkeypatch.setattr(resources, "_load_glibc", lambda: libc)
    return calls


@pytest.fixture
def sent_events(monkeypatch):
    """The events that Ultralytics queues. Its rate limit keeps them from being posted."""
    for name, value in {"enabled": True, "rate_limit": float("inf"), "events": []}.items():
        monkeypatch.setattr(events.events, name, value)
    for name in telemetry.ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    return events.events.events


def test_library_calls_restore_threads_and_environment_and_send_nothing(
    scene_detector, scenes, allocator_calls, sent_events, monkeypatch
):
    model, thread_counts, call = YOLO(scene_detector), set(), Runtime.__call__
    monkeypatch.setattr(
        Runtime, "__call__", lambda *a, **k: thread_counts.add(torch.get_num_threads()) or call(*a, **k)
    )
    environment = dict(os.environ)
    with resources.use_threads(5):
        for _ in model.predict([IMAGE, IMAGE], tile="auto", threads=3, stream=True, device="cpu"):
            assert torch.get_num_threads() == 5
        model.val(data=scenes, threads=3, plots=False, device="cpu")
        assert (thread_counts, torch.get_num_threads(), dict(os.environ)) == ({3}, 5, environment)
        model.train(data=scenes, imgsz=64, **QUICK)
        assert torch.get_num_threads() == 5 and os.environ.keys().isdisjoint(telemetry.ENVIRONMENT)
    assert allocator_calls == sent_events == []
    YOLO("yolov8n.yaml").predict(IMAGE, imgsz=64)
    assert [event["name"] for event in sent_events] == ["predict"]


def test_a_command_tunes_its_allocator(scene_detector, allocator_calls, monkeypatch):
    monkeypatch.setattr(host, "_is_command", True)
    YOLO(scene_detector).predict(IMAGE, device="cpu")
    assert allocator_calls


def test_nested_blocks_restore_the_users_value(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    with telemetry.suspend_telemetry():
        with telemetry.suspend_telemetry():
            pass
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "0"


def test_a_runtime_is_first_imported_with_its_telemetry_off(tmp_path):
    script = f"""
import os, sys
import numpy as np
names = {list(telemetry.ENVIRONMENT)}
for name in names:
    os.environ.pop(name, None)

def check_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print("IMPORT", all(map(os.environ.get, names)), flush=True)
        os._exit(0)

sys.addaudithook(check_import)
from ultralytics import YOLO
YOLO({str(EXPORT)!r}).predict(np.zeros((64, 64, 3), np.uint8))
"""
    assert "IMPORT True" in run("python", "-c", script, cwd=tmp_path).stdout
