"""Replaces one file atomically, so that a failed write leaves the previous content."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block writes it and succeeds."""
    temporary_path = Path(path).with_name(f".{path.name}.{secrets.token_hex(4)}.unfinished")
    try:
        yield temporary_path
        if temporary_path.exists():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class AtomicPath(Path):
    """A path whose `write_bytes` is atomic. The paths that are derived from it are of this class too."""

    def write_bytes(self, data: Any) -> int:
        with replace_atomically(self) as temporary_path:
            return temporary_path.write_bytes(data)
