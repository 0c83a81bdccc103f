"""Decides which tiles of an image the network sees, and at which scales."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from yolo_ext.tiling import policy
from yolo_ext.tiling.grid import make_tile_grid
from yolo_ext.tiling.metadata import UNTILED, TilingMetadata


class TileGrid(NamedTuple):
    """The tiles of one image at one scale level."""

    scale: float  # network pixels per image pixel
    tiles: np.ndarray  # (N, 4) xyxy in image pixels, all of one size
    input_wh: tuple[int, int]  # the size that each is padded to after scaling
    min_length: float = 0.0  # image pixels; a shorter box is left to a finer level
    min_area: float = 0.0
    is_mirrored: bool = False  # whether the network sees each tile flipped horizontally

    def select_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return an (N,) mask of the xyxy `boxes`, in image pixels, whose size this level is responsible for."""
        sides = (boxes[:, 2:4] - boxes[:, :2]).clip(0)
        return np.asarray((sides.prod(1) > self.min_area) & (sides.max(1) > self.min_length))


@dataclass(frozen=True)
class TilePlanner:
    """All lengths are in network pixels."""

    scale: float  # of the finest level
    tile_wh: tuple[int, int]  # the tile size or, if `is_fitted`, its maximum
    is_fitted: bool  # whether to choose the tile size that computes the fewest pixels
    overlap: float | None  # a fraction of the tile; None for `policy.DEFAULT_OVERLAP`
    full_image_side: int  # the longer side of the full-image pass
    stride: int
    fixed_input_wh: tuple[int, int] | None = None
    metadata: TilingMetadata = UNTILED
    augment: bool = False

    @property
    def max_known_length(self) -> float:
        """The length beyond which an object is left to the coarser levels of a pyramid.

        A model trained on small tiles cannot tell an object that nearly fills one from a part of a roof or a bus.
        """
        is_enlarged = self.metadata.tile_size * policy.PYRAMID_MIN_TILE_RATIO <= max(self.tile_wh)
        return self.metadata.tile_size if self.metadata.is_small and is_enlarged else math.inf

    @property
    def is_pyramid(self) -> bool:
        """Whether the levels are a fixed series of scales, whose detections are averaged."""
        return self.augment or self.max_known_length < math.inf

    def plan_levels(self, image_wh: tuple[int, int]) -> list[TileGrid]:
        """Return a pyramid, or else the base scale, half of it if the model needs that, and a full-image pass."""
        if self.is_pyramid:
            scales = [self.scale * factor for factor in policy.PYRAMID_SCALES]
        else:
            scales = [self.scale, self.scale / 2][: 1 + self.metadata.half_view]
        levels = [self._make_grid(image_wh, scale, self.tile_wh, self.is_fitted) for scale in scales]
        if self.is_pyramid:
            return levels + [level._replace(is_mirrored=True) for level in levels if self.augment]
        max_input_wh = self.fixed_input_wh or (max(self.full_image_side, *self.tile_wh),) * 2
        fitting_scale = min(self.full_image_side / max(image_wh), *np.divide(max_input_wh, image_wh))
        full_image_scale = max(float(fitting_scale), self.scale * policy.FULL_IMAGE_MIN_SCALE)
        if full_image_scale <= scales[-1] * policy.FULL_IMAGE_MAX_SCALE:
            levels.append(self._make_grid(image_wh, full_image_scale, max_input_wh, not self.fixed_input_wh))
        return self._assign_box_sizes(levels)

    def _assign_box_sizes(self, levels: list[TileGrid]) -> list[TileGrid]:
        """At a scale that it never saw, a tile-trained model detects a group of objects as one."""
        for index, (finer, coarser) in enumerate(pairwise(levels)):
            fraction = policy.HALF_SCALE_MIN_LENGTH if self.metadata.half_view and index == 0 else 1
            levels[index + 1] = coarser._replace(
                min_length=fraction * self.metadata.tile_size / finer.scale,
                min_area=(policy.MIN_COARSE_BOX_SIDE / coarser.scale) ** 2,
            )
        return levels

    def _make_grid(
        self, image_wh: tuple[int, int], scale: float, tile_wh: tuple[int, ...], is_fitted: bool
    ) -> TileGrid:
        x, y = (self._split_axis(*pair, scale, is_fitted) for pair in zip(image_wh, tile_wh, strict=True))
        tiles = np.stack(np.broadcast_arrays(x[:, 0], y[:, :1], x[:, 1], y[:, 1:]), -1).reshape(-1, 4)
        width, height = (self._pad_to_stride(round(side * scale)) for side in tiles[0, 2:].tolist())
        return TileGrid(scale, tiles, self.fixed_input_wh or (width, height))

    def _split_axis(self, length: int, side: int, scale: float, is_fitted: bool) -> np.ndarray:
        """Return the (N, 2) start and end of each tile along one axis, in image pixels."""
        default_overlap = min(policy.DEFAULT_OVERLAP, side * policy.MAX_DEFAULT_OVERLAP_FRACTION)
        overlap = default_overlap if self.overlap is None else self.overlap * side
        scaled_length = round(length * scale)
        if scaled_length <= side:
            return np.array([[0, length]])
        if is_fitted:
            count = math.ceil((scaled_length - overlap) / (side - overlap))
            margin = 2 * scale * (scale != 1)  # so that rounding to image pixels does not add a tile
            side = min(side, self._pad_to_stride((scaled_length + (count - 1) * overlap) / count + margin))
        return make_tile_grid((length, 1), (max(1, int(side / scale)), 1), overlap / side)[:, ::2]

    def _pad_to_stride(self, side: float) -> int:
        return max(1, math.ceil(side / self.stride)) * self.stride
