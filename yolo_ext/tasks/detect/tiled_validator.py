"""`val` on tiles: Ultralytics' loop and metrics on the full-resolution images, with a `Detector` as its model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.utils import LOGGER, RANK

from yolo_ext import compat
from yolo_ext.config import Config
from yolo_ext.data.dataset import get_dataset_tiling
from yolo_ext.inference.backends import configure_export, load_backend
from yolo_ext.inference.detector import Detector
from yolo_ext.io.raster import make_thumbnail
from yolo_ext.metrics.boxes import Truth, from_xyxy
from yolo_ext.metrics.matching import Matcher
from yolo_ext.tasks.detect.datasets import FullResolutionDataset, build_dataset, build_full_resolution_loader
from yolo_ext.tasks.detect.image_batch import ImageBatch
from yolo_ext.tasks.detect.validator import Validator

_PLOT_SIDE = 1920
_MAX_CONFUSION_PAIRS = 10**8  # Ultralytics' confusion matrix takes about 30 bytes for each


class DetectorModule(nn.Module):
    """A `Detector` in the form of the model that Ultralytics' validator calls."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector, self.names, self.stride = detector, detector.names, torch.tensor([detector.backend_info.stride])

    def forward(self, batch: ImageBatch | Tensor, augment: bool = False) -> Tensor:
        """Return the (N, 6) rows of a batch of one image. A tensor is Ultralytics' warm-up."""
        if isinstance(batch, Tensor):
            return batch.new_zeros(0, 6)
        (detections,) = self.detector.detect(batch.images)
        return torch.from_numpy(detections.to_rows())

    def loss(self, batch: Any, preds: Any) -> tuple[None, dict[str, Tensor]]:
        """Merged detections have no loss."""
        return None, {}


class TiledValidator(compat.MatchingHook, Validator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.args.augment = False  # the detector serves it

    def get_model(self, model: Any, trainer: Any = None) -> DetectorModule:
        config = replace(self.config, augment=False) if trainer else self.config
        network = trainer.ema.ema if trainer else model or self.args.model
        device = trainer.device if trainer else self.device if RANK != -1 else self.args.device
        backend = load_backend(
            network, config, device, channels_last=self.args.channels_last, end2end=self.args.nms is False
        )
        configure_export(backend, network, config)
        self.detector, self._base_config = Detector(backend, config), config
        self.args.quantize = None  # the detector serves it; under 16, Ultralytics would convert the `ImageBatch`
        return DetectorModule(self.detector)

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        dataset = build_dataset(FullResolutionDataset, self.args, self.data, dataset_path, "val")
        if len(self.names) < self.data["nc"] and not self.args.single_cls:
            LOGGER.warning(f"The model has {len(self.names)} classes. Labels of the dataset's others are not scored.")
            dataset.update_labels(list(range(len(self.names))))
        return build_full_resolution_loader(dataset, self.args.workers, -1, self.device)

    def init_metrics(self, model: Any) -> None:
        config = self._base_config.with_dataset(get_dataset_tiling(self.data))
        if self.args.single_cls and len(model.names) == 1:  # `classes` then selects the labels that it merges
            config = replace(config, classes=None)
        self.detector.configure(config)
        super().init_metrics(model)

    def resolve_config(self, backend: Any) -> Config:
        return self.detector.config

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        labels = {key: batch[key].to(self.device) for key in ("cls", "bboxes", "batch_idx")}
        return batch | labels | {"img": ImageBatch(list(batch["image"])), "ratio_pad": [((1.0, 1.0), (0, 0))]}

    def postprocess(self, preds: Tensor) -> list[dict[str, Tensor]]:
        rows = preds.to(self.device)
        return [{"bboxes": rows[:, :4], "conf": rows[:, 4], "cls": rows[:, 5], "extra": rows[:, 6:]}]

    def match_detections(self, preds: dict[str, Tensor], labels: dict[str, Any]) -> np.ndarray:
        """Ultralytics' matching, without its table of every label against every detection."""
        rows = torch.column_stack([preds["bboxes"], preds["conf"], preds["cls"]]).cpu().numpy()
        truth = Truth.from_xyxy(labels["bboxes"].cpu().numpy(), labels["cls"].cpu().numpy())
        return Matcher([truth], [from_xyxy(rows)]).match(self.iouv.numpy(), np.ones(len(rows), bool), truth.crowd) >= 0

    def update_metrics(self, preds: list[dict[str, Tensor]], batch: dict[str, Any]) -> None:
        plots = self.args.plots
        if plots and len(preds[0]["cls"]) * len(batch["cls"]) > _MAX_CONFUSION_PAIRS:
            LOGGER.warning(f"{batch['im_file'][0]} is scored, but has too many boxes for the confusion matrix.")
            self.args.plots = False
        super().update_metrics(preds, batch)
        self.args.plots = plots

    def plot_val_samples(self, batch: dict[str, Any], ni: int) -> None:
        super().plot_val_samples(batch | {"img": _make_plot_tensor(batch["img"])}, ni)

    def plot_predictions(self, batch: dict[str, Any], preds: list[Any], ni: int, max_det: int | None = None) -> None:
        thumbnail = _make_plot_tensor(batch["img"])
        boxes = preds[0]["bboxes"] * max(thumbnail.shape[2:]) / max(batch["ori_shape"][0])
        super().plot_predictions(batch | {"img": thumbnail}, [preds[0] | {"bboxes": boxes}], ni, max_det)


def _make_plot_tensor(batch: ImageBatch) -> Tensor:
    return torch.from_numpy(make_thumbnail(batch.images[0], _PLOT_SIDE)).flip(2).permute(2, 0, 1)[None].float() / 255
