"""Reads what `predict` is given by the same pixel rule as training, without decoding a very large file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor
from ultralytics.data.loaders import LoadImagesAndVideos, LoadPilAndNumpy, SourceTypes, autocast_list
from ultralytics.data.utils import IMG_FORMATS
from ultralytics.utils import LOGGER
from ultralytics.utils.ops import convert_torch2numpy_batch
from ultralytics.utils.patches import imread

from yolo_ext.errors import InputError
from yolo_ext.io.headers import IMAGE_SUFFIXES
from yolo_ext.io.images import read_image
from yolo_ext.io.pixels import to_bgr8
from yolo_ext.io.raster import open_image

Reader = Callable[[str], Any]


class ImageLoader(LoadImagesAndVideos):
    """Ultralytics finds the files and plays the videos. Still images come from `read`, `batch_size` at a time."""

    count: int
    read: Reader
    batch_size: int
    strict: bool  # whether an unreadable file is an error; otherwise it is named and skipped

    def __next__(self) -> tuple[list[str], list[Any], list[str]]:
        paths: list[str] = []
        images, lines = [], []
        while self.count < self.ni and len(paths) < self.batch_size:
            path = self.files[self.count]
            self.mode, self.count = "image", self.count + 1
            try:
                images.append(self.read(path))
            except InputError as error:
                if self.strict:
                    raise
                LOGGER.warning(f"Skipped {error}")
            else:
                paths.append(path)
                lines.append(f"image {self.count}/{self.nf} {path}: ")
        return (paths, images, lines) if paths else super().__next__()


def read_source(path: str, is_tiled: bool) -> Any:
    """Read an image file. Ultralytics decodes the formats that need its optional libraries, such as HEIC."""
    if Path(path).suffix.lower() in IMAGE_SUFFIXES:
        return open_image(path) if is_tiled else read_image(path)
    if (image := imread(path)) is None:
        raise InputError(f"{path}: unreadable image")
    return image


def adopt_loader(upstream: Any, read: Reader, batch_size: int) -> Any:
    """A `ImageLoader` of the same files in place of Ultralytics' loader of files. Any other is returned as it is."""
    if type(upstream) is not LoadImagesAndVideos:
        return upstream
    loader = ImageLoader.__new__(ImageLoader)
    loader.__dict__.update(vars(upstream), read=read, batch_size=batch_size, strict=upstream.nf == 1)
    return loader


def prepare_source(source: Any, read: Reader, batch_size: int, streams_lists: bool) -> Any:
    """Take over the kinds of source that Ultralytics would decode by its own rule before any loader sees them.

    A list gives one result for each of its items, in order, or an exception.
    """
    if not isinstance(source, list | tuple):
        return _convert_to_uint8(source)
    if streams_lists and source and all(map(_is_image_file, source)):
        loader = adopt_loader(LoadImagesAndVideos(list(source), batch_size), read, batch_size)
        loader.source_type, loader.strict = SourceTypes(), True
        return loader
    items = autocast_list(source)
    loader = LoadPilAndNumpy(
        [np.asarray(read(str(each))) if _is_image_file(each) else _convert_to_uint8(each) for each in items]
    )
    loader.paths = [str(each) if _is_image_file(each) else path for each, path in zip(items, loader.paths, strict=True)]
    loader.source_type = SourceTypes(from_img=True)
    return loader


def to_image_list(images: Tensor | list[Any]) -> list[Any]:
    """What a loader gave as a list of BGR images, which a tensor source is not."""
    if isinstance(images, Tensor):
        return [np.ascontiguousarray(rgb[..., ::-1]) for rgb in convert_torch2numpy_batch(images)]
    return images


def _is_image_file(source: Any) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix[1:].lower() in IMG_FORMATS and Path(source).is_file()


def _convert_to_uint8(source: Any) -> Any:
    if isinstance(source, Image.Image) and source.mode.startswith(("I", "F")):
        source = np.asarray(ImageOps.exif_transpose(source))
    return (
        to_bgr8(source)
        if isinstance(source, np.ndarray) and source.ndim in (2, 3) and source.dtype != np.uint8
        else source
    )
