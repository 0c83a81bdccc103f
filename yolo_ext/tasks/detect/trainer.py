"""Trains a detector on full images: Ultralytics' trainer on the fast path, with ignored regions."""

from typing import Any

from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.torch_utils import unwrap_model

from yolo_ext.data.dataset import get_dataset_tiling
from yolo_ext.tasks.common.trainer import OptimizedTrainer
from yolo_ext.tasks.detect.datasets import IgnoredRegionDataset, ResizedImageDataset, build_dataset
from yolo_ext.tasks.detect.validator import Validator
from yolo_ext.tiling.metadata import MODEL_KEY, TilingMetadata


class Trainer(OptimizedTrainer, DetectionTrainer):
    validator_class: Any = Validator

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        if mode != "train":
            return build_dataset(
                ResizedImageDataset, self.args, self.data, img_path, mode, batch, self.stride, rect=True
            )
        return build_dataset(IgnoredRegionDataset, self.args, self.data, img_path, mode, batch, self.stride)

    def get_dataloader(self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        loader = super().get_dataloader(dataset_path, batch_size, rank, mode)
        if mode == "train":  # before the EMA copies the network
            network = unwrap_model(self.model)
            network = getattr(network, "student_model", network)
            network.yaml.pop(MODEL_KEY, None)  # that of the starting checkpoint
            if metadata := self.describe_tiling(loader.dataset):
                metadata.store(network)
        return loader

    def describe_tiling(self, dataset: Any) -> TilingMetadata | None:
        """Return the tiling that this run teaches: that of a dataset of tiles, resized to `imgsz`."""
        tiling = get_dataset_tiling(self.data)
        return tiling and TilingMetadata(self.args.imgsz, tiling.scale * self.args.imgsz / tiling.tile_size)
