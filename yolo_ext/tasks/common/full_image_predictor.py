"""The base of predictors whose network has one output for each full image."""

from typing import Any

import numpy as np
from torch import Tensor
from ultralytics.engine.results import Results

from yolo_ext.io.pixels import to_bgr8
from yolo_ext.tasks.common.predictor import OptimizedPredictor
from yolo_ext.tasks.common.resizing import align_input_size
from yolo_ext.tasks.common.sources import to_image_list


class FullImagePredictor(OptimizedPredictor):
    streams_lists = True

    def resize_image(self, image: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
        """Resize as the task's dataset does."""
        raise NotImplementedError

    def build_result(self, output: Tensor, image: np.ndarray, path: str) -> Results:
        """Convert the network's `output` for the source `image`."""
        raise NotImplementedError

    def pre_transform(self, im: list[np.ndarray]) -> list[np.ndarray]:
        assert self.config.imgsz, "Config resolves imgsz in every mode except tiled training."
        size_hw = align_input_size(self.config.imgsz)
        return [self.resize_image(to_bgr8(image), size_hw) for image in im]

    def postprocess(self, preds: Any, img: Tensor, orig_imgs: Any) -> list[Results]:
        outputs = preds[0] if isinstance(preds, list | tuple) else preds
        return list(map(self.build_result, outputs, to_image_list(orig_imgs), self.batch[0], strict=False))
