"""The tile grid that dataset tiling and inference share, and the checks of its arguments."""

import re
from collections.abc import Sequence

import numpy as np

from yolo_ext.errors import InputError
from yolo_ext.tiling.policy import MAX_TILES


def parse_tile_size(value: object) -> tuple[int, int]:
    """Return (width, height) for 640, "640x480" (width first) or Ultralytics' [480, 640] (height first)."""
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    match = re.fullmatch(r"[\[(]?\s*([1-9]\d*)(?:\s*[xX\u00d7,]\s*([1-9]\d*))?\s*[\])]?", text.strip())
    if match is None:
        raise InputError(f"tile={text} is not a tile size. Use positive integers: 640, 640x480 or [HEIGHT,WIDTH].")
    first, second = int(match[1]), int(match[2] or match[1])
    return (second, first) if "," in text else (first, second)


def check_overlap(overlap: float) -> None:
    if not 0 <= overlap < 1:
        raise InputError(f"overlap={overlap} must be a fraction of the tile in [0, 1), such as 0.2.")


def make_tile_grid(image_wh: Sequence[int], tile_wh: Sequence[int], overlap: float) -> np.ndarray:
    """Cover an image with tiles of one size, in row-major order.

    The last tile of a row or column is aligned to the image's edge, and a tile is no larger than the image, so that
    none needs padding.

    Args:
        image_wh: Width and height of the image.
        tile_wh: Width and height of a tile.
        overlap: The fraction of a tile that its neighbour repeats, rounded to integer pixels.

    Returns:
        (N, 4) int64 xyxy tiles.
    """
    check_overlap(overlap)
    if min(*image_wh, *tile_wh) < 1:
        raise InputError(f"Cannot cover an image of size {tuple(image_wh)} with tiles of size {tuple(tile_wh)}.")
    width, height = min(tile_wh[0], image_wh[0]), min(tile_wh[1], image_wh[1])
    lefts, tops = _compute_offsets(image_wh[0], width, overlap), _compute_offsets(image_wh[1], height, overlap)
    if len(lefts) * len(tops) > MAX_TILES:
        raise InputError(
            f"{len(lefts) * len(tops):,} tiles for one image exceed the limit of {MAX_TILES:,}. "
            "Use a larger tile or a smaller overlap."
        )
    left, top = (grid.ravel() for grid in np.meshgrid(lefts, tops))
    return np.stack([left, top, left + width, top + height], axis=1)


def _compute_offsets(length: int, side: int, overlap: float) -> np.ndarray:
    step = max(1, side - round(side * overlap))
    return np.append(np.arange(0, length - side, step, dtype=np.int64), length - side)
