"""Reads, writes, resizes and masks images. Inside the package an image is uint8 HxWx3 BGR, upright."""

from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from yolo_ext.errors import InputError
from yolo_ext.io.headers import Header, open_with_pillow, read_header
from yolo_ext.io.pixels import get_sample_stride, to_bgr8
from yolo_ext.io.tiff_bands import TiffBands

MAX_PIXELS = 500_000_000
PADDING_VALUE = 114  # the value that Ultralytics pads with
JPEG_END_MARKER = b"\xff\xd9"


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Return the upright (width, height) of an image from its header."""
    return read_header(path).size_wh


def read_image(path: str | Path, header: Header | None = None) -> np.ndarray:
    """Decode an image to upright uint8 HxWx3 BGR; `to_bgr8` states the rule for other kinds of pixel.

    Raises:
        InputError: The file is missing, unreadable or truncated, or holds more than 500 megapixels.
    """
    header = header or read_header(path)
    width, height = header.size_wh
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width}x{height} exceeds the limit of {MAX_PIXELS // 10**6} megapixels")
    if header.format == "TIFF":
        image = _read_tiff(path, header)
    elif header.format == "AVIF":  # its 10 and 12 bits are for display, with a fixed white
        image = _apply_orientation(
            _decode_with_opencv(path, Path(path).read_bytes(), cv2.IMREAD_COLOR), header.orientation
        )
    elif header.format == "HEIF":
        image = _apply_orientation(_decode_with_pillow(path), header.orientation)
    else:
        data = Path(path).read_bytes()
        pixels = _decode_jpeg(path, data, header) if header.format == "JPEG" else _decode_with_opencv(path, data)
        image = _apply_orientation(to_bgr8(pixels), header.orientation)
    if image.shape != (height, width, 3):
        raise InputError(f"{path}: unreadable image: its pixels do not fill the {width}x{height} of its header")
    return image


def write_image(path: str | Path, image: np.ndarray, quality: int = 95, full_chroma: bool = False) -> None:
    """Write an image, with no metadata, in the format of its suffix. A failed write raises `OSError`.

    A JPEG's chroma is subsampled (4:2:0) unless `full_chroma`.
    """
    suffix = Path(path).suffix.lower()
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if full_chroma else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    encoded, data = cv2.imencode(suffix, image, options if suffix in (".jpg", ".jpeg") else [])
    if not encoded:
        raise OSError(f"{path}: a {image.shape[1]}x{image.shape[0]} image cannot be encoded as {suffix}")
    Path(path).write_bytes(data.data)


def resize_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Scale an image, by area averaging if `scale` < 1. At scale 1 the image itself is returned."""
    if scale == 1:
        return image
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def blank_regions(image: np.ndarray, regions: np.ndarray, keep: np.ndarray) -> None:
    """Fill the xyxy `regions` with `PADDING_VALUE` in place, except for the pixels inside the xyxy `keep` boxes."""
    if not len(regions):
        return
    boxes = _round_boxes(keep, image)
    for left, top, right, bottom in _round_boxes(regions, image).tolist():
        intersects = (boxes[:, 0] < right) & (boxes[:, 2] > left) & (boxes[:, 1] < bottom) & (boxes[:, 3] > top)
        views = [
            image[max(y0, top) : min(y1, bottom), max(x0, left) : min(x1, right)]
            for x0, y0, x1, y1 in boxes[intersects].tolist()
        ]
        saved = [view.copy() for view in views]
        image[top:bottom, left:right] = PADDING_VALUE
        for view, pixels in zip(views, saved, strict=True):
            view[...] = pixels


def _round_boxes(boxes: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Round boxes outwards to the pixels that they cover, with a tolerance for the rounding of normalized labels."""
    boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
    rounded = np.concatenate([np.floor(boxes[:, :2] + 0.01), np.ceil(boxes[:, 2:] - 0.01)], axis=1)
    return np.asarray(rounded.clip(0, image.shape[1::-1] * 2), np.int64)


def _decode_jpeg(path: str | Path, data: bytes, header: Header) -> np.ndarray:
    """Prefer simplejpeg: it gives OpenCV's pixels in less time, and reports missing scan data."""
    is_truncated = data.rfind(JPEG_END_MARKER, header.scan_offset) < 0
    if header.band_count == 3 and not is_truncated:
        try:
            return np.asarray(simplejpeg.decode_jpeg(data, "BGR"))
        except ValueError as error:  # it also rejects the harmless deviations of some cameras, which OpenCV accepts
            is_truncated = "premature end" in str(error).lower()
    if is_truncated:
        raise InputError(f"{path}: truncated image: a part of the JPEG's pixels is missing")
    return _decode_with_opencv(path, data)


def _decode_with_opencv(
    path: str | Path, data: bytes, flags: int = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{path}: unreadable image: its pixels are truncated or damaged")
    return pixels


def _decode_with_pillow(path: str | Path) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            return cv2.cvtColor(np.asarray(open_with_pillow(file).convert("RGB")), cv2.COLOR_RGB2BGR)
    except Exception as error:  # each codec has its own errors
        raise InputError(f"{path}: unreadable image: {error}") from error


def _read_tiff(path: str | Path, header: Header) -> np.ndarray:
    """Prefer tifffile, which gives the bands as stored; OpenCV trusts a wrong grey header and multiplies alpha in."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            if bands := TiffBands.from_tiff(tiff):
                page = tiff.pages.first
                pixels = np.atleast_3d(page.asarray())
                pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
                mask = tiff.pages[bands.mask_page_index].asarray() if bands.mask_page_index else None
                grid = (slice(None, None, get_sample_stride(*pixels.shape[:2])),) * 2
                levels = None
                if pixels.dtype != np.uint8:
                    levels = bands.estimate_levels(pixels[grid], None if mask is None else mask[grid])
                return _apply_orientation(bands.convert_pixels(pixels, mask, levels), header.orientation)
    except Exception as error:  # each codec has its own errors
        raise InputError(f"{path}: unreadable image: {error}") from error
    return to_bgr8(_decode_with_opencv(path, Path(path).read_bytes()))  # OpenCV turns a TIFF upright whatever its flags


def _apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        image = cv2.transpose(image)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return image if flip is None else cv2.flip(image, flip)
