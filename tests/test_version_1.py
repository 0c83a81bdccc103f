"""The checkpoints and the export that commit 801716f wrote under Ultralytics 8.4.190, from synthetic scenes."""

import json
import shutil

import pytest
import torch
from support import ROOT
from ultralytics import YOLO, cfg
from ultralytics.utils import YAML

FIXTURES = ROOT / "tests/fixtures/version-1"


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(FIXTURES / "prepared", tmp_path / "prepared") / "data.yaml"


@pytest.mark.parametrize("name", ["tiled.pt", "tiled.onnx"])
def test_a_stored_model_gives_the_stored_detections(name):
    expected = torch.tensor(json.loads((FIXTURES / "detections.json").read_text())[name])
    model = YOLO(FIXTURES / name)
    (result,) = model.predict(FIXTURES / "prepared/images/val/synthetic_0.jpg", quantize=32, device="cpu")
    assert result.names == {0: "car", 1: "truck", 2: "person"} and model.predictor.detector.backend_info.tiling[:2] == (
        128,
        1,
    )
    torch.testing.assert_close(result.boxes.data, expected, atol=0.01, rtol=0)


def test_an_interrupted_run_of_an_upstream_model_resumes_on_our_tiler(data, tmp_path):
    """It was started with tile=96x96 overlap=0.25."""
    checkpoint = shutil.copy(FIXTURES / "interrupted.pt", tmp_path)
    model = YOLO(checkpoint)
    model.train(resume=True, data=data, save_dir=str(tmp_path / "run"))
    trainer = model.trainer
    assert (type(trainer).__name__, trainer.start_epoch, trainer.epoch) == ("TiledTrainer", 1, 1)
    assert trainer.validator.config.overlap == 0.25 and model.model.yaml["trained_on_windows"]["window"] == 96


@pytest.mark.parametrize(("stored", "tile"), [("auto", 96), (96, 96), (True, 96), (None, False)])
def test_each_stored_form_of_tile_resumes(data, tmp_path, stored, tile):
    checkpoint = torch.load(FIXTURES / "interrupted.pt", weights_only=False)
    checkpoint["train_args"] |= {"tile": stored} | ({} if stored else {"overlap": None, "tile_scale": None})
    torch.save(checkpoint, tmp_path / "last.pt")
    cfg.entrypoint(f"yolo train resume model={tmp_path / 'last.pt'} data={data} save_dir={tmp_path / 'run'}")
    assert YAML.load(tmp_path / "run/args.yaml")["tile"] == tile and (tmp_path / "run/weights/last.pt").is_file()
