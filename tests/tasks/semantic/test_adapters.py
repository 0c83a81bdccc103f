"""DCSS-UNet through the `YOLO` object, from training to the benchmark."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from blobs import blob, save, write_masks
from full_image_runs import CONVERGING_RUN, SHORT_BENCHMARK, SHORT_RUN, read_results_csv
from support import run
from ultralytics import YOLO
from ultralytics.cfg import get_cfg

from yolo_ext.bench.ablate import ablate
from yolo_ext.bench.benchmark import benchmark
from yolo_ext.errors import InputError
from yolo_ext.tasks.semantic.metrics import METRIC_KEYS
from yolo_ext.training.augment import Augment


@pytest.fixture(scope="module")
def trained(mask_data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("semantic") / "run"
    arguments = CONVERGING_RUN | {"epochs": 14, "hsv_v": 0, "erasing": 0, "save_dir": str(run_directory)}
    YOLO("dcss-unet-n.yaml").train(data=mask_data, **arguments)
    checkpoint = run_directory / "weights/best.pt"
    return SimpleNamespace(
        directory=run_directory, checkpoint=checkpoint, export=YOLO(checkpoint).export(format="onnx")
    )


def test_training_converges_and_the_export_has_the_same_dice(trained, mask_data):
    assert {f"metrics/{key}" for key in METRIC_KEYS} < set(read_results_csv(trained.directory)[-1])
    metrics = YOLO(trained.checkpoint).val(plots=True)
    assert metrics.fitness == metrics.dice_per_image > 0.75
    assert (metrics.save_dir / "val_batch0_pred.jpg").is_file()
    export_metrics = YOLO(trained.export).val(data=mask_data, plots=False)
    assert export_metrics.dice_pooled == pytest.approx(metrics.dice_pooled, abs=1e-3)


def test_benchmark_reports_the_metrics_of_validation(trained, mask_data, tmp_path):
    metrics = YOLO(trained.checkpoint).val(plots=False)
    models = [trained.checkpoint, trained.export, "yolo26n-sem.yaml"]
    report = benchmark(models, mask_data, tmp_path / "out", imgsz=64, **SHORT_BENCHMARK)
    for row in report["models"][:2]:
        assert row["masks"] == pytest.approx({key: 100 * getattr(metrics, key) for key in METRIC_KEYS}, abs=0.1)
    assert report["models"][2]["fps"] > 0
    assert "Dice, per image" in (tmp_path / "out/report.html").read_text()


def test_ablation_accepts_an_upstream_model(mask_data, tmp_path):
    rows = [{"name": "ours", "model": "dcss-unet-n-base.yaml", "paper": {"dice": 81.8}}, {"model": "yolo26n-sem.yaml"}]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"rows": rows}))
    report = ablate(tmp_path / "study.yaml", mask_data, tmp_path / "out", **SHORT_RUN)
    assert all(0 <= row["masks"]["dice_per_image"] <= 100 for row in report["models"])
    assert "Paper's Dice" in (tmp_path / "out/table.md").read_text()


def test_a_mask_is_predicted_at_the_size_of_the_source_image(trained, tmp_path):
    image, expected = blob(99, (300, 130))
    source = save(tmp_path / "wide.png", image)
    (result,) = YOLO(trained.checkpoint).predict(source, save=True, save_dir=str(tmp_path / "out"))
    mask = result.semantic_mask.data.numpy()
    assert mask.shape == expected.shape and (mask & expected).sum() > 0.6 * (mask | expected).sum()
    is_painted = (result.cpu().plot() != image).any(2)
    assert (tmp_path / "out/wide.jpg").is_file() and np.array_equal(is_painted, mask > 0)


def test_unprepared_masks_with_value_255_are_foreground_and_a_missing_mask_is_reported(trained, tmp_path):
    write_masks(tmp_path, 3)
    (tmp_path / "data.yaml").write_text("train: images\nval: images\nnames: [polyp]\n")
    assert YOLO(trained.checkpoint).val(data=tmp_path / "data.yaml", plots=False).recall_pooled > 0.6
    (tmp_path / "masks/1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png has no mask"):
        YOLO(trained.checkpoint).val(data=tmp_path / "data.yaml")


def test_training_without_data_prints_the_prepare_command(tmp_path):
    output = run("yolo", "train", "model=dcss-unet-n.yaml", cwd=tmp_path, check=False).stdout
    assert "yolo-ext prepare source=IMAGES_AND_MASKS" in output and "Traceback" not in output


@pytest.mark.parametrize("seed", range(8))
def test_augmentation_warps_and_erases_the_image_and_the_mask_identically(seed):
    np.random.seed(seed)
    overrides = {"degrees": 180, "shear": 22.5, "flipud": 0.5, "erasing": 1.0, "hsv_v": 0.0, "hsv_s": 0.0, "hsv_h": 0.0}
    mask = blob(seed)[1]
    image, augmented_mask = Augment(get_cfg(overrides=overrides))(np.dstack([mask * 255] * 3), mask)
    assert np.array_equal(image[..., 0] > 127, augmented_mask)
    assert augmented_mask.any() and not np.array_equal(augmented_mask, mask)
    assert np.array_equal(mask, blob(seed)[1])
