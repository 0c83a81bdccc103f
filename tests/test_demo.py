import cv2
import pytest
from support import run

from yolo_ext.demo import demo
from yolo_ext.errors import InputError


def test_the_demo_trains_scores_and_draws_without_a_request(tmp_path):
    script = """
import sys
from yolo_ext import demo
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print("REQUEST"))
demo.SCENES.update(train=8, val=2, test=6)
demo.demo(epochs=1)
"""
    (tmp_path / "config").mkdir()  # no font here, as on a new machine
    output = run("python", "-c", script, cwd=tmp_path, YOLO_CONFIG_DIR=str(tmp_path / "config"), YOLO_OFFLINE="").stdout
    assert "on 6 synthetic scenes" in output and "REQUEST" not in output
    out = tmp_path / "runs/demo"
    assert (out / "weights/best.pt").is_file() and (out / "results.csv").is_file()
    assert cv2.imread(str(out / "detections.jpg")).shape == (1152, 1728, 3)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        demo(tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"
