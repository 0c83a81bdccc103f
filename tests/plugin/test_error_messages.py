"""A plain usage error at the `yolo` command gets a message and no traceback."""

import errno
import shutil
import sys

import pytest
import ultralytics.cfg
from ultralytics.engine.trainer import BaseTrainer


@pytest.fixture
def command(scenes, scene_detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scene_detector, "best.pt")
    (tmp_path / "torn.pt").write_bytes(b"torn")
    (tmp_path / "birds.yaml").write_text(
        f"path: {scenes.parent}\ntrain: images/train\nval: images/val\nnames: [{', '.join('abcdefgh')}]"
    )
    return lambda words: ultralytics.cfg.entrypoint(f"yolo {words.format(scenes=scenes)}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train model=ms-yolov8n.yaml data=nowhere.yaml", "'nowhere.yaml' does not exist"),
        ("train model=yolov5s-ise.yaml data={scenes}", "Did you mean yolov5s-ice.yaml"),
        ("train model=yolov8n.yaml data={scenes} tiel=auto", "'tiel' is not a valid.*tile"),
        ("train model=best.pt data={scenes} batch=big", "batch=big"),
        ("predict model=best.pt source=nowhere", "nowhere does not exist"),
        ("predict model=best.pt threads", "threads needs a value"),
        ("val model=runs/best.pt", "No such file.*runs/best.pt"),
        ("val model=torn.pt", "torn.pt is not a loadable checkpoint"),
        ("val model=best.pt data=birds.yaml", "but birds.yaml labels a, b, c"),
    ],
)
def test_a_usage_error_is_a_message(words, message, command):
    with pytest.raises(SystemExit, match=message):
        command(words)


@pytest.mark.parametrize(
    ("error", "seen"), [(OSError(errno.ENOSPC, "No space left"), SystemExit), (KeyError("No space"), KeyError)]
)
def test_a_full_disk_is_a_message_but_a_fault_keeps_its_traceback(error, seen, command, monkeypatch):
    def fail(_):
        raise error

    monkeypatch.setattr(BaseTrainer, "_do_train", fail)
    with pytest.raises(seen, match="No space"):
        command("train model=best.pt data={scenes}")


def test_an_upstream_command_fails_as_it_does_without_the_plugin(command):
    with pytest.raises(SyntaxError, match="epoch"):
        command("train model=yolov8n.yaml epoch=1")


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SystemExit, match="pip install onnx"):
        command("export model=best.pt format=onnx")
