"""The arguments that this package adds to Ultralytics', and the check of their types."""

import math
from collections.abc import Mapping
from typing import Any

from yolo_ext.errors import InputError

_COMMON_KEYS = ("fast", "threads", "tile", "overlap", "tile_scale")
_TRAINING_KEYS = ("probe", "sparse_boxes", "start_tile")
KEYS = (*_COMMON_KEYS, "geojson", *_TRAINING_KEYS)
KEYS_BY_MODE = {"train": (*_COMMON_KEYS, *_TRAINING_KEYS), "val": _COMMON_KEYS, "predict": (*_COMMON_KEYS, "geojson")}
_BOOLEAN = ((bool,), True, "True or False")
_TYPES = {  # the types, whether 0 is valid, and the description
    "fast": _BOOLEAN,
    "geojson": _BOOLEAN,
    "sparse_boxes": _BOOLEAN,
    "threads": ((int,), False, "an integer from 1 up"),
    "overlap": ((int, float), True, "a fraction of the tile, such as 0.2"),
    "tile_scale": ((int, float), False, "a positive factor, such as 0.5 for half size"),
    "probe": ((int, float), True, "a loss gain, such as 2"),
    "start_tile": ((int,), False, "a side in pixels, such as 96"),
}


def check_types(arguments: Mapping[str, Any]) -> None:
    for key, (types, allows_zero, description) in _TYPES.items():
        value = arguments.get(key)
        if value is not None and (type(value) not in types or not 0 <= value < math.inf or not (value or allows_zero)):
            raise InputError(f"{key}={value} is not valid: it takes {description}.")


def is_tiled(tile: object) -> bool:
    """Whether a value of `tile=` turns tiling on."""
    return str(tile).lower() not in ("none", "false")
