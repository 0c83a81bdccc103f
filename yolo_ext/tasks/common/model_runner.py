"""The interface of `Detector` for any model, and its implementation on Ultralytics' predictor."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from yolo_ext.config import BackendInfo, Config
from yolo_ext.errors import InputError
from yolo_ext.inference.backends import describe_backend
from yolo_ext.inference.models import describe_model
from yolo_ext.inference.timing import StageTimer
from yolo_ext.io.images import read_image
from yolo_ext.resources import use_threads

_STAGES = {"preprocess": "crop", "inference": "forward", "postprocess": "merge"}  # by the keys of `Results.speed`


class ModelRunner(Protocol):
    """See `Detector`. The type of a prediction depends on the task."""

    config: Config
    backend_info: BackendInfo
    names: dict[int, str]
    timer: StageTimer

    def configure(self, config: Config) -> None: ...

    def detect(self, images: Iterable[Path]) -> Iterator[Any]: ...


def has_fast_path(model: Any) -> bool:
    """Return False for a subclass of `Model` with its own predictor, such as `RTDETR`."""
    return type(model).__name__ == "YOLO"


class PredictorRunner:
    """Runs `YOLO.predict` on full images, `config.batch` at a time, and yields its `Results`."""

    def __init__(self, model: Any, arguments: Mapping[str, Any]) -> None:
        config = Config.resolve("benchmark", arguments, describe_model(model))
        if config.tile:
            raise InputError(f"tile={arguments.get('tile', 'auto')} does not apply to a model of task={model.task}.")
        self.model, self.timer = model, StageTimer()
        self.config = replace(config, fast=config.fast and has_fast_path(model))
        # These stay unresolved: with another value, such as device="cpu" for None, `predict` reloads the network.
        self._loading_arguments = self._select_arguments("device", "quantize", "rect")
        self._loading_arguments |= self._select_arguments("fast", "threads") if has_fast_path(model) else {}
        self._last_arguments: dict[str, Any] = {}
        with use_threads(None):  # Ultralytics sets the thread count
            self._predict([np.zeros((32, 32, 3), np.uint8)])  # loads the backend
            backend = model.predictor.model
            self.backend_info = describe_backend(backend, self.config)
        self.names: dict[int, str] = backend.names
        backend.register_forward_pre_hook(self._count_inputs)
        self.configure(self.config)

    def configure(self, config: Config) -> None:
        self.config = config.with_backend(self.backend_info)

    def detect(self, images: Iterable[Path]) -> Iterator[Any]:
        # The default is one image, because Ultralytics' NMS abandons the rest of a batch that exceeds its time limit.
        for paths in batched(images, self.config.batch or 1, strict=False):
            with use_threads(self.config.threads):
                with self.timer.measure("decode"):
                    arrays = [read_image(path) for path in paths]
                results = self._predict(arrays)
            for result in results:
                for key, stage in _STAGES.items():
                    self.timer.seconds[stage] += result.speed[key] / 1000
                yield result

    def _predict(self, images: list[np.ndarray]) -> list[Any]:
        arguments = self._loading_arguments | self._select_arguments("imgsz", "conf", "iou", "max_det")
        if arguments == self._last_arguments:
            return list(self.model.predictor(images))  # so that parsing the arguments is not timed
        self._last_arguments = arguments
        return list(self.model.predict(images, tile=False, verbose=False, save=False, **arguments))

    def _select_arguments(self, *keys: str) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(self.config, key)) is not None}

    def _count_inputs(self, _backend: Any, inputs: tuple[Tensor, ...]) -> None:
        batch_size, _, height, width = inputs[0].shape
        self.timer.input_counts[height, width] += batch_size
