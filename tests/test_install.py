"""An install outside the checkout, from a wheel and from a git URL. Dependencies are borrowed from this environment."""

import os
import shutil
import subprocess
import sysconfig
import venv

import pytest
from support import ROOT, run

SOURCES = ("cfg", "yolo_ext", "LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.cfg", "setup.py")


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_stock_command_trains_a_packaged_model(route, scenes, tmp_path):
    clone, home = tmp_path / "clone", tmp_path / "environment"
    clone.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    if route == "wheel":  # by way of the source archive
        run("python", "-m", "build", "--no-isolation", cwd=clone)
        requirement = next(clone.glob("dist/*.whl"))
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "test")):
            subprocess.run(["git", *command], cwd=clone, check=True)
        requirement = f"git+{clone.as_uri()}"

    venv.create(home)
    paths = sysconfig.get_paths(vars={"base": home, "platbase": home})
    python = shutil.which("python", path=paths["scripts"])
    with open(os.path.join(paths["purelib"], "borrowed.pth"), "w") as file:  # .pth files in that folder are not run
        file.write(sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    subprocess.run([python, "-m", "pip", "install", "-q", *offline, requirement], check=True, cwd=tmp_path)
    shutil.rmtree(clone, ignore_errors=True)

    keys = [f"data={scenes}", "epochs=1", "imgsz=64", "plots=False", "device=cpu", "save_dir=run"]
    command = [python, "-c", "from ultralytics.cfg import entrypoint; entrypoint()", "train"]
    subprocess.run([*command, "model=cfg/models/ms-p2-yolov8n.yaml", *keys], check=True, cwd=tmp_path)
    assert (tmp_path / "run/weights/best.pt").is_file()
    for kind in ("*.html", "*.yaml", "*.json"):
        shipped = {path.name for path in home.rglob(kind) if "yolo_ext" in path.parts}
        assert shipped == {path.name for folder in ("cfg", "yolo_ext") for path in (ROOT / folder).rglob(kind)}
