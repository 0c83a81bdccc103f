"""TIFFs too large to decode at once, read by window through rasterio."""

import math
import threading
import warnings
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolo_ext.errors import InputError
from yolo_ext.io.headers import Header, read_header
from yolo_ext.io.images import MAX_PIXELS, read_image, resize_image
from yolo_ext.io.pixels import Levels, get_sample_stride
from yolo_ext.io.tiff_bands import TiffBands

WINDOWED_READ_PIXELS = 64_000_000
INSTALL_HINT = "pip install rasterio (the extra `geo`)"
_CACHE_BYTES = 256 * 2**20  # GDAL's own default is a twentieth of the machine's memory
_STRIP_PIXELS = 2**24  # the most that is held at full size while a window is downscaled


class Raster:
    """Slices like the array that `read_image` would return: `raster[top:bottom, left:right]`, from any thread.

    No-data areas are black.
    """

    ndim, dtype = 3, np.dtype(np.uint8)

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._lock = threading.Lock()  # a GDAL dataset is not thread-safe
        self.shape = (self._file.height, self._file.width, 3)

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (part.indices(size)[:2] for part, size in zip(key, self.shape, strict=False))
        return self._bands.convert_pixels(*self._read_window(rows, columns), self._levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Raster, (self.path,)

    def copy(self) -> Raster:
        """Return itself, since it is read-only. Ultralytics copies an image before it saves a crop."""
        return self

    def read_downscaled(
        self,
        rows: tuple[int, int],
        columns: tuple[int, int],
        scale: float,
        on_strip: Callable[[np.ndarray], object] | None = None,
    ) -> np.ndarray:
        """Return a window at `scale` <= 1. It is read in strips, which `on_strip` gets at full size, top first."""
        height, width = (max(1, round((end - start) * scale)) for start, end in (rows, columns))
        strip_count = min(height, math.ceil((rows[1] - rows[0]) * (columns[1] - columns[0]) / _STRIP_PIXELS))
        target_rows = np.linspace(0, height, strip_count + 1).round().astype(int)
        source_rows = np.interp(target_rows, (0, height), rows).round().astype(int)
        strips = []
        for (top, bottom), strip_height in zip(pairwise(source_rows), np.diff(target_rows), strict=True):
            strip = self[top:bottom, slice(*columns)]
            if on_strip:
                on_strip(strip)
            strips.append(cv2.resize(strip, (width, strip_height), interpolation=cv2.INTER_AREA))
        return np.concatenate(strips)

    @cached_property
    def _file(self) -> Any:
        return open_dataset(self.path)

    @cached_property
    def _bands(self) -> TiffBands:
        if bands := _read_bands(self.path):
            return bands
        raise InputError(f"{self.path}: only a grey, RGB or palette TIFF can be read by window")

    @cached_property
    def _levels(self) -> Levels | None:
        """The levels of the whole file, from the same pixels as in a full decode."""
        if self._file.dtypes[0] == "uint8":
            return None
        height, width = self.shape[:2]
        stride = get_sample_stride(height, width)
        pixel_rows, mask_rows = [], []
        for top in range(0, height, stride):
            pixels, mask = self._read_window((top, top + 1), (0, width))
            pixel_rows.append(pixels[0, ::stride].copy())  # a view would keep the whole row in memory
            if mask is not None:
                mask_rows.append(mask[0, ::stride].copy())
        return self._bands.estimate_levels(np.stack(pixel_rows), np.stack(mask_rows) if mask_rows else None)

    def _read_window(self, rows: tuple[int, int], columns: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return HxWxC pixels in the file's own type and band order, and its HxW internal mask if it has one."""
        import rasterio

        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                pixels = self._file.read(window=(rows, columns))
                mask = self._file.read_masks(1, window=(rows, columns)) if self._bands.mask_page_index else None
        except rasterio.errors.RasterioIOError as error:
            raise InputError(f"{self.path}: unreadable image: {error.__cause__ or error}") from error
        return np.moveaxis(pixels, 0, -1), mask


type ImageSource = np.ndarray | Raster


def open_image(path: str | Path, header: Header | None = None, prefer_decoding: bool = False) -> ImageSource:
    """Decode an image, or open it to be read by window when it is a large, upright TIFF and rasterio is installed.

    Large is above `WINDOWED_READ_PIXELS` or, with `prefer_decoding`, above `MAX_PIXELS`.
    """
    header = header or read_header(path)
    pixel_count, limit = math.prod(header.size_wh), MAX_PIXELS if prefer_decoding else WINDOWED_READ_PIXELS
    if header.format == "TIFF" and header.orientation == 1 and pixel_count > limit and _read_bands(path):
        if find_spec("rasterio"):
            return Raster(path)
        if pixel_count > MAX_PIXELS:
            raise InputError(f"{path}: a TIFF over {MAX_PIXELS // 10**6} megapixels is read by window: {INSTALL_HINT}")
    return read_image(path, header)


def crop_tile(image: ImageSource, box: np.ndarray, scale: float) -> np.ndarray:
    """Return the pixels of an xyxy `box`, scaled. At scale 1 this is a view of a decoded image, not a copy."""
    left, top, right, bottom = box.tolist()
    if isinstance(image, Raster) and scale < 1:
        return image.read_downscaled((top, bottom), (left, right), scale)
    return resize_image(image[top:bottom, left:right], scale)


def make_thumbnail(image: ImageSource, longest_side: int) -> np.ndarray:
    """Return the full image, downscaled to at most `longest_side`."""
    height, width = image.shape[:2]
    return crop_tile(image, np.array([0, 0, width, height]), min(1.0, longest_side / max(height, width)))


def _read_bands(path: str | Path) -> TiffBands | None:
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            return TiffBands.from_tiff(tiff)
    except Exception as error:  # the parser raises errors of every kind for a damaged file
        raise InputError(f"{path}: unreadable image: {error}") from error


def open_dataset(path: str | Path) -> Any:
    """Open a local TIFF with rasterio. Naming the driver keeps a disguised file from pointing at other sources."""
    import rasterio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            return rasterio.open(Path(path).resolve(), driver="GTiff")
        except rasterio.errors.RasterioIOError as error:
            raise InputError(f"{path}: not a readable TIFF: {error}") from error
