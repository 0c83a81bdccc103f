"""Plans and writes the tiles of one image, with their labels."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_ext.data.annotations import MIN_IMAGE_SIDE, ImageAnnotations
from yolo_ext.data.polygons import make_shapes
from yolo_ext.data.prepared import write_labels
from yolo_ext.errors import InputError
from yolo_ext.io.images import blank_regions, write_image
from yolo_ext.io.raster import ImageSource, crop_tile
from yolo_ext.tiling.clipping import clip_boxes, clip_to_tiles
from yolo_ext.tiling.grid import check_overlap, make_tile_grid


@dataclass(frozen=True)
class TileWriterConfig:
    """The arguments of `data.tile.tile`, which describes each."""

    tile_wh: tuple[int, int]
    overlap: float
    scale: float
    empty: float
    min_visible: float
    whole: bool
    quality: int
    seed: int

    def __post_init__(self) -> None:
        check_overlap(self.overlap)
        for key, low, high in (("scale", 0.01, 1), ("empty", 0, 1), ("min_visible", 0, 1), ("quality", 1, 100)):
            if not low <= getattr(self, key) <= high:
                raise InputError(f"{key}={getattr(self, key)} must be in [{low}, {high}].")
        if min(self.tile_wh) < MIN_IMAGE_SIDE:
            raise InputError(f"tile={min(self.tile_wh)} is below Ultralytics' minimum of {MIN_IMAGE_SIDE} pixels.")


class LabelledTile(NamedTuple):
    """One tile to write. `boxes` and `masked_regions` are xyxy in source pixels, from the corner of `source_box`."""

    name: str
    source_box: list[int]  # xyxy
    scale: float
    boxes: np.ndarray
    classes: np.ndarray
    masked_regions: np.ndarray  # ignored regions, and the visible parts of objects that are not labelled

    @property
    def source_wh(self) -> tuple[int, int]:
        left, top, right, bottom = self.source_box
        return right - left, bottom - top


def plan_tiles(record: ImageAnnotations, stem: str, config: TileWriterConfig) -> list[LabelledTile]:
    """List every tile with a label, the fraction `empty` of the others and, with `whole`, the downscaled image."""
    source_wh = [round(side / config.scale) for side in config.tile_wh]
    grid = make_tile_grid(record.size_wh, source_wh, config.overlap)
    tile_labels = clip_to_tiles(record.boxes, make_shapes(record.polygons), grid, config.min_visible)
    empty_indices = [index for index, labels in enumerate(tile_labels) if not len(labels.indices)]
    generator = random.Random(f"{config.seed} {stem!a}")  # per image, so that the order of the jobs does not matter
    kept_count = math.floor(len(empty_indices) * config.empty + generator.random())
    dropped_indices = set(generator.sample(empty_indices, len(empty_indices) - kept_count))

    tiles = []
    for index, (box, labels) in enumerate(zip(grid.tolist(), tile_labels, strict=True)):
        if index not in dropped_indices:
            regions = np.concatenate([clip_boxes(record.ignored, box), labels.unlabelled_regions])
            name = f"{stem}__x{box[0]}_y{box[1]}"
            tiles.append(LabelledTile(name, box, config.scale, labels.boxes, record.classes[labels.indices], regions))
    scale = min(tile_side / image_side for tile_side, image_side in zip(config.tile_wh, record.size_wh, strict=True))
    if config.whole and len(grid) > 1 and scale * min(record.size_wh) >= MIN_IMAGE_SIDE:
        box = [0, 0, *record.size_wh]
        tiles.append(LabelledTile(f"{stem}__whole", box, scale, record.boxes, record.classes, record.ignored))
    return tiles


def write_tile(
    image: ImageSource, tile: LabelledTile, path: Path, quality: int, full_chroma: bool, is_labelled: bool
) -> None:
    """Write a tile of `image` to `path`. Its masked regions are grey, so that they are not learnt as background."""
    pixels = crop_tile(image, np.array(tile.source_box), tile.scale)
    if len(tile.masked_regions):
        pixels = pixels.copy()  # other tiles share the image
        blank_regions(pixels, tile.masked_regions * tile.scale, tile.boxes * tile.scale)
    write_image(path, pixels, quality, full_chroma)
    if is_labelled:
        write_labels(path, ImageAnnotations(path, tile.source_wh, tile.boxes, tile.classes))
