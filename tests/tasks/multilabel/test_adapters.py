"""An attribute model through the `YOLO` object, from training to the benchmark."""

import json
from types import SimpleNamespace

import pytest
from blobs import write_scans
from full_image_runs import CONVERGING_RUN, SHORT_BENCHMARK, read_results_csv
from ultralytics import YOLO

from yolo_ext.bench.benchmark import RowsFailed, benchmark
from yolo_ext.data.prepare import prepare


@pytest.fixture(scope="module")
def trained(attribute_model_yaml, attribute_data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("multilabel") / "run"
    arguments = CONVERGING_RUN | {"epochs": 20, "save_dir": str(run_directory)}
    YOLO(attribute_model_yaml).train(data=attribute_data, **arguments)
    checkpoint = run_directory / "weights/best.pt"
    return SimpleNamespace(
        directory=run_directory, checkpoint=checkpoint, export=YOLO(checkpoint).export(format="onnx")
    )


def test_training_converges_and_the_export_has_the_same_metrics(trained, attribute_data):
    columns = {f"metrics/{key}" for key in ("mean_accuracy", "mean_f1", "accuracy(green)", "f1(blue)")}
    assert columns < set(read_results_csv(trained.directory)[-1])
    metrics = YOLO(trained.checkpoint).val(plots=True)
    assert metrics.mean_accuracy > 0.85
    assert {path.name for path in metrics.save_dir.iterdir()} == {"val_batch0_labels.jpg", "val_batch0_pred.jpg"}
    assert YOLO(trained.export).val(data=attribute_data.parent, plots=False).results_dict == metrics.results_dict


def test_validation_matches_attributes_by_name_and_excludes_unknown_labels(trained, tmp_path):
    labels = write_scans(tmp_path / "source", 12)
    # The columns are in reverse order, and `blue` is unknown wherever it is visible.
    rows = [f"scan{index}.png,{'' if blue else 0},{green}\n" for index, (green, blue) in enumerate(labels)]
    (tmp_path / "source/table.csv").write_text("image,blue,green\n" + "".join(rows))
    data = prepare(tmp_path / "source", tmp_path / "dataset", labels=tmp_path / "source/table.csv", ratios="2,1")
    metrics = YOLO(trained.checkpoint).val(data=data, split="train", plots=False).results_dict
    assert min(metrics["metrics/accuracy(blue)"], metrics["metrics/accuracy(green)"]) > 0.85


def test_benchmark_reports_the_metrics_of_validation(trained, attribute_data, tmp_path):
    expected_f1 = 100 * YOLO(trained.checkpoint).val(plots=False).mean_f1
    report = benchmark([trained.checkpoint, trained.export], attribute_data, tmp_path / "out", **SHORT_BENCHMARK)
    assert [row["attributes"]["f1"] for row in report["models"]] == pytest.approx([expected_f1] * 2)
    assert report["majority"]["accuracy"] < 70


def test_benchmark_fails_on_a_dataset_of_masks(trained, mask_data, tmp_path):
    with pytest.raises(RowsFailed):
        benchmark([trained.checkpoint], mask_data, tmp_path / "out", **SHORT_BENCHMARK)


def test_results_list_every_attribute(trained, attribute_source, tmp_path):
    arguments = {"save": True, "save_txt": True, "save_dir": str(tmp_path / "out")}
    for model in (trained.checkpoint, trained.export):
        (result,) = YOLO(model).predict(attribute_source / "scan3.png", **arguments)
        assert list(result.cpu().attributes) == ["green", "blue"] and min(result.attributes.values()) > 0.5
        assert [row["name"] for row in json.loads(result.to_json())] == ["green", "blue"]
        assert (result.plot() != result.orig_img).any() and (result.plot(probs=False) == result.orig_img).all()
    assert (tmp_path / "out/labels/scan3.txt").read_text().split()[1::2] == ["green", "blue"]
