"""The base of datasets in which one sample is one full image."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.data.utils import get_split_fraction

from yolo_ext.data.dataset import list_images
from yolo_ext.errors import InputError
from yolo_ext.resources import count_loader_workers, get_cache_budget
from yolo_ext.tasks.common.resizing import align_input_size
from yolo_ext.training.augment import Augment

_CACHED_BYTES_PER_PIXEL = 4  # three for the image, and at most one for its target


class FullImageDataset(torch.utils.data.Dataset):
    """The images of one split, resized to the network's input.

    Args:
        split_paths: The split's entry in data.yaml: a directory, a list file, or a list of those.
        data: The parsed data.yaml.
        args: Ultralytics' arguments.
        is_training: Whether to augment the samples, and to cache them under `cache=`.
    """

    def __init__(self, split_paths: Any, data: dict[str, Any], args: Any, is_training: bool = False) -> None:
        paths = [Path(path) for path in (split_paths if isinstance(split_paths, list) else [split_paths]) if path]
        image_paths = [image_path for path in paths for image_path in list_images(path, [Path(data["path"])])]
        split = "train" if is_training else args.split
        if not image_paths:
            raise InputError(f"{data['yaml_file']} has no images in the split '{split}'.")
        fraction = get_split_fraction(args.fraction, split)
        image_count = fraction if isinstance(fraction, int) else max(round(fraction * len(image_paths)), 1)
        # Not named `labels`, in which Ultralytics expects boxes.
        self.samples = [(path, self.resolve_target(path, data)) for path in image_paths[:image_count]]
        self.names, self.size_hw = list(data["names"].values()), align_input_size(args.imgsz)
        self.augmentation = Augment(args) if is_training else None
        self.cache_budget = get_cache_budget() if args.cache and is_training else 0
        self.cache: dict[int, dict[str, Any]] = {}

    def resolve_target(self, image_path: Path, data: dict[str, Any]) -> Any:
        """Return the label of an image, or its path. It runs at construction, so a missing label fails early."""
        raise NotImplementedError

    def load_sample(self, image_path: Path, target: Any) -> dict[str, Any]:
        """Return the resized BGR array as `img`, and the targets. Tensors are stacked in a batch."""
        raise NotImplementedError

    def augment_sample(self, sample: dict[str, Any], augmentation: Augment) -> dict[str, Any]:
        """Return the entries that `augmentation` changes, without modifying `sample`."""
        return {"img": augmentation(sample["img"], None)[0]}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image_path, target = self.samples[index]
        sample = self.cache.get(index) or self.load_sample(image_path, target)
        sample_bytes = _CACHED_BYTES_PER_PIXEL * self.size_hw[0] * self.size_hw[1]
        if (len(self.cache) + 1) * sample_bytes <= self.cache_budget / count_loader_workers():
            self.cache[index] = sample
        if self.augmentation:
            sample = sample | self.augment_sample(sample, self.augmentation)
        rgb_chw = np.ascontiguousarray(sample["img"].transpose(2, 0, 1)[::-1])
        return sample | {"img": torch.from_numpy(rgb_chw), "im_file": str(image_path)}

    @staticmethod
    def collate_fn(samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = {key: [sample[key] for sample in samples] for key in samples[0]}
        return {key: torch.stack(values) if torch.is_tensor(values[0]) else values for key, values in batch.items()}
