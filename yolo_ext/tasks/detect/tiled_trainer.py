"""Trains a detector on tiles that are cropped from the full-resolution images, and validates on those images."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from ultralytics.utils import LOCAL_RANK, LOGGER, colorstr
from ultralytics.utils.torch_utils import torch_distributed_zero_first

from yolo_ext.config import Config
from yolo_ext.data.dataset import get_dataset_tiling
from yolo_ext.tasks.detect.datasets import FullResolutionDataset, build_dataset, build_full_resolution_loader
from yolo_ext.tasks.detect.tile_dataset import TileDataset
from yolo_ext.tasks.detect.tiled_validator import TiledValidator
from yolo_ext.tasks.detect.trainer import Trainer
from yolo_ext.tiling.autotile import recommend_tiling, sample_image_indices
from yolo_ext.tiling.metadata import TilingMetadata
from yolo_ext.tiling.policy import PROGRESSIVE_RESIZING_FRACTION
from yolo_ext.training.probes import Probes


class TiledTrainer(Trainer):
    validator_class = TiledValidator

    def resolve_config(self, config: Config) -> Config:
        config = config.with_dataset(get_dataset_tiling(self.data), self._recommend_tiling)
        # `tile` is stored in a form that Ultralytics accepts on resuming.
        self.args.imgsz, self.args.tile, self.args.tile_scale = config.imgsz, config.imgsz, config.tile_scale
        return config

    def _recommend_tiling(self) -> tuple[int, float]:
        with torch_distributed_zero_first(LOCAL_RANK):
            dataset = build_dataset(FullResolutionDataset, self.args, self.data, self.data["train"], "train")
        return recommend_tiling([dataset.get_annotations(index) for index in sample_image_indices(len(dataset))])

    def describe_tiling(self, dataset: Any) -> TilingMetadata:
        return dataset.metadata._replace(scale=dataset.metadata.scale * self.config.dataset_scale)

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Resizes the bytes, which is ten times as fast as the floats on a CPU. The labels are normalized."""
        sides = range(self.config.start_tile or self.args.imgsz, self.args.imgsz, 32)
        stage = int(self.get_progress() / PROGRESSIVE_RESIZING_FRACTION * len(sides))
        if stage < len(sides):
            batch["img"] = F.interpolate(batch["img"], sides[stage], mode="bilinear", antialias=True)
        return super().preprocess_batch(batch)

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        if mode != "train":
            return build_dataset(FullResolutionDataset, self.args, self.data, img_path, mode)
        dataset = build_dataset(TileDataset, self.args, self.data, img_path, mode, batch, self.stride)
        LOGGER.info(
            f"{colorstr('tile:')} an epoch is {len(dataset):,} tiles, as many as would cover the "
            f"{len(dataset.labels):,} images once"
        )
        return dataset

    def get_dataloader(self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        if mode == "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        with torch_distributed_zero_first(rank):
            dataset = self.build_dataset(dataset_path, mode)
        return build_full_resolution_loader(dataset, self.args.workers, rank, self.device)

    def finish_setup(self, network: Any) -> None:
        super().finish_setup(network)
        self.train_loader.dataset.first_epoch = self.start_epoch
        if self.config.probe:
            self.replace_method(network, "loss", partial(Probes(network).add_to, network.loss, self.config.probe))

    def label_loss_items(self, loss_items: Any = None, prefix: str = "train") -> Any:
        """Merged detections have no loss, so `results.csv` has no validation losses."""
        if prefix == "val":
            return [] if loss_items is None else {}
        return super().label_loss_items(loss_items, prefix)
