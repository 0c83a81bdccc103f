"""Keeps Ultralytics from sending its usage events, which name the model and the dataset, for this package's work."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from yolo_ext.plugin.patching import wrap
from yolo_ext.telemetry import EVENTS_VARIABLE


def patch_events(events: ModuleType) -> None:
    wrap(events.Events, "__call__", _send_event)


def _send_event(upstream: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A predictor among `args` is checked by its class, since a stream outlives the call that created it."""
    if not os.environ.get(EVENTS_VARIABLE) and not any(type(each).__module__.startswith("yolo_ext.") for each in args):
        upstream(*args, **kwargs)
