"""The one inference API: an iterator from images to `Detections`. Every command and adapter goes through it."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils import LOGGER
from ultralytics.utils.ops import xywh2xyxy

from yolo_ext import compat, resources
from yolo_ext.arguments import KEYS_BY_MODE
from yolo_ext.config import Config, Mode
from yolo_ext.errors import InputError
from yolo_ext.inference.backends import configure_export, describe_backend, load_backend
from yolo_ext.inference.models import describe_model, load_model
from yolo_ext.inference.runtime import Runtime
from yolo_ext.inference.tiles import Tile, crop_tiles, letterbox_image
from yolo_ext.inference.timing import StageTimer
from yolo_ext.io.headers import read_header
from yolo_ext.io.images import MAX_PIXELS, read_image
from yolo_ext.io.pixels import to_bgr8
from yolo_ext.io.raster import ImageSource, Raster, open_image
from yolo_ext.ops.suppression import apply_nms, filter_classes, select_candidates
from yolo_ext.structures import Detections
from yolo_ext.telemetry import suspend_telemetry
from yolo_ext.tiling import policy
from yolo_ext.tiling.fusion import fuse_scales
from yolo_ext.tiling.merging import merge_levels
from yolo_ext.tiling.planning import TileGrid

_BATCH_PIXELS = {"cpu": 1_300_000, "accelerator": 10_000_000}
_MAX_PENDING_IMAGES = 16  # an incomplete batch waits for the tiles of at most this many images
_ARGUMENTS = {
    *KEYS_BY_MODE["val"],
    *("tile_overlap", "imgsz", "rect", "batch", "augment", "device", "quantize", "half"),
    *("conf", "iou", "max_det", "classes", "agnostic_nms"),
}


@dataclass
class _PendingImage:
    size_wh: tuple[int, int]
    levels: list[TileGrid]  # empty without tiling
    rows: dict[int, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))  # by level
    tile_boxes: dict[int, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))  # one for each row
    queued_count: int = 0


def load_detector(model: Any, mode: Mode = "predict", **arguments: Any) -> Detector:
    """Load a detector to run as `yolo predict` would with these arguments, but always on this package's tiler.

    Args:
        model: A checkpoint, an export or a `YOLO` object.
        mode: The command whose defaults apply.
        **arguments: Those of `yolo predict` that decide the boxes, such as `tile`, `conf` and `device`.
    """
    if unknown := arguments.keys() - _ARGUMENTS:
        raise InputError(f"{min(unknown)}= is not an argument of load_detector: {', '.join(sorted(_ARGUMENTS))}.")
    with compat.require_features("predict"), suspend_telemetry(), resources.use_threads(None):
        loaded = load_model(model) if isinstance(model, str | Path) else model
        info = describe_model(loaded)
        if not (info.task and info.task.has_boxes):
            raise InputError(f"model={loaded.model_name} is of task={loaded.task}, and a detector is needed.")
        config = Config.resolve(mode, arguments, info)
        backend = load_backend(loaded.model, config)
        configure_export(backend, loaded.model, config)
        return Detector(backend, config)


class Detector:
    """Runs a loaded network on images of any size. One object serves one thread at a time.

    Args:
        backend: An `AutoBackend` with a private copy of the network, which the fast path changes in place.
        config: The first phase of the configuration.

    Attributes:
        config: The resolved configuration.
        names: The class names, by id.
        timer: The time of each stage. Assign a new `StageTimer` to start again.
    """

    def __init__(self, backend: Any, config: Config) -> None:
        if backend.channels not in ((3,) if config.tile else (1, 3)):
            raise InputError(f"This needs a model of three channels, and this one takes {backend.channels}.")
        self.backend_info = describe_backend(backend, config)
        self.names: dict[int, str] = backend.names
        self.timer = StageTimer()
        self._warn_once = cache(LOGGER.warning)
        self.configure(config)
        self.runtime = Runtime(backend, config.fast, self.config.precision)

    def configure(self, config: Config) -> None:
        """Apply a configuration that differs in its per-call arguments or its dataset only."""
        resolved = config.with_backend(self.backend_info)
        if message := resolved.find_unused_imgsz(self.backend_info):
            if not config.inherits_tiling:
                raise InputError(message)
            self._warn_once(message)
        self.config = resolved

    def detect(self, images: Iterable[str | Path | ImageSource]) -> Iterator[Detections]:
        """Yield the detections of each file or BGR array, in order. It reads at most 16 images ahead.

        Raises:
            InputError: A file cannot be read. The detections of the images before it have been yielded.
        """
        if isinstance(images, str | Path) or getattr(images, "ndim", 4) < 4:
            raise InputError("detect takes an iterable of images. For one image, call detect([image]).")
        return resources.iterate_on_threads(self._detect_all(images), self.config.threads)

    def _detect_all(self, images: Iterable[str | Path | ImageSource]) -> Generator[Detections]:
        pending: dict[int, _PendingImage] = {}
        queues: dict[tuple[int, int], deque[Tile]] = defaultdict(deque)  # by input size

        def finish_images(max_pending_count: int) -> Iterator[Detections]:
            for index, image in list(pending.items()):
                if image.queued_count and len(pending) <= max_pending_count:
                    return
                for queue in queues.values():
                    if queue and queue[0].image_index == index:
                        self._run_batch(queue, pending)
                with self.timer.measure("merge"):
                    detections = self._merge(pending.pop(index))
                yield detections

        for index, source in enumerate(images):
            try:
                image = self._decode(source)
            except InputError:
                yield from finish_images(0)
                raise
            for tile in self._crop(image, index, pending):
                pending[index].queued_count += 1
                (queue := queues[tile.input_wh]).append(tile)
                if len(queue) >= self._get_batch_size(tile.input_wh):
                    self._run_batch(queue, pending)
            # A queued tile keeps its decoded image in memory.
            is_large = sum(np.prod(each.size_wh) for each in pending.values()) > 8 * _BATCH_PIXELS["accelerator"]
            yield from finish_images(0 if is_large else _MAX_PENDING_IMAGES - 1)
        yield from finish_images(0)

    def _decode(self, source: str | Path | ImageSource) -> ImageSource:
        with self.timer.measure("decode"):
            if not isinstance(source, str | Path):
                return source if isinstance(source, Raster) else to_bgr8(source)
            if self.config.tile or np.prod((header := read_header(source)).size_wh) > MAX_PIXELS:
                return open_image(source)
            return read_image(source, header)

    def _crop(self, image: ImageSource, index: int, pending: dict[int, _PendingImage]) -> Iterator[Tile]:
        size_wh, planner = (image.shape[1], image.shape[0]), self.config.planner
        with self.timer.measure("plan"):
            pending[index] = _PendingImage(size_wh, planner.plan_levels(size_wh) if planner else [])
        tiles = crop_tiles(image, index, pending[index].levels)
        with self.timer.measure("crop"):
            tile = next(tiles, None) if planner else letterbox_image(image, index, self.config, self.backend_info)
        while tile:
            yield tile
            with self.timer.measure("crop"):
                tile = next(tiles, None)

    def _get_batch_size(self, input_wh: tuple[int, int]) -> int:
        budget = _BATCH_PIXELS["cpu" if self.runtime.device.type == "cpu" else "accelerator"]
        return self.config.batch or max(1, budget // (input_wh[0] * input_wh[1]))

    @torch.inference_mode()
    def _run_batch(self, queue: deque[Tile], pending: dict[int, _PendingImage]) -> None:
        """Run and remove every tile of `queue`, and add its boxes to its image."""
        config, tiles = self.config, list(queue)
        queue.clear()
        is_pyramid = config.planner and config.planner.is_pyramid
        conf = min(config.conf, policy.MIN_FUSION_SCORE) if is_pyramid else config.conf
        with self.timer.measure("crop"):
            batch = self.runtime.make_batch([tile.pixels for tile in tiles], tiles[0].input_wh)
        with self.timer.measure("forward"):
            outputs = self.runtime(batch, conf, augment=config.augment and not config.tile)
            if not batch.is_cpu:
                torch.accelerator.synchronize(batch.device)
        self.timer.input_counts[tiles[0].input_wh[::-1]] += len(tiles)
        with self.timer.measure("merge"):
            for tile, output in zip(tiles, outputs, strict=True):
                image, rows = pending[tile.image_index], self._decode_output(output, tile, conf).cpu().numpy()
                rows[:, :4] = tile.to_image_coordinates(rows[:, :4])
                if image.levels:
                    rows = rows[image.levels[tile.level_index].select_boxes(rows)]
                image.rows[tile.level_index].append(rows)
                image.tile_boxes[tile.level_index].append(np.broadcast_to(tile.image_box, (len(rows), 4)))
                image.queued_count -= 1

    def _decode_output(self, output: Tensor, tile: Tile, conf: float) -> Tensor:
        """Return one input's (N, 6) rows after NMS. Validation reports a box once for each class that passes."""
        config, is_nms_free = self.config, self.backend_info.is_detr or self.runtime.backend.end2end
        rows = select_candidates(output, conf, is_nms_free, multi_label=config.mode == "val")
        if self.backend_info.is_detr:
            rows[:, :4] = xywh2xyxy(rows[:, :4]) * rows.new_tensor(tile.input_wh * 2)
        if is_nms_free and len(rows) == len(output) < config.max_det and rows[:, 4].min() > 0.25:
            self._warn_once(
                f"This model returns at most {len(output)} boxes for an input, and one is full, so objects are "
                "missing. Use a smaller tile=, or export with a larger max_det=."
            )
        rows = filter_classes(rows, config.classes)
        return rows if is_nms_free else apply_nms(rows, config.iou, config.agnostic_nms, config.max_det)

    def _merge(self, image: _PendingImage) -> Detections:
        config, planner, bounds = self.config, self.config.planner, np.array([0, 0, *image.size_wh])
        if planner is None:
            rows = image.rows[0][0]
            return Detections.from_rows(rows[np.argsort(-rows[:, 4], kind="stable")[: config.max_det]])
        levels = [
            (
                np.concatenate([np.zeros((0, 6), np.float32), *image.rows[index]]),
                np.concatenate([np.zeros((0, 4)), *image.tile_boxes[index]]),
            )
            for index in range(len(image.levels))
        ]
        if planner.is_pyramid:
            merged = [merge_levels([level], bounds, config.agnostic_nms) for level in levels]
            scales = [level.scale for level in image.levels]
            rows = fuse_scales(merged, scales, planner.max_known_length, config.agnostic_nms)
            rows = rows[rows[:, 4] > config.conf]
        else:
            rows = merge_levels(levels, bounds, config.agnostic_nms)
        return Detections.from_rows(rows[: config.max_det])
