"""`yolo-ext score`."""

import json
from pathlib import Path
from typing import Any

from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.errors import InputError
from yolo_ext.io.directories import find_images
from yolo_ext.io.output import check_output_directory, stage_output, write_json
from yolo_ext.metrics import visdrone
from yolo_ext.metrics.boxes import BoxMetrics
from yolo_ext.metrics.coco import detection_cap
from yolo_ext.metrics.detections import DatasetDetections
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.results import check_json_keys, read_results
from yolo_ext.metrics.table import Table, format_metrics
from yolo_ext.metrics.text_results import write_text_results
from yolo_ext.registry import find_task
from yolo_ext.telemetry import suspend_telemetry

PROTOCOLS = {"visdrone": "Official VisDrone protocol", "coco": "COCO protocol"}
COCO_COLUMNS = ("objects", "precision", "recall", "AP", "AP50", "AP75", "AR")


def score(
    data: str | Path,
    results: str | Path | None = None,
    model: str | Path | None = None,
    protocol: str | None = None,
    out: str | Path | None = None,
    split: str = "val",
    save: str | Path | None = None,
    max_det: int | None = None,
    annotations: str | Path | None = None,
    first_class: int | None = None,
    tile: str | None = None,
    imgsz: int | None = None,
    iou: float | None = None,
    device: str | None = None,
    tile_scale: float | None = None,
    augment: bool | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Score detections, or a model, by the official VisDrone protocol or by COCO's.

    Every object of an image with no result is a false negative. A result for an image outside the split is an error.

    Args:
        data: The dataset's YAML. With model= and save=, it may be a directory of unlabelled images.
        results: A directory of text files, in the VisDrone challenge's format or YOLO's, or a COCO JSON file.
        model: A checkpoint or an export to run in float32, instead of results=.
        protocol: visdrone or coco. By default visdrone for a dataset prepared from VisDrone's files and with its class
            names, else coco.
        out: A JSON file for the metrics, in percent.
        split: train, val or test.
        save: A directory for the detections in the challenge's format, ready to submit.
        max_det: The maximum number of boxes that a model returns for an image, and that COCO counts for a class in it.
            By default 1000, or twice the objects of the most crowded image.
        annotations: The COCO file that the image and category ids of COCO JSON results refer to.
        first_class: The category_id of the first class, 0 or 1, in COCO JSON results without names.
        tile: With model=, auto, a tile size or none, as in `yolo predict fast=True`.
        imgsz: With model=, as in `yolo predict`.
        iou: With model=, the NMS threshold. By default 0.7, or 0.6 in tiled inference.
        device: With model=, cpu or the index of a CUDA device.
        tile_scale: With model=, as in `yolo predict`.
        augment: With model=, as in `yolo predict`.
        threads: With model=, the number of CPU threads.

    Returns:
        The JSON document that `out` receives. It holds no metrics if the images have no labels.
    """
    overrides: dict[str, Any] = {"tile": tile, "imgsz": imgsz, "iou": iou, "tile_scale": tile_scale}
    overrides |= {"augment": augment, "device": device, "threads": threads}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    _check_arguments(results, model, overrides, max_det)
    check_json_keys([Path(results)] if results else [], annotations, first_class)
    dataset = _read_dataset(Path(data), split, allows_directory=bool(model and save))
    protocol = _select_protocol(protocol, dataset, bool(save and not out), bool(max_det and results))
    _check_outputs(out, save, [*dataset.images, *(Path(path) for path in (data, results, model) if path)])
    if results:
        detections = read_results(Path(results), dataset, annotations, first_class)
    else:
        detections = _run_model(str(model), dataset, overrides | {"max_det": max_det or detection_cap(dataset.truths)})
    report = {"source": detections.source, "data": str(data), "split": split, "images": len(dataset.images)}
    if protocol:
        report = _report_metrics(protocol, dataset, detections, max_det) | report
    if save:
        _save_detections(detections, dataset, Path(save))
    if out:
        write_json(Path(out), report)
    return report


def _check_arguments(results: object, model: object, overrides: dict[str, Any], max_det: int | None) -> None:
    if bool(results) == bool(model):
        raise InputError("Give either results= with detections, or model= to compute them.")
    if results and overrides:
        raise InputError(f"{next(iter(overrides))}= applies only with model=.")
    if max_det is not None and max_det < 1:
        raise InputError(f"max_det={max_det} must be 1 or more.")


def _read_dataset(data: Path, split: str, allows_directory: bool) -> EvaluationDataset:
    if allows_directory and data.is_dir() and not (data / "data.yaml").exists():
        return EvaluationDataset(find_images(data), [], str(data))
    dataset = EvaluationDataset.read(data, split)
    if not find_task(label_kind=dataset.kind, has_boxes=True):
        raise InputError(f"{data} has {dataset.kind}, not boxes. `yolo val` and `yolo-ext benchmark` score those.")
    return dataset


def _select_protocol(
    protocol: str | None, dataset: EvaluationDataset, allows_unlabelled: bool, has_max_det: bool
) -> str | None:
    """Return None if the images have no labels and the detections are only saved."""
    if protocol is not None and protocol.lower() not in PROTOCOLS:
        raise InputError(f"protocol={protocol} must be visdrone or coco.")
    if not dataset.is_labelled:
        if allows_unlabelled and not protocol:
            return None
        raise InputError(f"{dataset.title} has no labelled object to score against.")
    protocol = (protocol or dataset.default_protocol).lower()
    if protocol == "visdrone" and not dataset.is_visdrone:
        raise InputError(
            f"protocol=visdrone needs the original annotation of every image in {dataset.title}, for its ignored "
            "regions. `yolo-ext prepare` keeps them when it reads VisDrone's own layout. Otherwise use protocol=coco."
        )
    if protocol == "visdrone" and has_max_det:
        raise InputError("max_det= does not apply to protocol=visdrone, whose caps are fixed.")
    return protocol


def _check_outputs(out: str | Path | None, save: str | Path | None, inputs: list[Path]) -> None:
    if save:
        check_output_directory(Path(save), inputs, (".txt",))
        if out and Path(out).resolve().is_relative_to(Path(save).resolve()):
            raise InputError(f"out={out} is inside save={save}, which holds only the detections.")
    if out and Path(out).exists() and not _is_replaceable(Path(out)):
        raise InputError(f"out={out} exists and is not an earlier score. Name a new file, such as score.json.")


def _is_replaceable(path: Path) -> bool:
    try:
        return not path.read_bytes() or {"protocol", "source", "AP"} <= json.loads(path.read_bytes()).keys()
    except OSError, ValueError, AttributeError:
        return False


@suspend_telemetry()
def _run_model(model: str, dataset: EvaluationDataset, overrides: dict[str, Any]) -> DatasetDetections:
    from yolo_ext.inference.detector import load_detector
    from yolo_ext.inference.models import is_untrained
    from yolo_ext.tasks.detect.metrics import detect_dataset

    if is_untrained(model):
        raise InputError(f"model={model} has no weights to score. Train it first.")
    detector = load_detector(model, "score", **overrides)
    detector.configure(detector.config.with_dataset(dataset.tiling))
    print(f"Configuration: {detector.config.describe()}")
    return detect_dataset(detector, dataset, model)


def _report_metrics(
    protocol: str, dataset: EvaluationDataset, detections: DatasetDetections, max_det: int | None
) -> dict[str, Any]:
    """Print the metrics, and return them with their notes as JSON data."""
    if protocol == "visdrone":
        metrics, notes = dataset.visdrone(detections), detections.notes + detections.describe_classes(NAMES)
    else:
        metrics = dataset.coco(detections, max_det).compute_metrics()
        notes = detections.notes + detections.describe_classes(dataset.names) + dataset.notes
    print(_build_table(metrics, dataset, notes).to_text())
    return metrics.to_dict() | {"notes": notes}


def _build_table(metrics: BoxMetrics, dataset: EvaluationDataset, notes: list[str]) -> Table:
    title = f"{PROTOCOLS[metrics.protocol]}, in percent, on {len(dataset.images)} images: {dataset.title}"
    groups = [("all", metrics.overall), *metrics.classes.items()]
    columns: tuple[str, ...] = visdrone.KEYS
    if metrics.sizes:
        columns, groups = COCO_COLUMNS, groups + [(f"({size})", values) for size, values in metrics.sizes.items()]
        notes = [
            f"Up to {metrics.max_det} detections of a class count in an image. Precision and recall are at IoU 0.5 "
            f"and confidence {metrics.confidence:.3f}, which gives the best F1.",
            *notes,
        ]
    rows = [[name, *format_metrics(values, columns)] for name, values in groups]
    return Table(title, ["class", *columns], rows, notes)


def _save_detections(detections: DatasetDetections, dataset: EvaluationDataset, save: Path) -> None:
    with stage_output(save) as directory:
        notes = write_text_results(directory, detections, dataset)
    print(f"Wrote {len(dataset.images)} files in the VisDrone challenge's format to {save}", *notes, sep="\n")
