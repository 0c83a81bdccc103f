"""`predict` for `BinarySemanticSegment`."""

import numpy as np
from torch import Tensor

from yolo_ext.tasks.common.full_image_predictor import FullImagePredictor
from yolo_ext.tasks.common.resizing import stretch_image
from yolo_ext.tasks.semantic.results import MaskResults, decode_mask


class MaskPredictor(FullImagePredictor):
    resize_image = staticmethod(stretch_image)

    def build_result(self, output: Tensor, image: np.ndarray, path: str) -> MaskResults:
        return MaskResults(image, path, self.model.names, semantic_mask=decode_mask(output, image.shape[:2]))
