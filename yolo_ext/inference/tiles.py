"""Crops the tiles of an image as network inputs, and maps their boxes back to the image."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from ultralytics.data.augment import LetterBox

from yolo_ext.config import BackendInfo, Config
from yolo_ext.io.raster import ImageSource, Raster, crop_tile, make_thumbnail
from yolo_ext.tiling.planning import TileGrid


class Tile(NamedTuple):
    """One network input. It names its image, so that a batch can span images."""

    image_index: int
    level_index: int
    pixels: np.ndarray  # BGR, at most `input_wh`
    input_wh: tuple[int, int]
    image_box: np.ndarray  # (4,) xyxy of the region in the image
    input_box: np.ndarray  # (4,) xyxy of the same region in the input
    is_mirrored: bool = False

    def to_image_coordinates(self, boxes: np.ndarray) -> np.ndarray:
        """Clip (N, 4) xyxy `boxes` of the input to the tile, and return them in image pixels."""
        size = np.tile(self.input_box[2:] - self.input_box[:2], 2).astype(np.float32)
        boxes = (boxes - self.input_box[[0, 1, 0, 1]].astype(np.float32)).clip(0, size)
        if self.is_mirrored:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        return boxes / size * np.tile(self.image_box[2:] - self.image_box[:2], 2) + self.image_box[[0, 1, 0, 1]]


def crop_tiles(image: ImageSource, image_index: int, levels: list[TileGrid]) -> Iterator[Tile]:
    """Yield the scaled tiles of each level, except those of one flat color, such as no-data areas."""
    for level_index, level in enumerate(levels):
        for image_box in level.tiles:
            pixels = crop_tile(image, image_box, level.scale)
            if (pixels[::16, ::16] != pixels[0, 0]).any() or (pixels != pixels[0, 0]).any():
                input_box = np.array([0, 0, *pixels.shape[1::-1]])
                pixels = cv2.flip(pixels, 1) if level.is_mirrored else pixels
                yield Tile(image_index, level_index, pixels, level.input_wh, image_box, input_box, level.is_mirrored)


def letterbox_image(image: ImageSource, image_index: int, config: Config, backend: BackendInfo) -> Tile:
    """Return a full image as one input, resized and padded exactly as Ultralytics' predictor does."""
    shape = [-(-side // backend.stride) * backend.stride for side in np.resize(config.imgsz or 0, 2).tolist()]
    is_minimal = config.rect and not (backend.fixed_input_wh or backend.is_detr)
    letterbox = LetterBox(shape, auto=is_minimal, scale_fill=backend.is_detr, stride=backend.stride)
    sample = {"img": make_thumbnail(image, max(shape)) if isinstance(image, Raster) else image}
    geometry = letterbox.get_params(sample)
    corner = np.array([geometry["left"], geometry["top"]])
    input_box = np.concatenate([corner, corner + geometry["new_unpad"]])
    pixels = letterbox.apply_image(sample, geometry)["img"]
    return Tile(image_index, 0, pixels, geometry["size"][::-1], np.array([0, 0, *image.shape[1::-1]]), input_box)
