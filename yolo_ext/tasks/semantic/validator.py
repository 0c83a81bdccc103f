"""`val` for `BinarySemanticSegment`. Each mask is scored at the size of its source image."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils import LOGGER, RANK
from ultralytics.utils.plotting import plot_images

from yolo_ext.tasks.common.full_image_validator import FullImageValidator, ValidationMetrics
from yolo_ext.tasks.semantic.dataset import MaskDataset
from yolo_ext.tasks.semantic.metrics import METRIC_KEYS, build_mask_table, count_pixels, score_masks
from yolo_ext.tasks.semantic.results import decode_mask


class MaskValidator(FullImageValidator):
    dataset_class = MaskDataset

    def build_empty_metrics(self, names: list[str]) -> ValidationMetrics:
        return ValidationMetrics(dict.fromkeys(METRIC_KEYS))

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self.pixel_counts: list[np.ndarray] = []

    def update_metrics(self, preds: Tensor, batch: dict[str, Any]) -> None:
        for logits, ground_truth in zip(preds, batch["ground_truth"], strict=True):
            self.pixel_counts.append(count_pixels(decode_mask(logits, ground_truth.shape).cpu().numpy(), ground_truth))

    def gather_stats(self) -> None:
        if RANK != -1 and torch.distributed.is_initialized():
            counts_by_rank: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(counts_by_rank, self.pixel_counts)
            self.pixel_counts = [counts for rank_counts in counts_by_rank for counts in rank_counts]

    def get_stats(self) -> dict[str, float]:
        metrics = score_masks(self.pixel_counts)
        self.metrics = ValidationMetrics(metrics, fitness=metrics["dice_per_image"])
        return dict(self.metrics.results_dict)

    def print_results(self) -> None:
        percentages = {key: 100 * getattr(self.metrics, key) for key in METRIC_KEYS}
        LOGGER.info(build_mask_table(f"{len(self.pixel_counts)} images, in percent", {"": percentages}).to_text())

    def plot_val_samples(self, batch: dict[str, Any], ni: int) -> None:
        self._plot_masks(batch, batch["semantic_mask"], f"val_batch{ni}_labels.jpg")

    def plot_predictions(self, batch: dict[str, Any], preds: Tensor, ni: int) -> None:
        self._plot_masks(batch, preds[:, 0].gt(0).byte(), f"val_batch{ni}_pred.jpg")

    def _plot_masks(self, batch: dict[str, Any], masks: Tensor, file_name: str) -> None:
        plot_images(
            {"img": batch["img"], "semantic_mask": masks},
            paths=batch["im_file"],
            fname=self.save_dir / file_name,
            names=self.data["names"],  # with one name, only the foreground is painted
            on_plot=self.on_plot,
            threaded=False,
        )
