import csv
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from support import QUICK, run
from ultralytics import YOLO
from ultralytics.utils.loss import v8DetectionLoss

from yolo_ext import resources
from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.prepared import write_labels
from yolo_ext.data.writer import write_layout
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image
from yolo_ext.tasks.detect.trainer import Trainer
from yolo_ext.tiling.metadata import TilingMetadata
from yolo_ext.training.loss import SparseDetectionLoss


class Stop(Exception):
    pass


@pytest.fixture(autouse=True)
def _lean_convolutions_at_any_size(monkeypatch):
    monkeypatch.setattr("yolo_ext.tasks.common.trainer._LEAN_PIXELS", 0)


def train_until(event, model, **arguments):
    def stop(_):
        raise Stop

    model.add_callback(event, stop)
    with pytest.raises(Stop):
        model.train(**QUICK | arguments)
    return model.trainer


def test_the_main_job_through_the_upstream_command_in_new_processes(real_data, tmp_path):
    run("yolo-ext", "prepare", f"source={real_data / 'visdrone-mini'}", "out=visdrone", cwd=tmp_path)
    arguments = (
        "data=visdrone/data.yaml",
        "epochs=1",
        "fraction=[4,4]",
        "imgsz=128",
        "plots=False",
        "device=cpu",
        "save_dir=run",
    )
    assert "sparse loss" in run("yolo", "train", "model=cfg/models/ms-p2-yolov8s.yaml", *arguments, cwd=tmp_path).stdout
    assert (
        "pedestrian"
        in run(
            "yolo", "val", "model=run/weights/best.pt", "fraction=[4,4]", "plots=False", "save_dir=val", cwd=tmp_path
        ).stdout
    )
    run("yolo", "export", "model=run/weights/best.pt", "format=onnx", "simplify=False", cwd=tmp_path)
    image = next((tmp_path / "visdrone/images/val").iterdir())
    run("yolo", "predict", "model=run/weights/best.onnx", f"source={image}", "save_dir=seen", cwd=tmp_path)
    assert (tmp_path / "seen" / image.name).is_file()


@pytest.mark.parametrize(
    "arguments",
    [{"imgsz": 64, "sparse_boxes": True}, {"tile": 64, "sparse_boxes": True}, {"imgsz": 64, "fast": True}],
)
def test_only_sparse_boxes_trains_the_box_branches_without_a_dense_pass(scenes, arguments):
    model, passes, gradients = YOLO("yolov8n.yaml"), [], []

    def watch(trainer):
        trainer.model.model[-1].cv2[0][0].conv.weight.register_hook(gradients.append)
        for branch in trainer.model.model[-1].cv2:
            branch[-1].register_forward_hook(lambda *_: passes.append(True))
            branch[0].register_forward_hook(lambda *_: passes.append(True))

    model.add_callback("on_train_start", watch)
    train_until("on_train_batch_end", model, data=scenes, **arguments)
    assert len(passes) == (0 if "sparse_boxes" in arguments else 6) and gradients[0].any()
    assert "forward_head" not in vars(model.trainer.model.model[-1])


@pytest.mark.parametrize("fast", [None, False])
def test_fast_chooses_the_loss_layout_and_threads(scene_detector, scenes, fast):
    model, thread_counts = YOLO(scene_detector), [torch.get_num_threads()]
    model.add_callback("on_train_start", lambda _: thread_counts.append(torch.get_num_threads()))
    trainer = train_until("on_train_batch_end", model, data=scenes, imgsz=64, tile=False, fast=fast, threads=3)
    optimized = fast is None
    assert type(trainer.model.criterion) is (SparseDetectionLoss if optimized else v8DetectionLoss)
    assert trainer.model.model[1].conv.weight.is_contiguous(memory_format=torch.channels_last) == optimized
    assert thread_counts == [torch.get_num_threads(), 3]
    layers = [*trainer.model.modules(), *trainer.ema.ema.modules()]
    assert not any({"forward", "forward_head"} & vars(layer).keys() for layer in layers)
    assert "trained_on_windows" not in trainer.model.yaml, "the record of the starting checkpoint was kept"


@pytest.mark.parametrize(
    ("arguments", "dtype", "channels_last"),
    [
        ({"amp": True}, torch.bfloat16, True),
        ({"amp": "bf16"}, torch.bfloat16, True),
        ({"amp": False, "channels_last": False}, torch.float32, False),
    ],
)
def test_bf16_where_the_cpu_has_it_unless_upstream_arguments_say_otherwise(
    scenes, monkeypatch, arguments, dtype, channels_last
):
    monkeypatch.setattr(resources, "has_bf16", lambda: True)
    for name in ("ms-p2-yolov8n.yaml", "yolov5n-ice.yaml"):
        model, seen = YOLO(name), []
        model.add_callback(
            "on_train_start",
            lambda t, seen=seen: t.model.model[-2].register_forward_hook(lambda m, x, y: seen.append(y)),
        )
        trainer = train_until("on_train_batch_end", model, data=scenes, imgsz=64, batch=2, **arguments)
        assert seen[0].dtype == dtype and trainer.loss.dtype == torch.float32 and trainer.loss.isfinite()
        assert trainer.model.model[1].conv.weight.is_contiguous(memory_format=torch.channels_last) == channels_last


def test_bf16_is_refused_where_it_would_be_emulated(scenes, monkeypatch):
    monkeypatch.setattr(resources, "has_bf16", lambda: False)
    with pytest.raises(InputError, match="amp=bf16"):
        YOLO("ms-p2-yolov8n.yaml").train(data=scenes, **QUICK | {"amp": "bf16"})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("yolov5n-ice.yaml", {"imgsz": 64}), ("yolo26n.yaml", {"tile": 96, "tile_scale": 0.8, "probe": 2})],
)
def test_a_killed_run_resumes_under_safe_loading_with_its_arguments(scenes, tmp_path, name, arguments):
    train_until("on_model_save", YOLO(name), data=scenes, epochs=2, save_dir=tmp_path / "run", **arguments)
    output = run("yolo", "train", "resume", "model=run/weights/last.pt", cwd=tmp_path, ULTRALYTICS_SAFE_LOAD="1").stdout
    assert "sparse loss" in output and ("tiles of 96 px at scale 0.8" in output) == ("tile" in arguments)
    with open(tmp_path / "run/results.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["1", "2"] and all(None not in (*row, *row.values()) for row in rows)
    if "tile" in arguments:  # an upstream detector stays an upstream checkpoint
        check = "import sys; from ultralytics import YOLO; print(YOLO(sys.argv[1]).model.yaml['trained_on_windows'])"
        output = run("python", "-c", check, "run/weights/best.pt", cwd=tmp_path, YOLO_EXT_DISABLE="1").stdout
        assert "{'version': 1, 'window': 96, 'scale': 0.8, 'half_view': False}" in output


def test_ignored_regions_are_grey_in_training_but_objects_in_them_are_not(tmp_path):
    write_layout(tmp_path, ["thing"], ["train", "val"])
    for split in ("train", "val"):
        path = tmp_path / "images" / split / "a.png"
        cv2.imwrite(str(path), np.full((128, 128, 3), 255, np.uint8))
        write_labels(
            path,
            ImageAnnotations(
                path, (128, 128), np.float32([[16, 16, 32, 32]]), np.int64([0]), ignored=np.float32([[0, 0, 64, 128]])
            ),
        )
    trainer = train_until("on_train_start", YOLO("ms-p2-yolov8n.yaml"), data=tmp_path / "data.yaml", imgsz=64, batch=1)
    image = trainer.train_loader.dataset.get_image_and_label(0)["img"]
    assert (image[8:16, 8:16] == 255).all() and (image[20:, :32] == 114).all() and (image[:, 32:] == 255).all()
    assert (trainer.test_loader.dataset.get_image_and_label(0)["img"] == 255).all()


@pytest.mark.parametrize(
    ("arguments", "tile_size", "scale"),
    [({"tile": True, "imgsz": 64}, 64, 1), ({"tile": [64, 64]}, 64, 1), ({"tile": 128, "imgsz": 64}, 64, 0.5)],
)
def test_upstreams_forms_of_tile_keep_their_meaning_for_our_models(scenes, arguments, tile_size, scale):
    trainer = train_until("on_train_start", YOLO("ms-p2-yolov8n.yaml"), data=scenes, tile_overlap=0.3, **arguments)
    assert trainer.train_loader.dataset.metadata[:2] == (tile_size, scale)
    assert trainer.validator.config.overlap == 0.3 and trainer.validator.args.tile is False


@pytest.mark.parametrize("cache", [False, "ram", "disk"])
def test_full_image_training_and_validation_follow_the_pixel_rule(tmp_path, cache):
    write_layout(tmp_path, ["thing"], ["train", "val"])
    for split in ("train", "val"):
        path = tmp_path / "images" / split / "a.tif"
        cv2.imwrite(str(path), np.random.default_rng(0).integers(4096, size=(64, 64, 3), dtype=np.uint16))
        write_labels(path, ImageAnnotations(path, (64, 64), np.float32([[16, 16, 32, 32]]), np.int64([0])))
    arguments = {"data": tmp_path / "data.yaml", "imgsz": 64, "batch": 1, "cache": cache}
    trainer = train_until("on_train_start", YOLO("ms-p2-yolov8n.yaml"), **arguments)
    for dataset in (trainer.train_loader.dataset, trainer.test_loader.dataset):
        assert np.array_equal(dataset.get_image_and_label(0)["img"], read_image(path)) and read_image(path).mean() > 100


@pytest.mark.parametrize("stage", ["on_train_epoch_start", "on_fit_epoch_end"], ids=["saving", "stripping"])
def test_a_full_disk_leaves_the_last_checkpoint(scenes, tmp_path, monkeypatch, stage):
    def write_part(path, error):
        with open(path, "wb") as file:
            file.write(b"PK")
        raise error

    def fill_disk(trainer):
        if trainer.epoch == 1:
            save = torch.save
            monkeypatch.setattr(Path, "write_bytes", lambda path, _: write_part(path, OSError(28, "No space left")))
            monkeypatch.setattr(
                torch, "save", lambda x, f: save(x, f) if hasattr(f, "write") else write_part(f, RuntimeError("failed"))
            )

    model = YOLO("ms-p2-yolov8n.yaml")
    model.add_callback(stage, fill_disk)
    with pytest.raises(OSError):
        model.train(data=scenes, imgsz=64, save_dir=tmp_path / "run", **QUICK | {"epochs": 2, "fraction": [3, 1]})
    assert sorted(path.name for path in (tmp_path / "run/weights").iterdir()) == ["best.pt", "last.pt"]
    assert YOLO(tmp_path / "run/weights/last.pt").ckpt["epoch"] == (stage == "on_fit_epoch_end")


def test_cache_ram_is_bounded_by_the_available_memory(scenes, monkeypatch):
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**5))
    trainer = train_until("on_train_start", YOLO("ms-p2-yolov8n.yaml"), data=scenes, tile=64, cache="ram")
    dataset = trainer.train_loader.dataset
    for index in range(60):
        dataset[index]
    assert len(dataset.sampler.pool.queue) == 4 and 0 < len(dataset.image_cache) <= 4


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, (96, 1.5)),
        ({"tile": "auto"}, (96, 1.5)),
        ({"imgsz": 64}, (64, 1.5)),
        ({"tile_scale": 1}, (96, 1)),
        ({"tile": 64}, (64, 1)),
    ],
)
def test_further_training_keeps_the_tile_size_and_scale(scene_detector, scenes, arguments, expected):
    model = YOLO(scene_detector)
    TilingMetadata(96, 1.5).store(model.model)
    trainer = train_until("on_train_start", model, data=scenes, **arguments)
    assert trainer.train_loader.dataset.metadata[:2] == expected


def test_a_recipe_file_can_hold_our_arguments(scenes, tmp_path):
    Path(tmp_path / "recipe.yaml").write_text("tile: 64\nfast: false\n")
    trainer = train_until("on_train_start", YOLO("yolov8n.yaml"), data=scenes, cfg=str(tmp_path / "recipe.yaml"))
    assert isinstance(trainer, Trainer) and (trainer.args.imgsz, trainer.args.fast) == (64, False)


@pytest.mark.parametrize("text", ["- tile\n", "tile: [64\n"])
def test_a_recipe_that_is_not_arguments_is_refused(scenes, tmp_path, text):
    Path(tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match="must hold `key: value` lines"):
        YOLO("yolov8n.yaml").train(data=scenes, cfg=str(tmp_path / "recipe.yaml"))


def test_tiles_grow_from_start_tile_and_the_model_records_the_full_size(scene_detector, scenes):
    model, seen = YOLO(scene_detector), []

    def watch(trainer):
        trainer.model.model[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))

    model.add_callback("on_train_start", watch)
    model.train(data=scenes, **QUICK | {"epochs": 4, "batch": 2}, tile=128, start_tile=64, val=False)
    sides = [height for height, width in seen if height == width]
    assert len(sides) == len(seen) and sides == sorted(sides)
    assert [sides.count(side) for side in (64, 96, 128)] == pytest.approx(
        [fraction * len(sides) for fraction in (0.275, 0.275, 0.45)], abs=2
    )
    assert set(sides) == {64, 96, 128} and model.model.yaml["trained_on_windows"]["window"] == 128
