"""What a model's tiling metadata, its YAML's recipe, the dataset and the arguments resolve to."""

import dataclasses

import pytest
from support import QUICK
from ultralytics import YOLO
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import YAML

from yolo_ext.config import BackendInfo, Config, ModelInfo, resolve_export_size
from yolo_ext.tiling.metadata import TilingMetadata

TILING = TilingMetadata(160, 1.7, True)
MODEL = ModelInfo(tiling=TILING, imgsz=160)
CHECKPOINT = BackendInfo("pt", "cpu", 32, 160, 1, is_local=True, tiling=TILING)


def test_every_command_plans_the_same_tiles():
    modes = ("val", "predict", "track", "score", "benchmark", "scan")
    configs = [Config.resolve(mode, {}, MODEL).with_backend(CHECKPOINT) for mode in modes]
    configs.append(Config.resolve("train", {}, MODEL).with_dataset(None, lambda: (160, 1.7)).for_validation())
    ((planner, iou),) = {(config.with_backend(CHECKPOINT).planner, config.iou) for config in configs}
    assert (planner.is_pyramid, planner.scale, planner.tile_wh, iou) == (True, 1.7, (1408, 1408), 0.6)
    with pytest.raises(dataclasses.FrozenInstanceError):
        configs[0].tile = None


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_export_keeps_the_pyramid_also_under_the_imgsz_that_export_prints(is_dynamic):
    side = resolve_export_size({"dynamic": is_dynamic}, MODEL, is_local=True) or 160
    export = dataclasses.replace(
        CHECKPOINT, format="onnx", imgsz=side, fixed_input_wh=None if is_dynamic else (side,) * 2
    )
    for arguments in ({}, {"imgsz": side}):
        config = Config.resolve("val", arguments, ModelInfo(tiling=TILING, imgsz=side)).with_backend(export)
        assert config.planner.is_pyramid and config.planner.scale == 1.7 and not config.find_unused_imgsz(export)


def test_the_export_size_is_left_alone_if_it_is_given_or_the_network_is_not_local():
    assert resolve_export_size({"imgsz": 160}, MODEL, is_local=True) == 160
    assert resolve_export_size({}, MODEL, is_local=False) is resolve_export_size({}, ModelInfo(), is_local=True) is None


def test_a_dataset_of_tiles_is_not_scaled_again():
    config = Config.resolve("val", {}, MODEL).with_dataset(TilingMetadata(320, 0.5)).with_backend(CHECKPOINT)
    assert config.planner.scale == 3.4


@pytest.mark.parametrize(("arguments", "expected"), [({}, (64, 0.5)), ({"tile_scale": 0.75}, (64, 0.75))])
def test_tile_in_a_yamls_default_recipe_is_honoured_and_stored(scenes, tmp_path, log, arguments, expected):
    YAML.save(tmp_path / "recipe.yaml", {"tile": 64, "tile_scale": 0.5})
    description = yaml_model_load("yolov8n.yaml") | {"yolo_ext": {"recipe": str(tmp_path / "recipe.yaml")}}
    YAML.save(tmp_path / "mine-yolov8n.yaml", description)
    model = YOLO(tmp_path / "mine-yolov8n.yaml")
    model.train(data=scenes, fraction=[2, 1], **QUICK, **arguments)
    stored = YAML.load(model.trainer.save_dir / "args.yaml")
    assert (stored["tile"], stored["tile_scale"]) == expected
    assert TilingMetadata.from_dict(model.model.yaml["trained_on_windows"])[:2] == expected
    assert f"tiles of 64 px at scale {expected[1]}" in log.text
