"""`predict` for `AttributeClassify`."""

import numpy as np
from torch import Tensor

from yolo_ext.tasks.common.full_image_predictor import FullImagePredictor
from yolo_ext.tasks.common.resizing import letterbox_image
from yolo_ext.tasks.multilabel.results import AttributeResults


class AttributePredictor(FullImagePredictor):
    resize_image = staticmethod(letterbox_image)

    def build_result(self, output: Tensor, image: np.ndarray, path: str) -> AttributeResults:
        return AttributeResults(image, path, self.model.names, probs=output.float().clone())
