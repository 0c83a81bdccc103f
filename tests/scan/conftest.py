import pytest
from scan.helpers import fill_source

from yolo_ext.scan.scan import scan


@pytest.fixture
def source(tmp_path):
    return fill_source(tmp_path / "source", 4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def arguments(scene_detector, source, out):
    return {"model": scene_detector, "source": source, "out": out, "tile": "auto", "threads": 1, "device": "cpu"}


@pytest.fixture
def run_scan(arguments):
    """Scan `source`, with some arguments changed."""
    return lambda **changes: scan(**arguments | changes)
