"""The rows of a benchmark, and the settings that they share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from yolo_ext.config import Config
from yolo_ext.data.reporting.summary import format_command
from yolo_ext.errors import InputError

_UNTILED_VALUES = ("none", "false", "off", "no")
_PYTORCH_SUFFIXES = (".pt", ".yaml", ".yml")


class BenchmarkEntry(NamedTuple):
    """One row to measure."""

    name: str
    source: str  # a model, or another tool's results
    tile: str | bool | None = None  # None leaves it to the model's tiling metadata
    is_model: bool = True

    @property
    def is_export(self) -> bool:
        return self.is_model and Path(self.source).suffix.lower() not in _PYTORCH_SUFFIXES


@dataclass(frozen=True)
class BenchmarkSettings:
    """The arguments of `benchmark` that affect a metric. None leaves a value to `Config`."""

    threads: int
    device: str | None = None
    fast: bool = True
    quantize: int | None = 32
    imgsz: int | None = None
    rect: bool = True
    conf: float = 0.25
    iou: float | None = None
    max_det: int | None = None
    overlap: float | None = None
    batch: int = 8
    rounds: int = 5
    samples: int = 8
    memory: bool = False

    def __post_init__(self) -> None:
        for key in ("threads", "imgsz", "max_det", "batch", "rounds", "samples"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise InputError(f"{key}={value} must be 1 or more.")
        for key in ("conf", "iou"):
            if (value := getattr(self, key)) is not None and not 0 <= value <= 1:
                raise InputError(f"{key}={value} must be from 0 to 1.")

    def list_model_arguments(self, entry: BenchmarkEntry) -> dict[str, Any]:
        """Return a row's arguments for `Config.resolve`, which applies `tile_overlap` to tiled rows only."""
        keys = ("device", "threads", "fast", "quantize", "imgsz", "rect", "conf", "iou", "max_det")
        arguments = {key: getattr(self, key) for key in keys} | {"tile": entry.tile, "tile_overlap": self.overlap}
        return {key: value for key, value in arguments.items() if value is not None}


def parse_list(value: object) -> list[str]:
    """Return the items of a sequence or of a comma-separated string."""
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    text = "" if value is None else str(value)
    items = [text] if "," in text and Path(text[:255]).exists() else text.strip("[]").split(",")
    return [item.strip() for item in items if item.strip()]


def parse_quantize(value: object) -> int | None:
    choices = {"32": 32, "fp32": 32, "16": 16, "fp16": 16, "auto": None}
    if str(value).lower() not in choices:
        raise InputError(f"quantize={value} must be 32, 16 or auto. To measure INT8, export the model to it first.")
    return choices[str(value).lower()]


def format_call(subcommand: str, function: Callable[..., object], arguments: Mapping[str, Any]) -> str:
    """Return the command line that calls `function` with `arguments`, omitting the default values."""
    defaults = {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}
    overrides = {key: value for key, value in arguments.items() if key not in defaults or value != defaults[key]}
    lists = {key: ",".join(parse_list(value)) for key, value in overrides.items() if isinstance(value, list | tuple)}
    return format_command(f"yolo-ext {subcommand}", **overrides | lists)


def list_entries(
    model: object, results: object, tile: object, names: object, overlap: float | None
) -> list[BenchmarkEntry]:
    """Return a row for each model with each value of `tile`, then one for each of `results`."""
    models = [str(Path(path).expanduser()) for path in parse_list(model)]
    sources = models + [str(Path(path).expanduser()) for path in parse_list(results)]
    tiles: list[Any] = [value.lower() not in _UNTILED_VALUES and value for value in parse_list(tile)] or [None]
    if not sources:
        raise InputError("Nothing to compare. Give model=A.pt,B.pt or results=DIR, or both.")
    if (any(tiles) and not models) or (overlap is not None and not any(tiles)):
        raise InputError("tile= applies only with model=, and overlap= only with tile=.")
    for value in filter(None, tiles):
        Config.resolve("benchmark", {"tile": value, "overlap": overlap})  # raises before any model is loaded
    labels = parse_list(names) or _shorten_paths(sources)
    if len(labels) != len(sources):
        raise InputError(f"names= has {len(labels)} names for {len(sources)} models and results.")
    pairs = list(zip(labels, sources, strict=True))
    entries = [
        BenchmarkEntry(f"{label} tile={value}" if value and len(tiles) > 1 else label, source, value)
        for label, source in pairs[: len(models)]
        for value in tiles
    ]
    entries += [BenchmarkEntry(label, source, is_model=False) for label, source in pairs[len(models) :]]
    row_names = [entry.name for entry in entries]
    if duplicates := [name for name in row_names if row_names.count(name) > 1]:
        raise InputError(f"Two rows are called {duplicates[0]}. Give each once, or set distinct names=.")
    return entries


def _shorten_paths(sources: Sequence[str]) -> list[str]:
    """Return the shortest suffix of each path that distinguishes it from the others."""
    paths = [Path(source).absolute().parts for source in sources]

    def find_unique_suffix(parts: tuple[str, ...]) -> str:
        others = [other for other in paths if other != parts]
        lengths = (n for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others))
        return Path(*parts[-next(lengths, len(parts)) :]).as_posix()

    return [find_unique_suffix(parts) for parts in paths]
