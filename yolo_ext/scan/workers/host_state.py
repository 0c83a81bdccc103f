"""Undoes what Ultralytics and Ray change in the calling process when they are imported and started."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def track_environment(stack: ExitStack) -> Iterator[None]:
    """Have `stack` restore the environment variables that change inside this block, and no others."""
    before = dict(os.environ)
    try:
        yield
    finally:
        changed_names = {name for name, _ in before.items() ^ dict(os.environ).items()}
        stack.callback(_set_variables, {name: before.get(name) for name in changed_names})


def track_thread_counts(stack: ExitStack) -> None:
    """Have `stack` restore the current thread counts of torch and OpenCV. Call it before importing Ultralytics."""
    import cv2
    import torch

    stack.callback(torch.set_num_threads, torch.get_num_threads())
    stack.callback(cv2.setNumThreads, cv2.getNumThreads())


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
