"""The one CSV writer. Its files open in a spreadsheet as UTF-8, and no text in them is evaluated as a formula."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# Quoting is not enough. A spreadsheet whose delimiter is `;` or a tab honours quotes only at the start of its own
# cells, so after the first column every such delimiter and every line break in the text starts a new cell.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@])')


@contextmanager
def open_csv(path: Path, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Create `path` with `header` as its first row, and yield the function that appends a row."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write_row(row: Sequence[object]) -> None:
            writer.writerow([escape_formulas(cell) if isinstance(cell, str) else cell for cell in row])

        write_row(header)
        yield write_row


def escape_formulas(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet could start a cell of `text` with `=`, `+`, `-` or `@`."""
    return _FORMULA_START.sub("'", text)
