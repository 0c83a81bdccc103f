"""Resizes a full image to a network's input, by the same code in training, validation and prediction."""

from collections.abc import Sequence

import cv2
import numpy as np

_ENCODER_STRIDE = 32


def stretch_image(image: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
    """Resize `image` to `size_hw` without preserving its aspect ratio."""
    is_downscaling = image.shape[0] * image.shape[1] > size_hw[0] * size_hw[1]
    return cv2.resize(image, size_hw[::-1], interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)


def letterbox_image(image: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
    """Resize `image` to fit `size_hw` at its aspect ratio, and pad it with zeros on both sides.

    Ultralytics' `LetterBox` downscales bilinearly, and stored checkpoints were trained with area interpolation.
    """
    scale = min(size_hw[0] / image.shape[0], size_hw[1] / image.shape[1])
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    top, left = (size_hw[0] - height) // 2, (size_hw[1] - width) // 2
    padded_image = np.zeros((*size_hw, 3), np.uint8)
    padded_image[top : top + height, left : left + width] = stretch_image(image, (height, width))
    return padded_image


def align_input_size(imgsz: int | Sequence[int]) -> tuple[int, int]:
    """Return (height, width), rounded up to the encoder's stride. Ultralytics assumes stride 1 for a classifier."""
    height, width = (imgsz, imgsz) if isinstance(imgsz, int) else (imgsz[0], imgsz[-1])
    return height + -height % _ENCODER_STRIDE, width + -width % _ENCODER_STRIDE
