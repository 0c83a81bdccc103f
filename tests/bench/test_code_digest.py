import sys
from copy import deepcopy
from pathlib import Path
from types import ModuleType

import pytest
import torch
from support import run
from torch import nn
from ultralytics.nn.modules import Conv, block
from ultralytics.utils import loss

from yolo_ext.bench.study import code_digest
from yolo_ext.bench.study.code_digest import compute_code_digests

HELPERS = """
def shift(x):
    return x + 11

def clamp(x):
    return x.clamp(max=12)

def unused(x):
    return x + 13
"""
LAYERS = """
from dataclasses import dataclass
from functools import cache, partial

import torch
import user_helpers
from torch import nn

RATES = {"first": [21], "modes": {"a", "b", "c"}}
KERNEL = torch.tensor([22.0])
GRIDS = {}
SEEDS = 23

@dataclass
class Config:
    gain: float

CONFIG = Config(24.0)

@cache
def get_gain(factor=25):
    return factor * CONFIG.gain * 26

def multiply(x, factor):
    return x * factor if factor else multiply(x, 1)

double = partial(multiply, factor=27)

class Lazy(nn.Module):
    def forward(self, x):
        return x + 28

class Base(nn.Module):
    '''The docstring.'''

    offset = 29
    activation = nn.LeakyReLU(0.30)

    @staticmethod
    def scale(x):
        return x * 31

    @property
    def bias(self):
        return 32

class Gate(Base):
    @torch.no_grad()
    def add_noise(self, x):
        return x + 33

    def forward(self, x):  # The comment.
        from user_helpers import clamp

        x = GRIDS.setdefault(x.shape, x) * KERNEL + sum(x * rate * 34 for rate in RATES["first"])
        return clamp(user_helpers.shift(Lazy()(double(x)))) * get_gain()
"""


@pytest.fixture
def load_layer(monkeypatch):
    def load(old="", new=""):
        assert not old or (HELPERS + LAYERS).count(old) == 1
        for name, source in (("user_helpers", HELPERS), ("user_layers", LAYERS)):
            monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
            exec(source.replace(old, new), vars(module))
        return nn.Sequential(Conv(3, 8), module.Gate())

    return load


@pytest.mark.parametrize("constant", [11, 12, 21, 22, *range(24, 35)])
def test_a_change_to_anything_that_a_layer_uses_changes_its_digest(constant, load_layer):
    before = compute_code_digests(load_layer())
    after = compute_code_digests(load_layer(str(constant), "99"))
    assert list(before) == list(after) == ["the code of Gate"] and before != after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("13", "99"),
        ("23", "99"),
        ("The docstring", "Other"),
        ("# The comment.", "\n\n"),
        ("import torch\n", "\n\nimport torch\n"),
    ],
)
def test_comments_line_numbers_and_unrelated_code_do_not(old, new, load_layer):
    assert compute_code_digests(load_layer()) == compute_code_digests(load_layer(old, new))


def test_running_or_copying_a_layer_does_not_change_its_digest(load_layer):
    model = load_layer()
    before = compute_code_digests(model)
    for _ in range(20):  # enough for the interpreter to specialize the bytecode
        deepcopy(model)(torch.zeros(2, 3, 4, 4))
    assert compute_code_digests(model) == before


def test_the_digest_is_the_same_in_another_process(load_layer, tmp_path):
    (tmp_path / "user_helpers.py").write_text(HELPERS)
    report = "from yolo_ext.bench.study.code_digest import compute_code_digests\nprint(compute_code_digests(Gate()))"
    (tmp_path / "script.py").write_text(f"{LAYERS}\n{report}")
    assert str(compute_code_digests(load_layer())) in run("python", tmp_path / "script.py").stdout


def test_a_replaced_method_or_loss_of_ultralytics_is_covered(monkeypatch):
    model = Conv(3, 8)
    assert compute_code_digests(model) == {}
    monkeypatch.setattr(Conv, "forward", lambda self, x: self.conv(x))
    monkeypatch.setattr(loss.BboxLoss, "forward", lambda self, *args: 0)
    assert {"the code of ultralytics.Conv", "the code of ultralytics.BboxLoss"} <= set(compute_code_digests(model))


def test_a_layer_in_an_edited_file_of_ultralytics_is_covered(monkeypatch, tmp_path, request):
    (tmp_path / "ultralytics/nn/modules").mkdir(parents=True)
    edited = tmp_path / "ultralytics/nn/modules/block.py"
    edited.write_bytes(Path(block.__file__).read_bytes() + b"# edited\n")
    monkeypatch.setattr(block, "__file__", str(edited))
    code_digest._matches_release.cache_clear()
    request.addfinalizer(code_digest._matches_release.cache_clear)
    assert list(compute_code_digests(block.SPPF(8, 8))) == ["the code of ultralytics.SPPF"]
