"""The base of validators on a `FullImageDataset`, and the metrics object that they return."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from ultralytics.data import build_dataloader

from yolo_ext.tasks.common.full_image_dataset import FullImageDataset
from yolo_ext.tasks.common.resizing import align_input_size
from yolo_ext.tasks.common.validator import OptimizedValidator


class ValidationMetrics:
    """What `YOLO.val` returns. Each metric is an attribute and an entry of `results_dict`; an undefined one is NaN."""

    def __init__(self, metrics: Mapping[str, float | None], fitness: float = 0.0) -> None:
        values = {name: math.nan if value is None else value for name, value in metrics.items()}
        vars(self).update(values)
        # Ultralytics writes the header of results.csv without quoting.
        columns = {"metrics/" + re.sub(r'[,;"\s]+', " ", name): value for name, value in values.items()}
        self.keys, self.fitness, self.results_dict = list(columns), fitness, columns | {"fitness": fitness}


class FullImageValidator(OptimizedValidator):
    dataset_class: type[FullImageDataset]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.args.imgsz = align_input_size(self.args.imgsz)[0]  # Ultralytics warms up at this size
        if self.dataloader:  # a trainer reads the columns of results.csv before the first validation
            self.metrics = self.build_empty_metrics(self.dataloader.dataset.names)

    def build_empty_metrics(self, names: list[str]) -> ValidationMetrics:
        """Return undefined metrics for a dataset with these class names."""
        raise NotImplementedError

    def get_dataloader(self, dataset_path: Any, batch_size: int) -> Any:
        dataset = self.dataset_class(dataset_path, self.data, self.args)
        return build_dataloader(dataset, batch_size, self.args.workers, shuffle=False, device=self.device)

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        images = batch["img"].to(self.device, torch.float16 if self.args.quantize == 16 else torch.float32)
        return {**self.preprocess_targets(batch), "img": images / 255}

    def get_desc(self) -> str:
        return "Validating"
