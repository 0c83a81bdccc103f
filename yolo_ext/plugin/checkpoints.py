"""Lets Ultralytics open the checkpoints of every release of this package, and strip them atomically."""

import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from yolo_ext import serialization
from yolo_ext.io.atomic import AtomicPath, replace_atomically
from yolo_ext.plugin.patching import wrap


def provide_stored_module(_ultralytics: ModuleType) -> None:
    sys.modules[serialization.STORED_MODULE] = serialization


def allow_safe_loading(_tasks: ModuleType) -> None:
    from torch.serialization import add_safe_globals

    add_safe_globals([(_revive_safely, f"{serialization.STORED_MODULE}.revive")])


def _revive_safely(module: str, name: str) -> Any:
    import yolo_ext.nn  # noqa: F401 (it makes this package's layers known)

    return serialization.revive_safely(module, name)


def patch_loading(tasks: ModuleType) -> None:
    wrap(tasks, "torch_safe_load", _migrate_checkpoint)


def patch_stripping(torch_utils: ModuleType) -> None:
    wrap(torch_utils, "strip_optimizer", _strip_atomically)


def _migrate_checkpoint(upstream: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Version 1 stored `tile` as it was typed, which Ultralytics now rejects. Its `imgsz` is the resolved tile size."""
    loaded = upstream(*args, **kwargs)
    match loaded:
        case ({"train_args": {"fast": _, "tile": None | str() as tile} as arguments}, *_):
            arguments["tile"] = str(tile).lower() not in ("none", "false") and arguments["imgsz"]
    return loaded


def _strip_atomically(upstream: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Ultralytics rewrites the file in place. The trainers of this package name their checkpoints by `AtomicPath`."""
    if len(args) != 1 or not isinstance(args[0], AtomicPath):
        return upstream(*args, **kwargs)
    from ultralytics.utils import LOGGER

    def hide_temporary_path(record: logging.LogRecord) -> bool:
        record.msg = str(record.msg).replace(f" saved as {temporary_path},", "")
        return True

    with replace_atomically(args[0]) as temporary_path:
        LOGGER.addFilter(hide_temporary_path)
        try:
            return upstream(args[0], str(temporary_path), **kwargs)
        except RuntimeError as error:  # torch.save reports a full disk in this way
            raise OSError(f"{args[0]} is intact, but its stripped copy cannot be written: {error}") from error
        finally:
            LOGGER.removeFilter(hide_temporary_path)
