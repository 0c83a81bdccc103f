"""The tiling that a model was trained on, or that a dataset was cut with, as plain and versioned data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from yolo_ext.errors import InputError
from yolo_ext.tiling.policy import SMALL_TILE_SIDE

MODEL_KEY = "trained_on_windows"  # in a checkpoint's `model.yaml`, and as JSON in an export's metadata
DATASET_KEY = "yolo_ext_tiling"  # in the data.yaml that `yolo-ext tile` writes
VERSION = 1


class TilingMetadata(NamedTuple):
    tile_size: int  # network pixels; stored as `window`
    scale: float  # network pixels per source pixel
    half_view: bool = False  # whether many objects are large for the tile, so that inference adds coarser levels

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> TilingMetadata:
        if int(stored["version"]) > VERSION:
            raise InputError(f"Tiling metadata of version {stored['version']} needs a newer yolo_ext than this one.")
        return cls(int(stored["window"]), float(stored["scale"]), str(stored.get("half_view")).lower() == "true")

    def to_dict(self) -> dict[str, Any]:
        fields = {"window": int(self.tile_size), "scale": float(self.scale), "half_view": bool(self.half_view)}
        return {"version": VERSION, **fields}

    def store(self, network: Any) -> None:
        """Write it into a network's `yaml`, which survives stripping."""
        network.yaml[MODEL_KEY] = self.to_dict()

    @property
    def is_small(self) -> bool:
        """Whether the tile is small for its objects, so that the large ones are learnt and found at lower scales."""
        return self.half_view and self.tile_size <= SMALL_TILE_SIDE


UNTILED = TilingMetadata(0, 1.0)  # stands for a model that was trained on full images
