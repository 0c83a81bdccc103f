"""Draws the true positives, false negatives and false positives of the images with the most errors."""

import cv2
import numpy as np

from yolo_ext.io.pages import make_jpeg_uri
from yolo_ext.io.raster import make_thumbnail, open_image
from yolo_ext.metrics.coco import CocoScore, Mistakes
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.tasks.common.evaluation import ErrorImage

# The label, color and line width of each field of `Mistakes`, in order
_STYLES = (("true positives", "#3ddc84", 1), ("false negatives", "#ff2d55", 2), ("false positives", "#ffd60a", 2))
_IMAGE_COUNT, _MAX_SIDE = 4, 1024


def draw_error_images(coco: CocoScore, dataset: EvaluationDataset) -> list[ErrorImage]:
    return [_draw_outcomes(dataset, index, outcomes) for index, outcomes in coco.worst_images(_IMAGE_COUNT).items()]


def _draw_outcomes(dataset: EvaluationDataset, image_index: int, outcomes: Mistakes) -> ErrorImage:
    path = dataset.images[image_index]
    image = make_thumbnail(open_image(path), _MAX_SIDE)
    upscale_factor = max(1, _MAX_SIDE // max(image.shape[:2]))
    image = cv2.resize(image, None, fx=upscale_factor, fy=upscale_factor)
    scale = image.shape[1] / dataset.sizes_wh[image_index][0]
    counts = []
    for (label, color, line_width), boxes in zip(_STYLES, outcomes, strict=True):
        bgr = tuple(bytes.fromhex(color[1:]))[::-1]
        for left, top, width, height in np.rint(boxes * scale).astype(int).tolist():
            cv2.rectangle(image, [left, top, max(width, 1), max(height, 1)], bgr, line_width)
        counts.append((label, color, len(boxes)))
    return ErrorImage(path.name, make_jpeg_uri(image), counts)
