"""`val` for `AttributeClassify`: Ultralytics' multi-label validator, with metrics that exclude unknown labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.models.yolo.classify import ClassificationValidator
from ultralytics.utils import LOGGER

from yolo_ext.tasks.common.full_image_validator import FullImageValidator, ValidationMetrics
from yolo_ext.tasks.multilabel.dataset import AttributeDataset
from yolo_ext.tasks.multilabel.metrics import build_attribute_table, match_attributes, score_attributes


class AttributeValidator(FullImageValidator, ClassificationValidator):
    """Ultralytics collects `pred` and `targets`, gathers them from the DDP ranks, and plots the batches."""

    dataset_class = AttributeDataset

    def build_empty_metrics(self, names: list[str]) -> ValidationMetrics:
        no_images = np.zeros((0, len(names)))
        return _flatten_metrics(score_attributes(no_images, no_images, names))

    def init_metrics(self, model: Any) -> None:
        self.data["multi_label"] = True
        super().init_metrics(model)
        self.names = self.data["names"]
        self.output_indices = match_attributes(list(model.names.values()), list(self.names.values()))

    def postprocess(self, preds: Any) -> Tensor:
        return super().postprocess(preds)[:, self.output_indices]

    def update_metrics(self, preds: Tensor, batch: dict[str, Any]) -> None:
        super().update_metrics(preds, {"cls": batch["attributes"]})

    def get_stats(self) -> dict[str, float]:
        self.metrics = _flatten_metrics(self._compute_metrics(scale=1))
        return dict(self.metrics.results_dict)

    def print_results(self) -> None:
        title = f"{sum(map(len, self.targets))} images, in percent"
        LOGGER.info(build_attribute_table(title, {"": self._compute_metrics(scale=100)}).to_text())

    def _compute_metrics(self, scale: float) -> dict[str, Any]:
        probabilities, ground_truth = torch.cat(self.pred).numpy(), torch.cat(self.targets).numpy()
        return score_attributes(probabilities, ground_truth, list(self.names.values()), scale)


def _flatten_metrics(metrics: dict[str, Any]) -> ValidationMetrics:
    """Convert the result of `score_attributes`. The fitness is the average of the mean accuracy and the mean F1."""
    keys = ("accuracy", "f1")
    columns = {f"mean_{key}": metrics[key] for key in keys}
    columns |= {f"{key}({name})": values[key] for key in keys for name, values in metrics["each"].items()}
    return ValidationMetrics(columns, fitness=sum(metrics[key] or 0 for key in keys) / len(keys))
