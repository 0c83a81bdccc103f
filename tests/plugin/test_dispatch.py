"""Keys, defaults and refusals, through the upstream command and the upstream object."""

import pickle
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
import torch
from support import QUICK, ROOT
from ultralytics import RTDETR, YOLO, cfg, utils
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionTrainer

from yolo_ext.data.synthetic import draw_scene
from yolo_ext.errors import InputError
from yolo_ext.tiling.metadata import TilingMetadata

IMAGE = np.zeros((64, 64, 3), np.uint8)


@pytest.fixture
def datasets_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(utils, "DATASETS_DIR", tmp_path / "datasets")
    return tmp_path / "datasets"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tile": "big"}, "not a tile size"),
        ({"tile": 16}, "too small"),
        ({"tile": 640, "overlap": 128}, "fraction of the tile"),
        ({"tile": None, "overlap": 0.2}, "Add tile="),
        ({"tile": None, "geojson": True}, "Add tile="),
        ({"tile": 640, "tile_scale": 0}, "positive"),
        ({"fast": "yes"}, "True or False"),
        ({"threads": 0}, "from 1 up"),
        ({"tile": 640, "visualize": True}, "visualize= cannot be used with tile="),
        ({"tile": False, "fast": True, "augment": True}, "augment= cannot be used with fast=True"),
        ({"tile": "auto", "augment": True, "imgsz": 640}, "imgsz=640 is unused"),
        ({"tile": 256, "augment": True, "imgsz": 2048}, "imgsz=2048 is unused"),
        ({"fast": True, "embed": [3]}, "embed= cannot be used with fast=True"),
        ({"tile": "auto", "predictor": DetectionPredictor}, "a class of your own"),
        ({"compile": True}, "pass tile=False"),
        ({"visualize": True}, "pass tile=False"),
        ({"tile": 64, "overlap": 0.1, "tile_overlap": 0.3}, "set the same value"),
    ],
)
def test_predict_refuses(scene_detector, arguments, message):
    with pytest.raises(InputError, match=message):
        YOLO(scene_detector).predict(IMAGE, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tile": 100}, "multiple of 32"),
        ({"tile": "64x96"}, "square"),
        ({"tile": 64, "imgsz": 128, "tile_scale": 1.5}, "Drop imgsz="),
        ({"tile": 64, "start_tile": 48}, "multiple of 32"),
        ({"tile": 64, "start_tile": 96}, "at most tile=64"),
        ({"tile": 64, "start_tile": 32, "multi_scale": 0.5}, "both resize"),
        ({"tile": False, "start_tile": 32}, "Add tile="),
        ({"tile": 64, "rect": True}, "rect="),
        ({"tile": 64, "cache": "disk"}, "cache=disk"),
        ({"tile": 64, "geojson": True}, "does not apply to train"),
    ],
)
def test_train_refuses(scene_detector, scenes, arguments, message):
    with pytest.raises(InputError, match=message):
        YOLO(scene_detector).train(data=scenes, **QUICK, **arguments)


@pytest.mark.parametrize(
    ("name", "task"), [("yolov8n-seg.yaml", "segment"), ("yolov8n-cls.yaml", "classify"), ("yolov8n-obb.yaml", "obb")]
)
def test_our_tiling_with_another_task_is_refused_by_name(name, task):
    model = YOLO(name)
    for mode in (partial(model.predict, IMAGE), model.val, model.train):
        with pytest.raises(InputError, match=f"tile=auto .* task={task}"):
            mode(tile="auto")
        with pytest.raises(InputError, match=f"overlap=0.3 .* task={task}.*pass only a size"):
            mode(tile=64, overlap=0.3)


def test_arguments_are_refused_wherever_they_would_not_act(scene_detector):
    with pytest.raises(SystemExit, match="tile=auto does not apply to export"):
        cfg.entrypoint(f"yolo export model={scene_detector} tile=auto")
    with pytest.raises(SystemExit, match=r"'tlie' is not a valid.*'tile="):
        cfg.entrypoint(f"yolo predict model={scene_detector} tlie=640")
    with pytest.raises(SyntaxError, match="'fast' is not a valid"):
        DetectionTrainer(overrides={"fast": True})
    with pytest.raises(InputError, match="RTDETR"):
        RTDETR("yolov8n-rtdetr.yaml").train(tile="auto")


def test_a_model_trained_on_tiles_tiles_by_default(scene_detector):
    model = YOLO(scene_detector)
    for arguments in ({}, {"augment": True}, {"imgsz": 640}):
        model.predict(IMAGE, **arguments)
        assert model.predictor.config.tile == "auto" and model.predictor.config.fast
    del model.model.yaml["trained_on_windows"]
    model.predict(IMAGE)
    assert model.predictor.config.tile is None


def test_imgsz_leaves_a_multi_scale_model_tiled(scene_detector, log):
    model, image = YOLO(scene_detector), draw_scene(np.random.default_rng(0), (320, 256))[0]
    TilingMetadata(128, 1.0, True).store(model.model)
    expected, actual = (model.predict(image, **arguments)[0].boxes.data for arguments in ({}, {"imgsz": 640}))
    assert len(expected) > 10 and actual.equal(expected) and log.text.count("imgsz=640 is unused") == 1


@pytest.mark.parametrize(
    ("arguments", "tile", "overlap"),
    [
        ({"tile": 96, "fast": True}, (96, 96), None),
        ({"tile": 96, "overlap": 0.3}, (96, 96), 0.3),
        ({"tile": "96x64", "tile_overlap": 0.3}, (96, 64), 0.3),
        ({"tile": [64, 96], "threads": 1}, (96, 64), None),
        ({"tile": True, "imgsz": 96, "fast": False}, (96, 96), None),
        ({"tile": "auto"}, "auto", None),
    ],
)
def test_an_argument_of_ours_gives_an_upstream_model_our_tiler(arguments, tile, overlap):
    model = YOLO("yolov8n.yaml")
    model.predict(IMAGE, **arguments)
    assert (model.predictor.config.tile, model.predictor.config.overlap) == (tile, overlap)
    assert model.predictor.args.tile is False


def test_one_object_switches_between_our_predictors_and_upstreams():
    model, used = YOLO("yolov8n.yaml"), []
    for arguments in ({"tile": "64x64"}, {"tile": "64x64"}, {"fast": True}, {}, {"tile": 64}):
        model.predict(IMAGE, imgsz=64, **arguments)
        used.append(model.predictor)
    assert used[0] is used[1]
    assert [type(each).__name__ for each in used[1:]] == ["TiledPredictor", "Predictor", *["DetectionPredictor"] * 2]


def test_threads_that_share_a_model_keep_their_own_arguments(scene_detector):
    model, image = YOLO(scene_detector), draw_scene(np.random.default_rng(0), (256, 192))[0]
    calls = [
        {"tile": 96, "conf": 0.1},
        {"tile": 96, "classes": [0]},
        {"tile": False},
        {"predictor": DetectionPredictor},
    ]

    def predict(arguments):
        return model.predict(image, verbose=False, quantize=32, **{"conf": 0.2} | arguments)[0].boxes.data

    calls[3] |= {"conf": 0.01}
    expected = list(map(predict, calls))
    assert len({len(boxes) for boxes in expected}) == len(calls)
    with ThreadPoolExecutor(4) as pool:
        for index, actual in enumerate(pool.map(predict, calls * 6)):
            torch.testing.assert_close(actual, expected[index % 4], atol=0.01, rtol=0)


def test_a_model_pickles_after_tiled_prediction(scene_detector):
    model = YOLO(scene_detector)
    model.predict(IMAGE, tile="auto")
    assert len(pickle.loads(pickle.dumps(model)).predict(IMAGE)) == 1


@pytest.mark.parametrize(
    ("name", "directory"),
    [("cfg/models/ms-p2-yolov8n.yaml", "visdrone2019"), ("yolov5n-ice-t0.yaml", "transmission-line-ice")],
)
def test_without_data_our_models_stop_with_the_command_to_type(datasets_dir, log, name, directory):
    with pytest.raises(SystemExit) as stop:
        cfg.entrypoint(f"yolo train model={name}")
    with pytest.raises(RuntimeError) as error:
        YOLO(name).train()
    for message in (str(stop.value), str(error.value)):
        assert f"yolo-ext prepare source=YOUR_FOLDER out={datasets_dir / directory}" in message
    assert "coco8" not in log.text


def test_a_checkpoint_whose_data_is_gone_does_not_fall_back_to_coco8(scene_detector):
    for mode in ("train", "val"):
        with pytest.raises(SystemExit, match=r"scenes/data\.yaml, is not here"):
            cfg.entrypoint(f"yolo {mode} model={scene_detector}")


def test_the_bare_command_downloads_and_prepares_visdrone(datasets_dir, tmp_path, monkeypatch):
    archives = utils.YAML.load(ROOT / "cfg/datasets/visdrone2019.yaml")["archives"]
    upstream = utils.YAML.load(utils.ROOT / "cfg/datasets/VisDrone.yaml")
    assert all(f'{{ASSETS_URL}}/{name}"' in upstream["download"] for name in archives)
    rng = np.random.default_rng(0)
    (tmp_path / "served").mkdir()
    for name in archives:
        with zipfile.ZipFile(tmp_path / "served" / name, "w") as archive:
            for i in range(2):
                image = cv2.imencode(".jpg", rng.integers(0, 255, (64, 96, 3), np.uint8))[1].tobytes()
                archive.writestr(f"{name[:-4]}/images/{name[17:-4]}{i}.jpg", image)
                archive.writestr(
                    f"{name[:-4]}/annotations/{name[17:-4]}{i}.txt", "10,10,30,20,1,4,0,0\n50,5,20,20,0,0,0,0\n"
                )
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(utils, "ASSETS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("YOLO_OFFLINE")
        monkeypatch.setattr(utils.checks, "is_online", lambda: False)
        try:
            cfg.entrypoint(
                f"yolo train model=ms-p2-yolov8n.yaml imgsz=64 epochs=1 plots=False device=cpu save_dir={tmp_path}/run"
            )
        finally:
            server.shutdown()
    assert YOLO(tmp_path / "run/weights/best.pt").names == upstream["names"]
    assert len(list((datasets_dir / "visdrone2019/ignored/train").iterdir())) == 2


def test_an_upstream_detector_trained_on_tiles_never_validates_on_coco8():
    model = YOLO("yolov8n.yaml")
    TilingMetadata(64, 1.0).store(model.model)
    model.overrides["data"] = "/gone/data.yaml"
    with pytest.raises(InputError, match=r"/gone/data\.yaml, is not here"):
        model.val()
