"""The text that `prepare` and `tile` print."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from yolo_ext.data.annotations import DataWarning
from yolo_ext.data.labels import LabelSummary

MAX_PRINTED_WARNINGS = 5  # of each kind; report.txt has all


def format_summary(image_counts: Mapping[str, int], summary: LabelSummary) -> list[str]:
    """Return the lines of a table with a column for each split of `image_counts`."""
    rows: list[list[object]] = [["", *image_counts, summary.note_title], ["images", *image_counts.values(), ""]]
    rows += [[row.title, *row.counts, row.note] for row in summary.rows]
    alignment = ("left", *["right"] * len(image_counts), "left")
    table = tabulate(rows, tablefmt="plain", colalign=alignment, disable_numparse=True)
    return [f"  {line}" for line in table.splitlines()]


def describe_warnings(warnings: Sequence[DataWarning], limit: int | None = None) -> list[str]:
    """List warnings by kind, at most `limit` of each."""
    by_kind = defaultdict(list)
    for kind, message in warnings:
        by_kind[kind].append(message)
    lines = []
    for kind, messages in by_kind.items():
        lines += [f"{kind[0].upper()}{kind[1:]}: {len(messages)}", *(f"  {message}" for message in messages[:limit])]
        if limit is not None and len(messages) > limit:
            lines.append(f"  ... and {len(messages) - limit} more in report.txt")
    return lines


def encode_report(lines: Sequence[str]) -> bytes:
    """Return the content of `report.txt`."""
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")


def format_command(program: str, **arguments: object) -> str:
    """Return `program key=value ...`, with each value quoted for this system's shell."""
    return " ".join([program, *(f"{key}={_quote_value(str(value))}" for key, value in arguments.items())])


def _quote_value(text: str) -> str:
    if os.name != "nt":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w\\/:.-]+", text) else f'"{text}"'  # a Windows path cannot hold a double quote
