"""Scores a detector, or another tool's detections, by the COCO and VisDrone protocols."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from tqdm import tqdm

from yolo_ext.config import SCORING_CONF, Config
from yolo_ext.inference.detector import Detector, load_detector
from yolo_ext.inference.models import describe_model
from yolo_ext.metrics import visdrone
from yolo_ext.metrics.boxes import from_xyxy
from yolo_ext.metrics.coco import SIZES, detection_cap
from yolo_ext.metrics.detections import DatasetDetections, match_classes
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.results import read_results
from yolo_ext.metrics.table import Table, format_metrics
from yolo_ext.structures import Detections
from yolo_ext.tasks.common.evaluation import Column, Evaluation, Evaluator
from yolo_ext.tasks.common.model_runner import ModelRunner, PredictorRunner, has_fast_path
from yolo_ext.tasks.detect.error_images import draw_error_images

_MAX_NEGLIGIBLE_SCORE = 0.05  # no note if `max_det` drops only boxes up to this score
_SUMMARY_KEYS = ("AP50", "AP", "precision", "recall")
_COCO_NOTE = "Accuracy is in percent. Precision and recall are at IoU 0.5 and each row's best-F1 confidence."
_VISDRONE_NOTE = "Only the VisDrone columns exclude the ignored regions. Elsewhere a box in one is a false positive."


class UpstreamDetector(PredictorRunner):
    """Ultralytics' own letterbox, forward pass and NMS."""

    def detect(self, images: Iterable[Path]) -> Iterator[Detections]:
        return (Detections.from_rows(result.boxes.data.float().cpu().numpy()) for result in super().detect(images))


class BoxEvaluator(Evaluator):
    metric_keys = (*_SUMMARY_KEYS, "coco", "visdrone")
    columns = (
        Column("Precision", "precision", digits=1),
        Column("Recall", "recall", digits=1, note=_COCO_NOTE),
        Column("COCO mAP50", "AP50", is_charted=True),
        Column("COCO mAP50-95", "AP", is_charted=True),
        Column("VisDrone AP50", "visdrone.AP50"),
        Column("VisDrone AP", "visdrone.AP", note=_VISDRONE_NOTE),
    )
    paper_metrics: ClassVar = {"precision": "precision", "recall": "recall", "AP50": "mAP50", "AP": "mAP50-95"}
    untrained_note = "Untrained: speed only. It returns no boxes, so the trained model will be slightly slower."
    reads_results = True

    @staticmethod
    def load_runner(model: Any, arguments: Mapping[str, Any]) -> ModelRunner:
        config = Config.resolve("benchmark", arguments, describe_model(model))
        if config.tile or (config.fast and has_fast_path(model)):
            return load_detector(model, "benchmark", **arguments)
        return UpstreamDetector(model, arguments)

    def get_default_max_det(self) -> int:
        return detection_cap(self.dataset.truths)

    def evaluate_model(self, runner: ModelRunner, name: str) -> Evaluation:
        config = runner.config
        runner.configure(config.with_arguments({"conf": SCORING_CONF}))
        detections = detect_dataset(cast(Detector, runner), self.dataset, name)
        runner.configure(config)
        return self._score_detections(detections, config.max_det)

    def evaluate_results(
        self, path: Path, max_det: int | None, annotations: str | Path | None, first_class: int | None
    ) -> Evaluation:
        return self._score_detections(read_results(path, self.dataset, annotations, first_class), max_det)

    @staticmethod
    def build_tables(evaluations: Mapping[str, Evaluation]) -> list[Table]:
        small, medium = SIZES["small"][1], SIZES["medium"][1]
        size_note = f"Small is up to {small} and medium up to {medium} square pixels of the original image."
        visdrone_rows = [
            [name, *format_metrics(evaluation.metrics["visdrone"], visdrone.KEYS)]
            for name, evaluation in evaluations.items()
            if evaluation.metrics["visdrone"]
        ]
        return [
            _build_group_table("Size", "sizes", evaluations)._replace(notes=[size_note]),
            _build_group_table("Class", "classes", evaluations),
            Table("Official VisDrone protocol", ["Model", *visdrone.KEYS], visdrone_rows),
        ]

    def _score_detections(self, detections: DatasetDetections, max_det: int | None) -> Evaluation:
        dataset = self.dataset
        coco = dataset.coco(detections, max_det)
        summary = coco.compute_metrics().to_dict()
        official = dataset.visdrone(detections).to_dict() if dataset.default_protocol == "visdrone" else None
        return Evaluation(
            metrics={key: summary[key] for key in _SUMMARY_KEYS} | {"coco": summary, "visdrone": official},
            notes=detections.notes + detections.describe_classes(dataset.names),
            pr_curves=coco.curves(),
            error_images=draw_error_images(coco, dataset),
        )


def detect_dataset(detector: Detector, dataset: EvaluationDataset, source: str) -> DatasetDetections:
    """Run `detector` on every image of `dataset`. `source` names the model in the progress bar and in messages."""
    names, max_det = [str(name) for _, name in sorted(detector.names.items())], detector.config.max_det
    match_classes(names, dataset.names, source)  # raises before inference if they share no class
    image_rows, capped_count = [], 0
    progress = tqdm(detector.detect(dataset.images), source, len(dataset.images), False, unit="image", disable=None)
    for detections in progress:
        rows = from_xyxy(detections.to_rows())
        image_rows.append(np.column_stack([rows[:, :4].round(3), rows[:, 4:].round(7)]))  # the precision of `save=`
        capped_count += len(rows) >= max_det and bool(detections.scores.min() > _MAX_NEGLIGIBLE_SCORE)
    note = f"On {capped_count} images max_det={max_det} cut off boxes of confidence above {_MAX_NEGLIGIBLE_SCORE}."
    return DatasetDetections(image_rows, names, source, notes=[f"{note} Raise it."] if capped_count else [])


def _build_group_table(heading: str, section: str, evaluations: Mapping[str, Evaluation]) -> Table:
    """Return one row for each model in each group of the COCO summary's `section` that has objects."""
    groups = {name: evaluation.metrics["coco"][section] for name, evaluation in evaluations.items()}
    rows = [
        [group, name, *format_metrics(groups[name][group], ("objects", "precision", "recall", "AP50", "AP"))]
        for group in next(iter(groups.values()))
        for name in groups
        if groups[name][group]["objects"]
    ]
    header = [heading, "Model", "Objects", "Precision", "Recall", "mAP50", "mAP50-95"]
    return Table(f"By {heading.lower()}, COCO protocol", header, rows)
