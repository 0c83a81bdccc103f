"""The command blocks of the README and the inspection guide, typed in a new directory with their relative paths."""

import os
import pkgutil
import re
import shlex
import shutil

import pytest
from support import ROOT, run
from ultralytics import YOLO

from yolo_ext.data.synthetic import write_scenes

SHORT_RUN = ("epochs=1", "imgsz=64", "batch=4")  # appended to `yolo train`, and the only change to any line


def list_commands(page):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    lines = [line for language, block in blocks if not language for line in block.splitlines()]
    return [shlex.split(line, comments=True) for line in lines if line.startswith("yolo")]


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_between_pages_has_its_target():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_python_api_page_runs_as_written(scene_detector, scenes, tmp_path, monkeypatch, capsys):
    text = (ROOT / "docs/python-api.md").read_text("utf-8")
    shutil.copy(scene_detector, tmp_path / "best.pt")
    shutil.copytree(scenes.parent / "images/val", tmp_path / "flight")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert re.search(r"synthetic_0000\.jpg \[.*'car'", capsys.readouterr().out)
    assert all(callable(pkgutil.resolve_name(name)) for name in re.findall(r"`(yolo_ext\.[\w.]+)`", text))


@pytest.mark.parametrize(
    ("page", "outputs"),
    [
        ("README.md", ["runs/detect/predict/synthetic_0000.jpg", "runs/benchmark/report.html", "scan/report.html"]),
        ("docs/inspection-guide.md", ["lines/contact-sheet.jpg", "runs/detect/predict", "scan/report.html"]),
    ],
)
def test_the_command_blocks_run_as_written(page, outputs, tmp_path, monkeypatch):
    scenes = write_scenes(tmp_path / "scenes", {"train": 10}, (96, 64)).parent
    directory = tmp_path / "work"
    for name in ("images", "labels"):
        shutil.copytree(scenes / name / "train", directory / "photos", dirs_exist_ok=True)
    (directory / "photos/classes.txt").write_text("car\ntruck\nperson\n")
    for name in ("flight", "archive"):
        (directory / name).mkdir()
        shutil.copy(scenes / "images/train/synthetic_0000.jpg", directory / name)
    YOLO("yolov5s.yaml").save(directory / "yolov5su.pt")  # stands in for the download
    (tmp_path / "config").mkdir()
    monkeypatch.setitem(os.environ, "YOLO_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or Ultralytics writes its runs elsewhere

    commands = list_commands(page)
    assert len(commands) >= 5
    for command in commands:
        output = run(*command, *SHORT_RUN * (command[:2] == ["yolo", "train"]), cwd=directory).stdout
        assert "Traceback" not in output and "nanobind" not in output, output
    assert [name for name in outputs if not (directory / name).exists()] == []
