"""What every validator of this package adds to Ultralytics': the configuration and its threads."""

from dataclasses import replace
from typing import Any

import torch
from ultralytics.engine.validator import BaseValidator
from ultralytics.utils import LOGGER, colorstr

from yolo_ext.config import Config
from yolo_ext.inference.backends import configure_export, describe_backend


class OptimizedValidator(BaseValidator):
    def __init__(self, *args: Any, config: Config, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.config = config

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        if not self.training:  # choosing the device has just reset the thread count
            config = self.resolve_config(model)
            torch.set_num_threads(config.threads or torch.get_num_threads())
            LOGGER.info(f"{colorstr('yolo_ext:')} {config.describe()}")

    def resolve_config(self, backend: Any) -> Config:
        """Return the second phase for standalone validation, in which Ultralytics runs the network itself."""
        configure_export(backend, self.args.model, self.config)
        return self.config.with_backend(replace(describe_backend(backend, self.config), reduced_precision=None))
