"""The calling process: a command, which may be tuned for good, or a user's program, which must be left as it is."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_is_command = False
_lock = threading.Lock()
_holder_counts: Counter[str] = Counter()  # the open `set_environment` blocks of each variable
_original_values: dict[str, str | None] = {}


def claim_process() -> None:
    """Record that the process runs the `yolo` or `yolo-ext` command, or a worker of theirs, and nothing else."""
    global _is_command
    _is_command = True


def is_command() -> bool:
    return _is_command


@contextmanager
def set_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables in a block. The last open block of each, in any thread, restores the host's value."""
    with _lock:
        _original_values.update({name: os.environ.get(name) for name in values if not _holder_counts[name]})
        _holder_counts.update(values.keys())
        os.environ.update(values)
    try:
        yield
    finally:
        with _lock:
            _holder_counts.subtract(values.keys())
            for name in (name for name in values if not _holder_counts[name]):
                if (original := _original_values.pop(name)) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = original
