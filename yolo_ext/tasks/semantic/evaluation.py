"""Scores a model's binary masks at the size of each image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from yolo_ext.errors import InputError
from yolo_ext.metrics.table import Table
from yolo_ext.tasks.common.evaluation import Column, Evaluation, Evaluator
from yolo_ext.tasks.common.model_runner import ModelRunner
from yolo_ext.tasks.semantic.labels import require_mask
from yolo_ext.tasks.semantic.masks import read_mask
from yolo_ext.tasks.semantic.metrics import build_mask_table, count_pixels, score_masks

_NOTE = "Accuracy is in percent, at each mask's own size: averaged per image, or pooled over pixels."


class MaskEvaluator(Evaluator):
    metric_keys = ("masks",)
    columns = (
        Column("Dice, per image", "masks.dice_per_image", is_charted=True),
        Column("Dice, pooled", "masks.dice_pooled", note=_NOTE),
        Column("IoU, per image", "masks.iou_per_image"),
        Column("IoU, pooled", "masks.iou_pooled"),
    )
    paper_metrics: ClassVar = {"dice": "Dice"}

    def evaluate_model(self, runner: ModelRunner, name: str) -> Evaluation:
        if len(runner.names) > 2:
            raise InputError(f"It has {len(runner.names)} classes, and only masks of one foreground can be scored.")
        images = self.dataset.images
        results = runner.detect(tqdm(images, name, unit="image", disable=None, leave=False))
        counts = [_count_image_pixels(result, image) for result, image in zip(results, images, strict=True)]
        return Evaluation({"masks": {key: 100 * value for key, value in score_masks(counts).items()}})

    @staticmethod
    def build_tables(evaluations: Mapping[str, Evaluation]) -> list[Table]:
        return [build_mask_table("Masks", {name: each.metrics["masks"] for name, each in evaluations.items()})]


def _count_image_pixels(result: Any, image: Path) -> np.ndarray:
    ground_truth = read_mask([require_mask(image)], result.orig_shape[::-1])
    return count_pixels(result.semantic_mask.data.cpu().numpy(), ground_truth)
