"""What decides a scan's detections. One output directory holds the results of one model and one configuration."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_ext.arguments import check_types, is_tiled
from yolo_ext.errors import InputError
from yolo_ext.tiling.grid import parse_tile_size

type StoredConfig = Mapping[str, Any]  # the JSON data of `Config.describe_results`

_MACHINE_ARGUMENTS = ("device", "threads")  # they may differ from run to run


class ConfigMismatchError(InputError):
    """The model cannot run on this machine, with these arguments, as it did for the scan's other results."""


@dataclass(frozen=True)
class ScanSettings:
    model: Path
    digest: str  # SHA-256 of the weights
    arguments: Mapping[str, Any]  # of `load_detector`, without those that were not given
    stored_config: StoredConfig | None = None  # that every result must share; None until the first run sets it
    defaults_to_untiled: bool = False  # for a scan of format 1 in which `imgsz=` turned tiling off

    @classmethod
    def from_arguments(cls, model: str | Path, arguments: Mapping[str, Any]) -> ScanSettings:
        """Validate what can be validated without loading the model, and give `tile` its stored form."""
        check_types(arguments)
        values = {key: value for key, value in arguments.items() if value is not None}
        for key in ("conf", "iou"):
            if key in values and not 0 < values[key] <= 1:
                raise InputError(f"{key} must be in (0, 1], got {key}={values[key]}.")
        if "imgsz" in values and values["imgsz"] < 32:
            raise InputError(f"imgsz={values['imgsz']} is too small: a detector needs 32 pixels or more.")
        if "tile" in values:
            values["tile"] = _normalize_tile(values["tile"])
        return cls(Path(model).absolute(), hash_weights(Path(model)), values)

    @property
    def identity(self) -> dict[str, Any]:
        """The weights and the arguments that can change the detections, as JSON data."""
        arguments = {key: value for key, value in self.arguments.items() if key not in _MACHINE_ARGUMENTS}
        return {"model": self.digest, **arguments}

    @property
    def overrides(self) -> dict[str, Any]:
        """`arguments`, and the values of `stored_config` that replace this machine's or this release's defaults."""
        inherited: dict[str, Any] = {"tile": False} if self.defaults_to_untiled else {}
        if self.stored_config:
            inherited |= {key: self.stored_config[key] for key in ("iou", "max_det")}
            if self.stored_config["precision"] == "float32":
                inherited["quantize"] = 32
        return inherited | dict(self.arguments)

    def check_identity(self, stored_identity: Mapping[str, Any]) -> None:
        """Reject other weights. Reject other arguments too if there is no `stored_config` to compare instead."""
        if stored_identity["model"] != self.digest:
            raise InputError(
                f"out= was scanned with other weights than model={self.model}. Use those, or another out=."
            )
        keys = sorted({*stored_identity, *self.identity})
        changed_keys = [key for key in keys if stored_identity.get(key) != self.identity.get(key)]
        if changed_keys and not self.stored_config:
            values = [
                f"{key}={stored_identity[key]}" if key in stored_identity else f"no {key}=" for key in changed_keys
            ]
            raise InputError(f"out= was scanned with {', '.join(values)}. Use the same arguments, or another out=.")

    def check_config(self, config: StoredConfig) -> None:
        """Raise `ConfigMismatchError`, naming the values, if `config` departs from `stored_config`."""
        if not self.stored_config:
            return
        stored, current = ({"tiled": "tile_wh" in each, **each} for each in (self.stored_config, config))
        # A value that only one release describes has no effect unless `policy_version` differs too.
        if changed_keys := [key for key in stored if key in current and stored[key] != current[key]]:
            before, after = (", ".join(f"{key}={each[key]}" for key in changed_keys) for each in (stored, current))
            raise ConfigMismatchError(
                f"The scan in out= runs with {before}, but this run resolves to {after}. Use the arguments, the kind "
                "of device and the release of its first run, or another out=."
            )


def hash_weights(model: Path) -> str:
    """Return the SHA-256 of a model's file, or of the files of an exported directory. Their paths do not count."""
    if not model.exists():
        raise InputError(f"model={model} does not exist. Give the path of trained weights, such as best.pt.")
    if model.suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"model={model} describes an untrained model. Give trained weights, such as best.pt.")
    digest = hashlib.sha256()
    for path in filter(Path.is_file, sorted(model.glob("*")) if model.is_dir() else [model]):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _normalize_tile(tile: object) -> str | bool:
    if tile is True or str(tile).lower() == "auto":  # `predict` reads True as `imgsz`, but stored scans mean `auto`
        return "auto"
    return is_tiled(tile) and "{}x{}".format(*parse_tile_size(tile))
