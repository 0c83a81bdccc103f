"""What every predictor of this package adds to Ultralytics': the configuration, the fast path and the pixel rule."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from torch import Tensor
from ultralytics.engine.predictor import BasePredictor
from ultralytics.utils import LOGGER, colorstr

from yolo_ext import compat, resources
from yolo_ext.config import Config
from yolo_ext.inference.backends import configure_export, describe_backend
from yolo_ext.inference.runtime import Runtime
from yolo_ext.tasks.common.sources import adopt_loader, prepare_source, read_source
from yolo_ext.telemetry import suspend_telemetry


class OptimizedPredictor(BasePredictor):
    """`base_config` is what the loaded network serves, and `config` is resolved for the current call."""

    base_config = Config(fast=True)
    config = Config()
    streams_lists = False  # whether a list of files is decoded batch by batch; Ultralytics makes it one batch
    dataset: Any

    @classmethod
    @cache
    def with_config(cls, config: Config) -> type:
        """Return a subclass for `config`. `YOLO.predict` keeps its predictor for as long as the class is the same."""
        return type(cls.__name__, (cls,), {"base_config": config, "__module__": cls.__module__})

    def setup_model(self, model: Any, verbose: bool = True) -> None:
        with suspend_telemetry(), resources.use_threads(None):  # Ultralytics sets the thread count here
            super().setup_model(model, verbose)
            configure_export(self.model, model, self.base_config)
            self.load_runtime(self.base_config.with_arguments(vars(self.args)))
        self.done_warmup = self.base_config.fast  # Ultralytics would warm up in a precision that the model has left
        self._printed_config: Config | None = None

    def load_runtime(self, config: Config) -> None:
        self.backend_info = describe_backend(self.model, config)
        self.config = config.with_backend(self.backend_info)
        self.runtime = Runtime(self.model, config.fast, self.config.precision)

    def apply_config(self, config: Config) -> None:
        self.config = config.with_backend(self.backend_info)

    def stream_inference(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with compat.require_features():
            yield from resources.iterate_on_threads(super().stream_inference(*args, **kwargs), self.config.threads)

    def setup_source(self, source: Any, stride: int | None = None) -> None:
        if self.model.channels == 3:  # the pixel rule gives three channels
            read = partial(read_source, is_tiled=bool(self.base_config.tile))
            super().setup_source(prepare_source(source, read, self.args.batch, self.streams_lists), stride)
            self.dataset = adopt_loader(self.dataset, read, self.args.batch)
        else:
            super().setup_source(source, stride)
        self.apply_config(self.base_config.with_arguments(vars(self.args)))
        if self.args.verbose and self.config != self._printed_config:
            self._printed_config = self.config
            LOGGER.info(f"{colorstr('yolo_ext:')} {self.config.describe()}")

    def inference(self, im: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.runtime(im, self.config.conf) if self.config.fast else super().inference(im, *args, **kwargs)
