"""A table of metrics, formatted for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

MISSING = "-"
# tabulate's own escaping leaves `|`, `[` and `*`, which LaTeX reads as markup at the start of a row.
_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
)


class Table(NamedTuple):
    """The first column is aligned left and the others right. Every format shows each cell as literal text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        body = self._tabulate("plain", _escape_text)
        return "\n".join([_escape_text(self.title), body, *map(_escape_text, self.notes)])

    def to_markdown(self) -> str:
        notes = "\n".join(f"- {_escape_markdown(note)}" for note in self.notes)
        blocks = [f"## {_escape_markdown(self.title)}", self._tabulate("pipe", _escape_markdown), notes]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def to_latex(self) -> str:
        """Return a `table` environment that needs no package."""
        start = [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{_escape_latex(self.title)}}}"]
        notes = [rf"\par {_escape_latex(note)}" for note in self.notes]
        return "\n".join([*start, self._tabulate("latex_raw", _escape_latex), *notes, r"\end{table}", ""])

    def _tabulate(self, table_format: str, escape: Callable[[str], str]) -> str:
        header, *rows = [list(map(escape, row)) for row in (self.header, *self.rows)]
        alignments = ["left", *["right"] * (len(header) - 1)]
        return tabulate(rows or [[""] * len(header)], header, table_format, disable_numparse=True, colalign=alignments)


def format_metric(value: float | None, digits: int = 2) -> str:
    return MISSING if value is None else str(value) if isinstance(value, int) else f"{value:.{digits}f}"


def format_metrics(values: Mapping[str, float | None], keys: Iterable[str]) -> list[str]:
    return [format_metric(values.get(key)) for key in keys]


def _escape_text(text: str) -> str:
    """Return one line, with control characters and the undecodable bytes of a file name as escape sequences."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(text.split()))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", _escape_text(text))


def _escape_latex(text: str) -> str:
    return _escape_text(text).translate(_LATEX_ESCAPES)
