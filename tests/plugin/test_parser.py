import pytest
import torch
from support import ROOT, build
from torch import nn
from ultralytics import YOLO
from ultralytics.nn import tasks
from ultralytics.nn.modules import C3, Conv
from ultralytics.nn.tasks import DetectionModel, yaml_model_load
from ultralytics.utils import YAML

import yolo_ext
from yolo_ext import layers as layer_table
from yolo_ext.errors import InputError


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(layer_table, "registered", {})


def edited(name, row, replacement):
    yaml = yaml_model_load(name)
    part, index = ("backbone", row) if row < len(yaml["backbone"]) else ("head", row - len(yaml["backbone"]))
    yaml[part][index] = replacement
    return yaml


def test_stock_rows_routed_through_the_plugin_give_the_stock_model():
    yolo_ext.register(C3, "RoutedC3")
    yaml = yaml_model_load("yolov5n.yaml") | {"activation": "torch.nn.ReLU()"}
    stock = build(yaml).eval()
    routed = build(
        yaml
        | {part: [[f, n, m.replace("C3", "RoutedC3"), a] for f, n, m, a in yaml[part]] for part in ("backbone", "head")}
    )
    routed.eval().load_state_dict(stock.state_dict())
    x = torch.rand(1, 3, 64, 96)
    assert torch.equal(routed(x)[0], stock(x)[0])
    assert [(m.i, m.f, m.np, m.type) for m in routed.model] == [(m.i, m.f, m.np, m.type) for m in stock.model]
    assert isinstance(Conv.default_act, nn.SiLU)


def test_the_head_keeps_the_variant_that_earlier_rows_choose():
    ours, stock = build(edited("yolo11n.yaml", 9, [-1, 1, "ASPP", [1024]])), build("yolo11n.yaml")
    assert str(ours.model[-1]) == str(stock.model[-1])


def test_the_printed_table_shows_the_real_rows(log):
    DetectionModel("ms-yolov8n.yaml")
    (line,) = [line for line in log.messages if line.startswith(" 24")]
    assert "[4, 6, 8]" in line and "MDIM" in line and "[[64, 128, 256], 64]" in line
    assert "Index" not in log.text


def test_user_layers_of_each_shape():
    @yolo_ext.register
    class Gate(nn.Module):
        def __init__(self, channels, kernel):
            super().__init__()
            self.conv = nn.Conv2d(channels, 1, kernel, padding="same")

        def forward(self, x):
            return x * self.conv(x).sigmoid()

    @yolo_ext.register
    class Block(nn.Conv2d):
        def __init__(self, in_channels, out_channels):
            super().__init__(in_channels, out_channels, 1)

    @yolo_ext.register
    class Fold(nn.Module):
        def forward(self, x):
            return nn.functional.pixel_unshuffle(x, 2)

    yaml = edited("yolov8n.yaml", 0, [-1, 1, "Fold", []])
    yaml["backbone"][2], yaml["backbone"][4] = [-1, 1, "Gate", [5]], [-1, 6, "Block", [512]]
    model = build(yaml).model
    assert model[1].conv.in_channels == 12
    assert (model[2].conv.in_channels, model[2].conv.kernel_size) == (32, (5, 5))
    assert [(block.in_channels, block.out_channels) for block in model[4]] == [(64, 128), (128, 128)]


def test_a_users_layer_may_have_the_name_of_a_packaged_one(tmp_path):
    @yolo_ext.register
    class SAFU(nn.Identity):
        def __init__(self):
            super().__init__()

    file = tmp_path / "mine.yaml"
    YAML.save(file, edited("yolov8n.yaml", 9, [-1, 1, "SAFU", []]))
    assert isinstance(build(str(file)).model[9], SAFU)
    assert type(build("ms-yolov8n.yaml").model[12]).__module__ == "yolo_ext.nn.safu"


def test_a_class_put_into_upstreams_tasks_hides_a_built_in_layer_outside_the_packaged_yamls(tmp_path, monkeypatch):
    class ASPP(nn.Identity):
        pass

    monkeypatch.setattr(tasks, "ASPP", ASPP, raising=False)
    file = tmp_path / "mine.yaml"
    YAML.save(file, edited("yolov8n.yaml", 9, [-1, 1, "ASPP", []]))
    assert type(build(str(file)).model[9]) is ASPP
    assert type(build("yolov5n-ice.yaml").model[9]).__module__ == "yolo_ext.nn.aspp"

    class RegisteredASPP(nn.Identity):
        def __init__(self):
            super().__init__()

    yolo_ext.register(RegisteredASPP, "ASPP")
    assert type(build(str(file)).model[9]) is RegisteredASPP


def test_register_refuses_what_cannot_be_a_layer():
    with pytest.raises(ValueError, match="Conv is taken"):
        yolo_ext.register(nn.Identity, "Conv")
    with pytest.raises(TypeError, match="subclass"):
        yolo_ext.register(nn.Identity())


@pytest.mark.parametrize(
    ("row", "replacement", "message"),
    [
        (12, [[11, 6, 10], 1, "Safu", []], r"Row 12 .* unknown layer Safu. Did you mean SAFU\? .*yolo_ext.register"),
        (12, [[11, 6], 1, "SAFU", []], r"Row 12 .* takes three maps"),
        (12, [-1, 1, "SAFU", []], r"Row 12 .* takes three maps"),
        (12, [[10, 6, 11], 1, "SAFU", []], r"Row 12 .* \[fine, middle, coarse\].* 128 channels at stride 32"),
        (12, [[2, 6, 10], 1, "SAFU", []], r"Row 12 .* stride 4.* Check the row's 'from'"),
        (12, [[11, 6, 40], 1, "SAFU", []], r"Row 12 .* earlier rows only"),
        (24, [[4, 6, 8], 1, "MDIM", []], r"Row 24 .* must be its width"),
        (25, [[17, 11], 1, "Sum", []], r"Row 25 .* one width"),
        (25, [[17, 20], 1, "BiFPN", [256]], r"Row 25 .* stride 8, .* stride 16"),
        (9, [-1, 1, "ASPP", [512]], r"Row 9 .* the width of the row that it reads"),
        (13, [-1, 3, "C3STR", [512, False]], r"Row 13 .* the window"),
    ],
)
def test_a_wrong_row_is_named_with_the_fix(row, replacement, message):
    with pytest.raises(InputError, match=message):
        DetectionModel(edited("ms-yolov8n.yaml", row, replacement), verbose=False)


def test_packaged_yamls_are_found_from_any_folder_and_a_users_copy_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert YOLO("cfg/models/ms-p2-yolov8n.yaml").model.yaml["nc"] == 10
    with pytest.raises(FileNotFoundError):
        YOLO("mistyped/ms-p2-yolov8n.yaml")
    folder = tmp_path / "2025summer"  # stock would strip the "s" from this name
    folder.mkdir()
    (folder / "ms-p2-yolov8.yaml").write_text(
        (ROOT / "cfg/models/ms-p2-yolov8s.yaml").read_text().replace("nc: 10", "nc: 7")
    )
    assert YOLO(folder / "ms-p2-yolov8n.yaml").model.yaml["nc"] == 7
