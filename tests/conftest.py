"""Keeps every test off the network and out of the user's Ultralytics settings."""

import os
import shutil
import tempfile
from pathlib import Path

import matplotlib
import pytest

HOME = Path(tempfile.mkdtemp(prefix="yolo-ext-tests-"))
(HOME / "Ultralytics").mkdir()
for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # or Ultralytics downloads them
    shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", HOME / "Ultralytics" / font)
os.environ.update(YOLO_CONFIG_DIR=str(HOME), YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")  # the test processes share the cores
os.environ.pop("YOLO_EXT_DISABLE", None)
REAL_DATA = os.environ.get("YOLO_EXT_DATA") and Path(os.environ["YOLO_EXT_DATA"]).resolve()


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _runs_in_a_temporary_folder(tmp_path, monkeypatch):
    import sys

    if "ultralytics" in sys.modules:
        monkeypatch.setattr("ultralytics.cfg.TESTS_RUNNING", False)  # or runs land in site-packages
        monkeypatch.setitem(sys.modules["ultralytics"].SETTINGS, "runs_dir", str(tmp_path / "runs"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("YOLO_EXT_DATA is not set")
    return REAL_DATA


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The data.yaml of a few small synthetic scenes."""
    from yolo_ext.data.synthetic import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes") / "set", {"train": 6, "val": 2}, (160, 128))


@pytest.fixture(scope="session")
def scene_detector():
    """A small checkpoint that finds the objects of synthetic scenes."""
    return Path(__file__).parent / "fixtures" / "scene-detector.pt"


@pytest.fixture
def log(caplog):
    """Captures Ultralytics' logger, which does not propagate."""
    from ultralytics.utils import LOGGER

    LOGGER.addHandler(caplog.handler)
    yield caplog
    LOGGER.removeHandler(caplog.handler)
