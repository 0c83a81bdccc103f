"""Ultralytics' dataset under the pixel rule: with its images resized as usual, or at their own size."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from ultralytics.data import YOLODataset, build_dataloader
from ultralytics.data.utils import get_split_fraction
from ultralytics.utils import colorstr
from ultralytics.utils.ops import xywh2xyxy

from yolo_ext import compat
from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.prepared import read_annotations, read_ignored
from yolo_ext.errors import InputError
from yolo_ext.io.images import blank_regions, read_image
from yolo_ext.io.raster import open_image

_DEEP_SUFFIXES = (".tif", ".tiff", ".png", ".jp2", ".avif")  # formats that may hold more than 8 bits


class ResizedImageDataset(compat.ImageReadingHook, YOLODataset):
    """Reads an image by the same pixel rule as prediction. Ultralytics keeps the high byte, so 12 bits are black."""

    def read_source_image(self, index: int) -> np.ndarray | None:
        return read_image(self.im_files[index]) if self._needs_pixel_rule(index) else None

    def cache_images_to_disk(self, i: int) -> None:
        if not self._needs_pixel_rule(i):
            super().cache_images_to_disk(i)

    def _needs_pixel_rule(self, i: int) -> bool:
        return self.channels == 3 and self.im_files[i].lower().endswith(_DEEP_SUFFIXES)


class IgnoredRegionDataset(ResizedImageDataset):
    """Paints the ignored regions grey, so that what is in them is not taught as background."""

    def get_image_and_label(self, index: int, full: bool = False) -> dict[str, Any]:
        sample = super().get_image_and_label(index, full)
        size_wh = sample["img"].shape[1::-1]
        regions = read_ignored(Path(sample["im_file"]), size_wh)
        blank_regions(sample["img"], regions, xywh2xyxy(self.labels[index]["bboxes"]) * np.tile(size_wh, 2))
        return sample


class FullResolutionDataset(YOLODataset):
    """Ultralytics lists the images and checks their labels; nothing is resized or cached."""

    def __init__(self, *args: Any, data: dict[str, Any], **kwargs: Any) -> None:
        if data.get("channels", 3) != 3:
            raise InputError(f"tile= works on three-channel images, but the data set has channels: {data['channels']}.")
        self.selected_classes = kwargs.get("classes")
        super().__init__(*args, data=data, **kwargs | {"cache": None, "rect": False})

    def get_labels(self) -> list[dict[str, Any]]:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # or Ultralytics calls a very large image corrupt
        try:
            return list(super().get_labels())
        finally:
            Image.MAX_IMAGE_PIXELS = limit

    def get_annotations(self, index: int) -> ImageAnnotations:
        """An image's labels with their polygons and ignored regions, after `classes=` and `single_cls=`."""
        label, keypoint_columns = self.labels[index], math.prod(self.data.get("kpt_shape", [0]))
        annotations = read_annotations(Path(label["im_file"]), label["shape"][::-1], keypoint_columns=keypoint_columns)
        if self.selected_classes is not None:
            rows = np.flatnonzero(np.isin(annotations.classes, self.selected_classes))
            polygons = {
                new: annotations.polygons[old] for new, old in enumerate(rows.tolist()) if old in annotations.polygons
            }
            annotations = replace(
                annotations, boxes=annotations.boxes[rows], classes=annotations.classes[rows], polygons=polygons
            )
        return replace(annotations, classes=annotations.classes * 0) if self.single_cls else annotations

    def __getitem__(self, index: int) -> dict[str, Any]:
        label = self.labels[index]
        image = open_image(label["im_file"])
        return {
            "im_file": label["im_file"],
            "image": image,
            "ori_shape": image.shape[:2],
            "cls": torch.from_numpy(label["cls"]),
            "bboxes": torch.from_numpy(label["bboxes"]),
            "batch_idx": torch.zeros(len(label["cls"])),
        }


def build_dataset(
    cls: type,
    args: Any,
    data: dict[str, Any],
    path: Any,
    mode: str,
    batch: int | None = None,
    stride: int = 32,
    rect: bool | None = None,
) -> Any:
    """Construct a `YOLODataset` subclass for mode "train" or "val". Without `batch` it only lists the labels."""
    is_training = mode == "train"
    return cls(
        path,
        args.imgsz or 640,
        data=data,
        hyp=args,
        augment=is_training and batch is not None,
        batch_size=batch or 1,
        stride=stride,
        pad=0.0 if is_training else 0.5,
        prefix=colorstr(f"{mode}: "),
        fraction=1.0
        if data.get("complete")
        else get_split_fraction(args.fraction, mode if is_training else args.split),
        **{key: getattr(args, key) for key in ("cache", "classes", "single_cls")},
        rect=args.rect if rect is None else rect,
    )


def build_full_resolution_loader(dataset: FullResolutionDataset, workers: int, rank: int, device: torch.device) -> Any:
    """One image at a time and few ahead, since each may be very large."""
    return build_dataloader(dataset, 1, min(workers, 2), shuffle=False, rank=rank, pin_memory=False, device=device)
