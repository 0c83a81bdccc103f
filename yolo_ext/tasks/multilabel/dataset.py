"""Images with binary attributes. They are letterboxed, since stretching or cropping would change a mass's shape."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_ext.io.images import read_image
from yolo_ext.tasks.common.full_image_dataset import FullImageDataset
from yolo_ext.tasks.common.resizing import letterbox_image
from yolo_ext.tasks.multilabel.labels import read_attributes


class AttributeDataset(FullImageDataset):
    """`attributes` holds 0, 1 or `UNKNOWN`. `cls` is the boolean multi-hot vector that Ultralytics plots."""

    def resolve_target(self, image_path: Path, data: dict[str, Any]) -> np.ndarray:
        return read_attributes(image_path, data["nc"])

    def load_sample(self, image_path: Path, target: np.ndarray) -> dict[str, Any]:
        image, attributes = letterbox_image(read_image(image_path), self.size_hw), torch.from_numpy(target)
        return {"img": image, "attributes": attributes, "cls": attributes == 1}
