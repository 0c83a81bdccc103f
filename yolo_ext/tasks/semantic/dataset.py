"""Images with a binary mask. Both are stretched to the input, as in the polyp segmentation literature."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image
from yolo_ext.tasks.common.full_image_dataset import FullImageDataset
from yolo_ext.tasks.common.resizing import stretch_image
from yolo_ext.tasks.semantic.labels import require_mask
from yolo_ext.tasks.semantic.masks import read_mask, resample_mask
from yolo_ext.training.augment import Augment


class MaskDataset(FullImageDataset):
    """`semantic_mask` has the input's size. In validation, `ground_truth` is the mask at the source image's size."""

    def resolve_target(self, image_path: Path, data: dict[str, Any]) -> Path:
        if data["nc"] != 1:
            raise InputError(f"This model segments 1 foreground class, but {data['yaml_file']} names {data['nc']}.")
        return require_mask(image_path, data.get("masks_dir") or "masks")

    def load_sample(self, image_path: Path, target: Path) -> dict[str, Any]:
        image, resize = read_image(image_path), partial(stretch_image, size_hw=self.size_hw)
        mask = read_mask([target], (image.shape[1], image.shape[0]))
        sample = {"img": resize(image), "semantic_mask": torch.from_numpy(resample_mask(mask, resize))}
        return sample if self.augmentation else sample | {"ground_truth": mask}

    def augment_sample(self, sample: dict[str, Any], augmentation: Augment) -> dict[str, Any]:
        image, mask = augmentation(sample["img"], sample["semantic_mask"].numpy())
        return {"img": image, "semantic_mask": torch.as_tensor(mask)}
