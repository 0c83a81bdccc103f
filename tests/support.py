"""Helpers that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
QUICK = {"epochs": 1, "batch": 3, "plots": False, "workers": 0, "amp": False, "device": "cpu"}


def run(*command, cwd=None, check=True, **environment):
    """Run `python`, `yolo` or `yolo-ext` of this environment in a new process."""
    program = sys.executable if command[0] == "python" else Path(sys.executable).with_name(command[0])
    done = subprocess.run(
        [program, *map(str, command[1:])],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout
    return done


def build(name, nc=3, seed=0):
    """A model whose outputs depend on its input. A new one's fade to its biases, and would hide a wrong layer."""
    torch.manual_seed(seed)
    model = DetectionModel(name, nc=nc, verbose=False)
    model.args = get_cfg()
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        torch.nn.init.uniform_(norm.weight, 0.3, 0.6)
        torch.nn.init.normal_(norm.bias, std=0.1)
    with torch.no_grad():
        model(torch.rand(4, 3, 128, 128))
    for norm in norms:
        norm.momentum = 0.03
    return model


def random_batch(images, size_wh, boxes, largest=0.3, nc=3):
    sizes = torch.rand(boxes, 2) ** 2 * largest + 0.005
    return {
        "img": torch.rand(images, 3, size_wh[1], size_wh[0]),
        "batch_idx": torch.randint(images, (boxes,)).sort().values.float(),
        "cls": torch.randint(nc, (boxes, 1)).float(),
        "bboxes": torch.cat([sizes / 2 + torch.rand(boxes, 2) * (1 - sizes), sizes], 1),
    }
