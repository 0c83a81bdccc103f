"""Text files with one box to a line. A bad row stops the score, which would be wrong without it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_ext.data.readers.annotation import numbers, read_text
from yolo_ext.errors import InputError


class Layout(NamedTuple):
    separator: str | None
    widths: tuple[int, ...]  # how many values a row may hold; the first six are read
    described: str


CHALLENGE = Layout(",", (6, 7, 8), "`left,top,width,height,score,category,-1,-1`")
YOLO = Layout(None, (6,), "`class cx cy w h confidence`, which `yolo predict save_txt save_conf` writes")


class TextRows:
    """The rows of one file as (n, 6) `values`. With no `layout`, commas between values mean the challenge's."""

    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        stripped = (line.strip(" \t").rstrip(", \t") for line in read_text(path).split("\n"))
        self.path, self.lines = path, {number: line for number, line in enumerate(stripped, 1) if line}
        self.layout = layout or (CHALLENGE if "," in next(iter(self.lines.values()), "") else YOLO)
        rows = [line.split(self.layout.separator) for line in self.lines.values()]
        wanted = layout.described if layout else f"{CHALLENGE.described} or {YOLO.described}"
        self.require(np.isin([len(row) for row in rows], self.layout.widths), f"a row must be {wanted}")
        try:
            self.values = np.array([cell for row in rows for cell in row[:6]], float).reshape(-1, 6)
            readable = np.abs(self.values).max(1) < 1e9
        except ValueError:
            readable = np.array([_are_numbers(row[:6]) for row in rows])
        self.require(readable, f"a row must be the numbers {self.layout.described}")

    def require(self, good: np.ndarray, rule: str) -> None:
        """Stop at the first row that is not `good`."""
        if not good.all():
            number, line = list(self.lines.items())[good.argmin()]
            raise InputError(f"{self.path}:{number}: {rule}, but this is {line[:80]!r}")


def _are_numbers(cells: list[str]) -> bool:
    try:
        numbers(cells)
    except ValueError:
        return False
    return True
