"""How a model runs, resolved once for every command.

`Config.resolve` reads the arguments, the YAML's default recipe and the model's tiling metadata. `with_dataset` and
`with_backend` then add what only the dataset or the loaded network can tell.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np

from yolo_ext.arguments import check_types, is_tiled
from yolo_ext.errors import InputError
from yolo_ext.registry import Task
from yolo_ext.tiling import policy
from yolo_ext.tiling.grid import check_overlap, parse_tile_size
from yolo_ext.tiling.metadata import UNTILED, TilingMetadata
from yolo_ext.tiling.planning import TilePlanner

type Mode = Literal["train", "val", "predict", "track", "score", "benchmark", "scan"]

TILED_TRACKER = "small-objects-tracker.yaml"
SCORING_CONF = 0.001  # AP needs the whole precision-recall curve
NEED_FULL_IMAGE = ("compile", "embed", "visualize")
NEED_UPSTREAM_NETWORK = ("augment", *NEED_FULL_IMAGE)  # but the tiler serves augment= itself
_DEFAULT_IMGSZ, _UPSTREAM_TILE_OVERLAP, _STRIDE = 640, 0.2, 32
_DEFAULT_CONF = {"val": SCORING_CONF, "train": SCORING_CONF, "score": SCORING_CONF, "track": 0.1}  # else 0.25
_UNTILED_IOU = {"predict": 0.5, "track": 0.5}  # Ultralytics' defaults; else its 0.7 for validation
_UNTILED_MAX_DETECTIONS = {"scan": policy.TILED_MAX_DETECTIONS}  # a limit would falsify a count; else 1000
_FLOAT32_MODES = ("train", "val", "score")  # a published score must not depend on the processor
_QUANTIZE = {"32": 32, "fp32": 32, "16": 16, "fp16": 16}


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model before its network is loaded for inference."""

    task: Task | None = None
    is_own_architecture: bool = False
    has_own_head: bool = False
    tiling: TilingMetadata | None = None
    imgsz: int | None = None  # that it was trained or exported at
    defaults: Mapping[str, Any] = field(default_factory=dict)  # the training recipe that its YAML names


@dataclass(frozen=True)
class BackendInfo:
    """What is known of a loaded network."""

    format: str
    device: str
    stride: int
    imgsz: int  # that it was trained or exported at
    thread_count: int  # that Ultralytics chose
    precision: str = "float32"  # as loaded
    reduced_precision: str | None = None  # that the fast path can switch it to
    fixed_input_wh: tuple[int, int] | None = None
    is_local: bool = False  # whether its output at a position depends only on nearby pixels
    is_detr: bool = False
    tiling: TilingMetadata | None = None
    core_count: int = 1


@dataclass(frozen=True)
class Config:
    """docs/arguments.md describes the fields that are arguments."""

    mode: Mode = "predict"
    has_boxes: bool = True
    fast: bool = False
    threads: int | None = None
    device: str | None = None
    quantize: int | None = None  # None allows the fast path's reduced precision
    imgsz: int | tuple[int, int] | None = None  # in tiled training, None until `with_dataset`
    rect: bool = True
    tile: tuple[int, int] | Literal["auto"] | None = None  # width and height
    inherits_tiling: bool = False  # whether `tile` comes from the tiling metadata, and not from an argument
    overlap: float | None = None
    tile_scale: float | None = None
    batch: int | None = None  # tiles in a forward pass; None for as many as suit the device
    augment: bool = False
    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 1000
    classes: tuple[int, ...] | None = None
    agnostic_nms: bool = False
    geojson: bool = False
    probe: float = 0.0
    sparse_boxes: bool = False
    start_tile: int | None = None
    # From the second phase
    dataset_scale: float = 1.0  # pixels of a dataset of tiles per source pixel
    precision: str | None = None
    planner: TilePlanner | None = None

    @classmethod
    def resolve(cls, mode: Mode, arguments: Mapping[str, Any], model: ModelInfo | None = None) -> Config:
        """Return the first phase. In `arguments`, None stands for an absent value, except that `tile=None` is off.

        Raises:
            InputError: A value is not valid, or cannot apply together with another.
        """
        model = model or ModelInfo()
        check_types(arguments)
        is_training = mode == "train"
        inherits_tiling = "tile" not in arguments and bool(model.tiling) and not arguments.get("embed")
        values = {key: value for key, value in arguments.items() if value is not None}
        imgsz = None if values.get("imgsz") == -1 else values.get("imgsz")  # -1 asks Ultralytics for a size
        tile = "auto" if inherits_tiling else _parse_tile(values.get("tile"), imgsz or model.imgsz)
        _check_combination(mode, values, tile)
        if not (is_training and tile):
            imgsz = imgsz or model.imgsz or _DEFAULT_IMGSZ
        needs_upstream_network = not (tile or is_training or mode == "val") and any(
            map(values.get, NEED_UPSTREAM_NETWORK)
        )
        is_fast = (model.is_own_architecture or tile or values.get("sparse_boxes")) and not needs_upstream_network
        quantize = 32 if values.get("half") is False or mode in _FLOAT32_MODES else None
        batch = None if is_training or (mode, values.get("batch")) == ("track", 1) else values.get("batch")
        max_det = policy.TILED_MAX_DETECTIONS if tile else _UNTILED_MAX_DETECTIONS.get(mode, 1000)
        config = cls(
            mode=mode,
            has_boxes=model.task is None or model.task.has_boxes,
            fast=values.get("fast", bool(is_fast)),
            device=None if values.get("device") is None else str(values["device"]),
            quantize=16 if values.get("half") is True else _QUANTIZE.get(str(values.get("quantize")).lower(), quantize),
            imgsz=imgsz,
            tile=tile,
            inherits_tiling=inherits_tiling,
            overlap=_resolve_overlap(values) if tile else None,
            batch=batch if tile and isinstance(batch, int) and batch > 0 else None,  # `track` passes batch=1 itself
            conf=_DEFAULT_CONF.get(mode, 0.25),
            iou=policy.TILED_NMS_IOU if tile else _UNTILED_IOU.get(mode, 0.7),
            max_det=max_det,
            **{key: values[key] for key in _COPIED_KEYS if key in values},
        )
        return config.with_arguments(values | {"imgsz": imgsz})

    def with_arguments(self, arguments: Mapping[str, Any]) -> Config:
        """Return it with those of `arguments` that may change from call to call without reloading the network."""
        changes = {key: arguments[key] for key in _PER_CALL_KEYS if arguments.get(key) is not None}
        if isinstance(changes.get("imgsz"), list | tuple):
            changes["imgsz"] = (changes["imgsz"][0], changes["imgsz"][-1])
        if "classes" in changes:
            changes["classes"] = tuple(np.atleast_1d(changes["classes"]).tolist())
        if arguments.get("single_cls"):
            changes["agnostic_nms"] = True
        return replace(self, **changes)

    def without_per_call_arguments(self) -> Config:
        """Return what two calls must share to use one loaded network."""
        return replace(self, **{key: getattr(Config, key) for key in _PER_CALL_KEYS}, mode="predict")

    def with_dataset(
        self, tiling: TilingMetadata | None, recommend: Callable[[], tuple[int, float]] | None = None
    ) -> Config:
        """Return the second phase for a dataset. In tiled training, `imgsz` and `tile_scale` are then set.

        Args:
            tiling: How the dataset was cut, if `yolo-ext tile` wrote it.
            recommend: Returns the tile size and scale that suit the labels.
        """
        config = replace(self, dataset_scale=tiling.scale if tiling else 1.0)
        if self.mode != "train" or not self.tile:
            return config
        size, scale = int(np.max(self.imgsz or 0)), self.tile_scale
        if self.tile == "auto":
            if not (size and scale) and recommend:
                recommended_size, recommended_scale = recommend()
                size, scale = size or recommended_size, scale or recommended_scale
        elif self.tile[0] != self.tile[1] or (size or self.tile[0]) % _STRIDE:
            shape = "x".join(map(str, self.tile))
            raise InputError(f"tile={shape}: training needs a square whose side is a multiple of {_STRIDE}.")
        elif size in (0, self.tile[0]):
            size, scale = self.tile[0], scale or 1.0
        elif scale:
            raise InputError(f"tile={self.tile[0]} and imgsz={size} both set the input's size. Drop imgsz=.")
        else:
            scale = size / self.tile[0]  # as in Ultralytics: a tile of source pixels, resized to imgsz
        if self.start_tile and (self.start_tile % _STRIDE or self.start_tile > size):
            raise InputError(f"start_tile={self.start_tile} must be a multiple of {_STRIDE}, and at most tile={size}.")
        return replace(config, imgsz=size, tile=(size, size), tile_scale=scale)

    def list_training_arguments(
        self, arguments: Mapping[str, Any], model_tiling: TilingMetadata | None, dataset_tiling: TilingMetadata | None
    ) -> dict[str, Any]:
        """Return what a new run stores among its arguments, from which each DDP rank resolves the same `Config`."""
        values = {"fast": self.fast, "overlap": self.overlap, "tile": False}
        if not self.tile:
            return values | ({"imgsz": arguments.get("imgsz") or dataset_tiling.tile_size} if dataset_tiling else {})
        imgsz, scale = self.imgsz, self.tile_scale
        if self.tile == "auto" and model_tiling:
            imgsz = imgsz or model_tiling.tile_size
            scale = scale or model_tiling.scale / (dataset_tiling.scale if dataset_tiling else 1)
        tile = "auto" if self.tile == "auto" else "x".join(map(str, self.tile))
        return values | {"tile": tile, "imgsz": imgsz, "tile_scale": scale, "iou": self.iou, "max_det": self.max_det}

    def for_validation(self) -> Config:
        """Return how a training run validates: exactly as `yolo val` will, by the model's tiling metadata."""
        tile: Any = self.tile and "auto"
        return replace(self, mode="val", tile=tile, tile_scale=None, probe=0.0, sparse_boxes=False, start_tile=None)

    def with_backend(self, backend: BackendInfo) -> Config:
        """Return the second phase for a loaded network: its device, threads, precision and tile planner."""
        is_fast_cpu = self.fast and backend.device == "cpu"
        reduced_precision = backend.reduced_precision if self.fast and self.quantize != 32 else None
        return replace(
            self,
            device=backend.device,
            threads=self.threads or (backend.core_count if is_fast_cpu else backend.thread_count),
            precision=reduced_precision or backend.precision,
            imgsz=backend.fixed_input_wh[::-1] if backend.fixed_input_wh and not self.tile else self.imgsz,
            planner=self._make_planner(backend) if self.tile else None,
        )

    def find_unused_imgsz(self, backend: BackendInfo) -> str | None:
        """After `with_backend`, return a message if `imgsz` was given and has no effect."""
        side = int(np.max(self.imgsz or 0))
        if not (self.planner and self.planner.is_pyramid) or backend.fixed_input_wh or side == backend.imgsz:
            return None
        if (backend.tiling and side == backend.tiling.tile_size) or self.planner.tile_wh == (side, side):
            return None
        return f"imgsz={side} is unused in multi-scale inference. Set tile_scale, or tile=False."

    def describe(self) -> str:
        """Return the resolved values in one line."""
        if planner := self.planner:
            size = "x".join(map(str, planner.tile_wh))
            overlap = f"{min(policy.DEFAULT_OVERLAP, min(planner.tile_wh) // 4)} px"
            levels = f"a pyramid of {len(policy.PYRAMID_SCALES)} scales" + ", mirrored too" * self.augment
            parts = [
                f"tiles of {'up to ' * planner.is_fitted}{size} at scale {planner.scale:.3g}",
                f"overlap {overlap if self.overlap is None else self.overlap}",
                levels if planner.is_pyramid else f"a full-image pass at {planner.full_image_side} px",
            ]
        elif self.tile:
            parts = [f"tiles of {self.imgsz} px at scale {self.tile_scale or 1:.3g}"]
        else:
            parts = [f"no tiling, imgsz={self.imgsz}"]
        if self.has_boxes and self.mode != "train":
            parts.append(f"conf={self.conf:g}, iou={self.iou:g}")
        parts += [f"fast={self.fast}", self.precision or "", self.device or "", f"threads={self.threads}"]
        return ", ".join(filter(None, parts))

    def describe_results(self) -> dict[str, Any]:
        """Return, as JSON data, every resolved value that can change the detections."""
        keys = ("precision", "conf", "iou", "max_det", "agnostic_nms", "augment")
        values = {key: getattr(self, key) for key in keys} | {"classes": self.classes and list(self.classes)}
        if not self.planner:
            return values | {"imgsz": np.resize(self.imgsz or 0, 2).tolist(), "rect": self.rect}
        planner = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self.planner).items()}
        return values | planner | {"policy_version": policy.POLICY_VERSION}

    def _make_planner(self, backend: BackendInfo) -> TilePlanner:
        metadata, side = backend.tiling or UNTILED, int(np.max(self.imgsz or backend.imgsz))
        if backend.format != "pt" and not backend.is_detr and (backend.fixed_input_wh or side == backend.imgsz):
            side = metadata.tile_size or backend.imgsz  # the size of an export must not change its plan
        scale = self.tile_scale or metadata.scale / self.dataset_scale
        fixed_wh = backend.fixed_input_wh or ((side, side) if backend.is_detr else None)
        if isinstance(self.tile, tuple):
            factor = min(1.0, fixed_wh[0] / self.tile[0], fixed_wh[1] / self.tile[1]) if fixed_wh else 1.0
            scale, tile_wh = scale * factor, (int(self.tile[0] * factor), int(self.tile[1] * factor))
        else:  # only a local network gives the same output in a tile that is larger than those it was trained on
            tile_wh = fixed_wh or (max(policy.MAX_TILE_SIDE, side) if backend.is_local else side,) * 2
        is_fitted = self.tile == "auto" and not fixed_wh
        return TilePlanner(
            scale, tile_wh, is_fitted, self.overlap, side, backend.stride, fixed_wh, metadata, self.augment
        )


def resolve_export_size(arguments: Mapping[str, Any], model: ModelInfo, is_local: bool) -> Any:
    """Return `imgsz` for an export, or None for Ultralytics' default. A fixed input becomes the export's tile size."""
    if arguments.get("imgsz") or arguments.get("dynamic") or not (model.tiling and is_local):
        return arguments.get("imgsz")
    return max(model.tiling.tile_size, policy.MIN_EXPORT_SIDE)


_COPIED_KEYS = ("threads", "rect", "tile_scale", "geojson", "probe", "sparse_boxes", "start_tile")
_PER_CALL_KEYS = ("imgsz", "augment", "conf", "iou", "max_det", "classes", "agnostic_nms")


def _parse_tile(tile: Any, imgsz: Any) -> tuple[int, int] | Literal["auto"] | None:
    if not is_tiled(tile):
        return None
    if str(tile).lower() == "auto":
        return "auto"
    size = parse_tile_size((imgsz or _DEFAULT_IMGSZ) if tile is True else tile)  # True means imgsz, as in Ultralytics
    if min(size) < _STRIDE:
        raise InputError(f"tile={tile} is too small: a detector needs tiles of {_STRIDE} pixels or more.")
    return size


def _resolve_overlap(values: Mapping[str, Any]) -> float | None:
    """Read Ultralytics' `tile_overlap` as `overlap`. A copy of its default.yaml always holds the default."""
    overlap, tile_overlap = values.get("overlap"), values.get("tile_overlap")
    if overlap is not None and tile_overlap not in (None, overlap, _UPSTREAM_TILE_OVERLAP):
        raise InputError(f"overlap={overlap} and tile_overlap={tile_overlap} set the same value. Drop one of them.")
    if (overlap := tile_overlap if overlap is None else overlap) is not None:
        check_overlap(overlap)
    return overlap


def _check_combination(mode: Mode, values: Mapping[str, Any], tile: object) -> None:
    if not tile:
        for key in ("overlap", "tile_scale", "geojson", "probe", "start_tile"):
            if values.get(key) or (key == "overlap" and key in values):
                raise InputError(f"{key}= applies to tiles only. Add tile=auto or a size, such as tile=640.")
    conflicts: dict[str, tuple[str, ...]] = {}
    if tile:
        conflicts = {"tile=": ("rect", "distill_model") if mode == "train" else NEED_FULL_IMAGE}
    elif values.get("fast") and mode not in ("train", "val"):
        conflicts["fast=True"] = NEED_UPSTREAM_NETWORK
    for setting, keys in conflicts.items():
        for key in filter(values.get, keys):
            raise InputError(f"{key}= cannot be used with {setting}. Drop {key}=, or pass {setting[:4]}=False.")
    if tile and mode == "train":
        if values.get("cache") == "disk":
            raise InputError("cache=disk cannot be used with tile=, which writes nothing. Use cache=ram or drop it.")
        if values.get("compile") and values.get("probe"):
            raise InputError("compile= cannot be used with probe=. Drop one of them, or pass probe=0.")
        if values.get("start_tile") and values.get("multi_scale"):
            raise InputError("start_tile= and multi_scale= both resize the batch. Drop one of them.")
