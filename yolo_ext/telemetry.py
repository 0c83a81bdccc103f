"""Turns off the usage reports of Ultralytics, ONNX Runtime and OpenVINO.

The switches are environment variables, so that they also reach child processes and libraries that load later.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from yolo_ext.host import set_environment

EVENTS_VARIABLE = "YOLO_EXT_NO_EVENTS"  # read by plugin/events.py
ENVIRONMENT = dict.fromkeys((EVENTS_VARIABLE, "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"), "1")


def disable_telemetry() -> None:
    """Turn the reports off for the rest of a process that this package owns."""
    os.environ.update(ENVIRONMENT)


@contextmanager
def suspend_telemetry() -> Iterator[None]:
    """Turn the reports off in a block or a decorated function."""
    with set_environment(ENVIRONMENT):
        yield
