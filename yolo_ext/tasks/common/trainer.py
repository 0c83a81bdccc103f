"""What every trainer of this package adds to Ultralytics': the configuration, the fast path and `optimizer=Muon`."""

import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from ultralytics.cfg import cfg2dict
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.utils import DEFAULT_CFG, LOGGER, RANK, YAML, colorstr
from ultralytics.utils.torch_utils import unwrap_model

from yolo_ext import compat, resources
from yolo_ext.arguments import KEYS_BY_MODE
from yolo_ext.config import Config, ModelInfo
from yolo_ext.errors import InputError
from yolo_ext.io.atomic import AtomicPath
from yolo_ext.io.parallel import count_cores
from yolo_ext.training.lean_conv import lean_forwards
from yolo_ext.training.loss import forward_sparse_head, is_sparse
from yolo_ext.training.muon import Muon, rate_factor
from yolo_ext.training.sparse_boxes import supports_sparse_boxes

_MIN_WARMUP_BATCHES = 30
_LEAN_PIXELS = 10**6  # in a batch; below this, saving memory is not worth the time


class OptimizedTrainer(BaseTrainer):
    """This package's arguments live in `args`, so that `args.yaml`, resuming and DDP carry them too."""

    validator_class: Any
    wdir: Any

    def __init__(self, cfg: Any = DEFAULT_CFG, overrides: dict[str, Any] | None = None, _callbacks: Any = None) -> None:
        overrides = dict(overrides or {})
        if isinstance(tile := overrides.get("tile"), str):
            overrides["tile"] = True  # Ultralytics rejects "auto" and "WxH"
        super().__init__({**dict.fromkeys(KEYS_BY_MODE["train"]), **cfg2dict(cfg)}, overrides, _callbacks)
        if isinstance(tile, str) and not self.resume:
            self.args.tile = tile
        self.wdir = AtomicPath(self.wdir)  # so that a failed write leaves the previous checkpoint
        self.last, self.best = self.wdir / "last.pt", self.wdir / "best.pt"
        arguments = vars(self.args) | {"tile_overlap": None}  # `overlap` holds it, if it was given
        self.config = self.resolve_config(Config.resolve("train", arguments, ModelInfo(is_own_architecture=True)))
        self.args.fast = self.config.fast  # the model reads it to choose its loss
        if RANK in (-1, 0):
            YAML.save(self.save_dir / "args.yaml", {k: v for k, v in vars(self.args).items() if k != "save_dir"})
        self.is_fast_cpu = self.config.fast and self.device.type == "cpu"
        self.channels_last = self.is_fast_cpu and self.args.channels_last is not False
        self.bf16 = self.is_fast_cpu and self.args.amp in (True, "bf16") and resources.has_bf16()
        if self.is_fast_cpu and self.args.amp == "bf16":
            if not self.bf16:
                raise InputError("amp=bf16 needs a CPU with bfloat16 instructions. Drop it to train in float32.")
            self.args.amp = True  # Ultralytics refuses "bf16" on a CPU
        self._replaced_methods: list[tuple[Any, str]] = []
        self._batch_count = 0
        self._needs_trial_validation = not compat.is_tested_release()

    def resolve_config(self, config: Config) -> Config:
        """Return the second phase, for which the dataset is known. Write what it resolves into `args`."""
        return config

    def setup_model(self) -> Any:
        uses_all_cores = self.is_fast_cpu and self.world_size <= 1
        torch.set_num_threads(self.config.threads or (count_cores() if uses_all_cores else torch.get_num_threads()))
        self._channels_last_argument = self.args.channels_last
        if self.is_fast_cpu:
            self.args.channels_last = None  # until `finish_setup`, or Ultralytics warns that a CPU ignores it
        return super().setup_model()

    def run_callbacks(self, event: str) -> None:
        if event == "on_pretrain_routine_end":
            self.finish_setup(unwrap_model(self.model))
        super().run_callbacks(event)

    def check_resume(self, overrides: dict[str, Any]) -> None:
        super().check_resume({key: value for key, value in overrides.items() if key != "threads"})
        if "threads" in overrides:  # like device and workers, it belongs to the machine and not to the run
            self.args.threads = overrides["threads"]

    def train(self) -> None:
        try:
            super().train()
        finally:
            while self._replaced_methods:
                delattr(*self._replaced_methods.pop())
            if self.is_fast_cpu:
                resources.release_freed_memory()

    def get_validator(self) -> Any:
        args = copy(self.args)
        args.channels_last = self._channels_last_argument
        for key in KEYS_BY_MODE["train"]:
            vars(args).pop(key, None)
        return self.validator_class(
            self.test_loader, self.save_dir, args, self.callbacks, config=self.config.for_validation()
        )

    def set_model_attributes(self) -> None:
        super().set_model_attributes()
        if self.channels_last:  # before DDP wraps the model and fixes the layout of its gradients
            self.model.to(memory_format=torch.channels_last)

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._batch_count += 1
        if self.channels_last:
            batch["img"] = batch["img"].contiguous(memory_format=torch.channels_last)
        return super().preprocess_batch(batch)

    def build_optimizer(self, model: Any, name: str, lr: float, momentum: float, decay: float, **rest: Any) -> Any:
        if str(name).lower() != "muon":
            return super().build_optimizer(model, name, lr, momentum, decay, **rest)
        LOGGER.info(f"{colorstr('optimizer:')} Muon(lr={lr}, momentum={momentum}, weight_decay={decay:g})")
        return Muon(unwrap_model(model), lr, momentum, decay, self.bf16)

    def optimizer_step(self) -> None:
        if self._needs_trial_validation:
            self._needs_trial_validation = False
            self._validate_one_batch()
        if isinstance(self.optimizer, Muon):
            factor = self._compute_muon_factor()
            for group in self.optimizer.param_groups:
                group["lr"] = group["initial_lr"] * factor
        super().optimizer_step()

    def replace_method(self, owner: Any, name: str, method: Callable[..., Any]) -> None:
        """Override a method of one object until training ends."""
        setattr(owner, name, method)
        self._replaced_methods.append((owner, name))

    def get_progress(self) -> float:
        """The fraction of the run that is done, by the batches or by the clock."""
        before = self.start_epoch / max(self.epochs, 1)
        if self.args.time and self.world_size <= 1:  # ranks must agree, and their clocks do not
            return float(before + (1 - before) * (time.time() - self.train_time_start) / (3600 * self.args.time))
        return float(before + max(self._batch_count - 1, 0) / (self.epochs * len(self.train_loader)))

    def _validate_one_batch(self) -> None:
        """Under a release of Ultralytics that was not tested, fail at the first step and not after the first epoch."""

        def stop(_: Any) -> None:
            raise StopIteration

        validator = self.get_validator()
        validator.callbacks = {"on_val_batch_end": [stop]}
        with suppress(StopIteration):
            validator(self)
        self.test_loader.reset()

    def _compute_muon_factor(self) -> float:
        """The rate moves with each batch. Ultralytics' moves once an epoch, and a short run has few."""
        per_epoch = len(self.train_loader)
        seen = self.start_epoch * per_epoch + self._batch_count
        warmup = max(compat.count_warmup_batches(self, per_epoch), _MIN_WARMUP_BATCHES)
        return min(seen / warmup, 1) * rate_factor(self.get_progress(), self.args.lrf, self.args.cos_lr)

    def finish_setup(self, network: Any) -> None:
        """Runs once the EMA copy exists, so nothing that it changes reaches validation or a checkpoint."""
        self.args.channels_last = self._channels_last_argument
        if getattr(network, "criterion", None) is None:
            network.criterion = network.init_criterion()
        if self.is_fast_cpu:
            self._optimize_for_cpu(network)
        amp_precision = "bfloat16" if self.args.amp == "bf16" else "float16"
        precision = "bfloat16" if self.bf16 else amp_precision if self.amp else "float32"
        resolved = {"imgsz": self.args.imgsz, "device": str(self.device), "threads": torch.get_num_threads()}
        details = ", sparse loss" * is_sparse(network.criterion) + ", channels-last" * self.channels_last
        LOGGER.info(
            f"{colorstr('yolo_ext:')} {replace(self.config, precision=precision, **resolved).describe()}{details}"
        )

    def _optimize_for_cpu(self, model: Any) -> None:
        resources.tune_allocator()
        if self.channels_last and not self.args.compile and self.args.quantize != 8:
            if self.batch_size * self.args.imgsz**2 >= _LEAN_PIXELS:
                for block, forward in lean_forwards(model, keep_half=self.args.amp not in (False, "fp32")):
                    self.replace_method(block, "forward", forward)
            if self.config.sparse_boxes and supports_sparse_boxes(model):
                self.replace_method(model.model[-1], "forward_head", partial(forward_sparse_head, model))
        if self.bf16:
            network = getattr(model, "student_model", model)
            self.replace_method(network, "predict", partial(_predict_in_bf16, network.predict))


def _predict_in_bf16(predict: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", torch.bfloat16):
        return predict(*args, **kwargs)
