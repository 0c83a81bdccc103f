"""Augments a full image and its mask by Ultralytics' arguments. Its own transforms would pad a mask with "ignore"."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from ultralytics.data.augment import RandomHSV

_MAX_ERASED_PATCHES = 4
_PATCH_SIDE_RANGE = (0.05, 0.2)  # as fractions of the image's sides
_MIN_SCALE = 0.1


def parse_scale_range(scale: float | Sequence[float]) -> tuple[float, float]:
    """Return the range that Ultralytics' `scale` means: it is either a range or the maximum deviation from 1."""
    low, high = scale if isinstance(scale, Sequence) else (1 - scale, 1 + scale)
    return max(low, _MIN_SCALE), max(high, _MIN_SCALE)


class Augment:
    """Flips, colour jitter, an affine warp and random erasing.

    `hsv_v` scales the brightness by 1 / (1 + hsv_v) to 1 + hsv_v, and a third of it is the jitter of the contrast.
    `erasing` is the probability of erasing patches. Erased and padded pixels are 0 in the image and in the mask.
    """

    def __init__(self, args: Any) -> None:
        self.args, self.random_hsv = args, RandomHSV(args.hsv_h, args.hsv_s, 0)

    def __call__(self, image: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        rng = np.random.default_rng(np.random.randint(2**31))  # Ultralytics seeds `np.random` in each worker
        size_wh = np.array(image.shape[1::-1])
        matrix = self._sample_affine_matrix(size_wh, rng)
        image = cv2.warpAffine(self._jitter_colours(image, rng), matrix, tuple(size_wh))
        if mask is not None:  # a pixel is 1 if at least half of it is foreground
            mask = cv2.warpAffine(mask * np.uint8(255), matrix, tuple(size_wh)) // 128
        for _ in range(rng.integers(1, _MAX_ERASED_PATCHES + 1) * (rng.random() < self.args.erasing)):
            patch_wh = (rng.uniform(*_PATCH_SIDE_RANGE, 2) * size_wh).astype(int)
            left, top = rng.integers(size_wh - patch_wh + 1)
            for array in (image,) if mask is None else (image, mask):
                array[top : top + patch_wh[1], left : left + patch_wh[0]] = 0
        return image, mask

    def _jitter_colours(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        brightness = (1 + self.args.hsv_v) ** rng.uniform(-1, 1)
        contrast, mean = 1 + rng.uniform(-1, 1) * self.args.hsv_v / 3, np.mean(cv2.mean(image)[:3])
        lookup_table = (((np.arange(256) - mean) * contrast + mean) * brightness).round().clip(0, 255).astype(np.uint8)
        return np.asarray(self.random_hsv({"img": cv2.LUT(image, lookup_table)})["img"])

    def _sample_affine_matrix(self, size_wh: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        args = self.args
        angle, shear = np.radians(rng.uniform(-1, 1, 2) * (args.degrees, args.shear))
        scale = rng.uniform(*parse_scale_range(args.scale))
        flips = np.where(rng.random(2) < (args.fliplr, args.flipud), -1, 1)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = scale * rotation @ np.array([[1, np.tan(shear)], [0, 1]]) * flips
        center = (size_wh - 1) / 2
        return np.column_stack([linear, center + rng.uniform(-1, 1, 2) * args.translate * size_wh - linear @ center])
