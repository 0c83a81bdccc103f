"""Decodes a mask in any encoding to a binary foreground."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageOps
from PIL.Image import DecompressionBombError
from PIL.TiffImagePlugin import TiffImageFile

from yolo_ext.data.annotations import DataWarning
from yolo_ext.errors import InputError
from yolo_ext.io.headers import Header, open_with_pillow, read_header
from yolo_ext.io.images import MAX_PIXELS, read_image

_MIN_CONTRAST = 32  # grey levels; smaller differences are compression noise or class ids
_MAX_DISCRETE_LEVELS = 8  # a mask with more distinct values has anti-aliased edges
_MAX_EDGE_COLOUR_ERROR = 112  # grey levels
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, DecompressionBombError)
_LOSSY_FORMATS = ("JPEG", "WEBP", "JPEG2000", "AVIF", "HEIF")
_NEIGHBOUR_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


def read_mask(paths: Sequence[Path], size_wh: tuple[int, int], warnings: list[DataWarning] | None = None) -> np.ndarray:
    """Return the union of an image's masks as HxW uint8 of 0 and 1.

    The foreground is the pixels whose brightest channel is above the midpoint of its range, or else the shape in the
    alpha channel. A pixel that differs from all eight neighbours is dithering or compression noise, and is inverted.

    Raises:
        InputError: A mask is unreadable, is not of `size_wh`, or holds more than two classes.
    """
    mask = np.zeros(size_wh[::-1], np.uint8)
    for path in paths:
        header = read_header(path)
        _check_size(path, header.size_wh, size_wh)
        pixels = _read_pixels(path, header)
        grey = np.maximum.reduce(cv2.split(pixels))
        _check_size(path, grey.shape[::-1], size_wh)  # Pillow also applies an XMP orientation, which `header` lacks
        if pixels.ndim == 3:
            _check_two_colours(pixels, grey, path, is_lossy=header.format in _LOSSY_FORMATS)
        mask |= grey > _compute_threshold(grey, path, header.format)
    bounds = [cv2.morphologyEx(mask, operation, _NEIGHBOUR_KERNEL) for operation in (cv2.MORPH_ERODE, cv2.MORPH_DILATE)]
    denoised = mask.clip(*bounds)
    if warnings is not None and (isolated_count := np.count_nonzero(denoised != mask)):
        warnings.append(DataWarning("masks denoised", f"{paths[0]}: {isolated_count} isolated pixels inverted"))
    return np.asarray(denoised)


def resample_mask(mask: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply a resize or a warp to a binary `mask`. An output pixel is 1 if at least half of it is foreground."""
    return transform(mask * np.uint8(255)) // 128


def _check_size(path: Path, mask_wh: tuple[int, ...], image_wh: tuple[int, int]) -> None:
    if mask_wh != tuple(image_wh):
        raise InputError(f"{path}: the mask is {mask_wh[0]}x{mask_wh[1]}, but its image is {image_wh[0]}x{image_wh[1]}")


def _read_pixels(path: Path, header: Header) -> np.ndarray:
    """Decode a mask to upright uint8, HxW or HxWx3.

    `read_image` drops palette indices and alpha, and rescales high bit depths, so Pillow decodes those masks.
    """
    indices = []
    if header.format != "JPEG" and header.stored_wh[0] * header.stored_wh[1] <= MAX_PIXELS:
        # `read_image` reads the TIFFs that Pillow cannot, and reports the error for any other file.
        with suppress(*_PILLOW_ERRORS), path.open("rb") as file:
            image = TiffImageFile(file) if header.format == "TIFF" else open_with_pillow(file)
            indices = sorted(index for _, index in image.getcolors() or []) if image.mode == "P" else []
            if image.mode[0] in "IF":
                values = np.nan_to_num(np.asarray(ImageOps.exif_transpose(image), np.float32)).clip(0)
                needs_scaling = values.max() > 255 or (values % 1).any()
                return np.asarray(np.ceil(values / values.max() * 255) if needs_scaling else values, np.uint8)
            if image.has_transparency_data and not 2 < len(indices) <= _MAX_DISCRETE_LEVELS:
                return _apply_alpha(np.asarray(ImageOps.exif_transpose(image).convert("RGBA")))
    if 2 < len(indices) <= _MAX_DISCRETE_LEVELS:  # more indices are an anti-aliased edge
        raise InputError(
            f"{path}: the mask has the palette indices {indices}, but only one foreground class is supported"
        )
    return read_image(path, header)


def _apply_alpha(rgba: np.ndarray) -> np.ndarray:
    """Return the alpha channel if it holds the shape; otherwise the colours, which are black where transparent."""
    colours, alpha = np.ascontiguousarray(rgba[..., :3]), np.ascontiguousarray(rgba[..., 3])
    if alpha.min() == alpha.max() and (alpha.any() or np.ptp(colours, axis=(0, 1)).any()):
        return colours
    visible = alpha > alpha.max() // 2
    return colours * visible[..., None] if visible.any() and np.ptp(colours[visible], axis=0).any() else alpha


def _check_two_colours(pixels: np.ndarray, grey: np.ndarray, path: Path, is_lossy: bool) -> None:
    """Raise `InputError` for a colour that is not a linear blend of the background and foreground colours."""
    if np.array_equal(grey, np.minimum.reduce(cv2.split(pixels))):
        return
    is_bright = grey > (int(grey.min()) + int(grey.max())) // 2
    background = np.median(pixels[~is_bright], axis=0)
    direction = np.median(pixels[is_bright], axis=0) - background if is_bright.any() else np.zeros(3)
    direction /= max(np.linalg.norm(direction), 1)
    projection = np.eye(3) - np.outer(direction, direction)
    residual = cv2.transform(pixels.astype(np.float32), np.column_stack([projection, -projection @ background]))
    distance = np.maximum.reduce(cv2.split(np.abs(residual)))
    # Chroma subsampling discolours edges, also in a PNG that was once a JPEG, but not whole areas.
    has_area = cv2.erode((distance > _MIN_CONTRAST).view(np.uint8), np.ones((7, 7), np.uint8)).any()
    if has_area or (not is_lossy and distance.max() > _MAX_EDGE_COLOUR_ERROR):
        raise InputError(
            f"{path}: the mask has colours other than one dark background and one brighter foreground, "
            "but only one foreground class is supported"
        )


def _compute_threshold(grey: np.ndarray, path: Path, format: str) -> float:
    levels = np.flatnonzero(cv2.calcHist([grey], [0], None, [256], [0, 256])).tolist()
    low, high = levels[0], levels[-1]
    if format == "JPEG":
        if 0 < high < _MIN_CONTRAST:
            raise InputError(
                f"{path}: JPEG cannot preserve values as low as {high}. Save the mask as PNG, or as 0 and 255"
            )
    elif len(levels) > 2 and (
        high < _MIN_CONTRAST or (len(levels) <= _MAX_DISCRETE_LEVELS and levels[1] < _MAX_DISCRETE_LEVELS)
    ):
        raise InputError(f"{path}: the mask has the values {levels[:9]}, but only one foreground class is supported")
    if high - low < _MIN_CONTRAST and len(levels) != 2:  # uniform: all foreground or all background
        return -1 if low == 1 or low >= _MIN_CONTRAST else 255
    # A third level must fill an area, not just an anti-aliased edge. With few levels, such edges are thin.
    margin, min_side = (_MIN_CONTRAST // 2, 3) if len(levels) <= _MAX_DISCRETE_LEVELS else ((high - low) // 4, 9)
    intermediate = cv2.inRange(grey, low + margin + 1, high - margin - 1)
    if len(levels) > 2 and cv2.erode(intermediate, np.ones((min_side, min_side), np.uint8)).any():
        raise InputError(
            f"{path}: the mask has areas of a third grey level, but only one foreground class is supported"
        )
    return (low + high) / 2
