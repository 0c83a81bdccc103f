"""The one rule that converts pixels of any type to uint8 BGR. docs/pixels.md states it for users.

The black and white levels are a continuous function of the image, so no single pixel can change its brightness.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

MAX_SAMPLE_PIXELS = 2**18
TAIL_FRACTIONS = (0.001, 0.01)  # at each end of the sorted values: the outliers end, and the averaged values end
STRETCH_RATIOS = (1 / 3, 2 / 3)  # of darkest to brightest: the stretch starts, and is complete
_NEGATIVE_RATIO = 0.25  # of -darkest to brightest: the stretch is complete
_MIN_RELATIVE_RANGE = 0.001  # limits the gain on a nearly constant image
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
_FILL_VALUES = (-32768, -32767, -9999, 32767, 65535)  # customary no-data values, which an array cannot declare
_MAX_MAGNITUDE = 1e30  # a float beyond this is no-data, such as 3.4e38
_STRIP_ROWS = 256


class Levels(NamedTuple):
    """The values that become 0 and 255."""

    black: float
    white: float


def to_bgr8(pixels: np.ndarray, levels: Levels | None = None, rgb: bool = False) -> np.ndarray:
    """Convert HxW or HxWxC pixels of any type to uint8 HxWx3 BGR.

    Grey is repeated three times. Alpha and any band after the third are dropped. uint8 values are kept, and others are
    mapped linearly between `levels`. NaN, infinity and floats beyond 1e30 become 0.

    Args:
        pixels: The pixels, in OpenCV's band order unless `rgb`.
        levels: Those of the whole image, if `pixels` is a window of it. By default they are estimated from `pixels`.
        rgb: The first band is red.
    """
    if pixels.ndim == 3 and pixels.shape[2] < 3:
        pixels = pixels[..., 0]
    elif pixels.ndim == 3:
        pixels = pixels[..., 2::-1] if rgb else pixels[..., :3]
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    elif pixels.dtype != np.uint8:
        stride = get_sample_stride(*pixels.shape[:2])
        pixels = _apply_levels(pixels, levels or estimate_levels(np.concatenate(pixels[::stride, ::stride])))
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else np.ascontiguousarray(pixels)


def get_sample_stride(height: int, width: int) -> int:
    """Return the stride, on both axes, of the grid of pixels that `estimate_levels` is given."""
    return max(1, math.ceil(math.sqrt(height * width / MAX_SAMPLE_PIXELS)))


def estimate_levels(sample: np.ndarray) -> Levels:
    """Return an image's levels from (N,) or (N, C) of its pixels, without those that it declares as no-data.

    Values that start near zero keep zero as black. As their offset from zero grows, or as they turn negative, the
    levels move to the darkest and brightest values.
    """
    is_integer = sample.dtype.kind in "iu"
    values = _select_valid_values(sample)
    if not len(values):
        return Levels(0, 255)
    darkest, brightest = _estimate_range(values)
    white = _choose_white_level(brightest)
    stretch = 1.0
    if brightest > 0:
        stretch = float(np.interp(darkest / brightest, (-_NEGATIVE_RATIO, 0, *STRETCH_RATIOS), (1, 0, 0, 1)))
    if is_integer:  # 8-bit values are kept in any integer type
        white = max(white, 255)
        stretch *= float(np.interp(brightest, (255, 510), (0, 1))) if darkest > 0 else 1
    else:  # floats that fit neither 0-1 nor 0-255 are measurements, such as degrees Celsius
        stretch = max(stretch, float(np.interp(brightest, (1, 2, 64, 128), (0, 1, 1, 0))))
    margin = max(0, max(-darkest, brightest) * _MIN_RELATIVE_RANGE - (brightest - darkest)) / 2
    return Levels(stretch * (darkest - margin), stretch * (brightest + margin) + (1 - stretch) * white)


def _select_valid_values(sample: np.ndarray) -> np.ndarray:
    """Return the values that are not fill values, as float64. A pixel that is 0 in every band is fill too."""
    values = sample[sample.any(axis=tuple(range(1, sample.ndim)))].ravel()
    if sample.dtype.kind in "iu":
        limits = np.iinfo(sample.dtype)
        values = values[(values != limits.max) & (values != (limits.min or limits.max))]
    values = values.astype(np.float64)
    return values[(np.abs(values) < _MAX_MAGNITUDE) & ~np.isin(values, _FILL_VALUES)]


def _estimate_range(values: np.ndarray) -> tuple[float, float]:
    """Return the darkest and brightest values, each as a geometric mean of its tail's distances from the median.

    A single percentile would jump when a hot area grows past it, and an arithmetic mean would follow that area.
    """
    values = np.sort(values)
    median = float(values[len(values) // 2])
    start = min(max(3, math.ceil(TAIL_FRACTIONS[0] * len(values))), len(values) // 8)  # one pixel has three values
    end = max(start + 1, math.ceil(TAIL_FRACTIONS[1] * len(values)))
    distances = np.abs(np.stack([values[start:end], values[::-1][start:end]]) - median)
    offset = (abs(median) or distances.max() or 1) * _MIN_RELATIVE_RANGE  # keeps the logarithm finite
    below, above = (offset * np.expm1(np.log1p(distances / offset).mean(1))).tolist()
    return median - below, median + above


def _choose_white_level(brightest: float) -> float:
    """Return the full scale whose upper half holds `brightest`, or a level that rises continuously between two."""
    full_scale = next((scale for scale in _FULL_SCALES if scale >= brightest), math.inf)
    return min(max(brightest, 4 * brightest * abs(brightest) / full_scale), full_scale)


def _apply_levels(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    gain = 255 / (levels.white - levels.black or 1)
    result = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), _STRIP_ROWS):  # in strips, so that no float copy of a large image is made
        with np.errstate(over="ignore"):
            strip = pixels[top : top + _STRIP_ROWS].astype(np.float32)
        if pixels.dtype.kind == "f":
            strip[~(np.abs(strip) < _MAX_MAGNITUDE)] = levels.black
        result[top : top + _STRIP_ROWS] = np.rint((strip.clip(*levels) - levels.black) * gain).clip(0, 255)
    return result
