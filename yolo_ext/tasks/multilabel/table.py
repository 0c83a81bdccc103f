"""Parses a CSV or Excel table with one row per image and one column per attribute."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from yolo_ext.data.annotations import UNKNOWN, DataWarning
from yolo_ext.data.names import normalize_name
from yolo_ext.data.readers.annotation import read_text
from yolo_ext.errors import InputError, optional_module
from yolo_ext.io.directories import parse_split_name
from yolo_ext.io.headers import IMAGE_SUFFIXES

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CSV_DELIMITERS = ",;\t|"
_TOKENS_BY_VALUE = {
    1: ("1", "true", "yes", "y", "positive", "malignant"),
    0: ("0", "false", "no", "n", "negative", "benign"),
    UNKNOWN: ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown", "not applicable", "not available"),
}
_VALUE_BY_TOKEN = {token: value for value, tokens in _TOKENS_BY_VALUE.items() for token in tokens}
_SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition")
type Cells = list[list[str]]


class TableRow(NamedTuple):
    location: str  # file and row, for messages
    images: list[Path]  # those that match its image cell
    values: dict[str, int]  # by attribute name
    split: str | None = None
    split_cell: str | None = None  # the text that `split` was parsed from, if the table has a split column


def read_table(path: Path, images: list[Path], drop: Collection[str], warnings: list[DataWarning]) -> list[TableRow]:
    """Return the rows of every sheet that names any of `images`.

    A column whose normalized name is in `drop` is not validated.
    """
    if not path.is_file():
        raise InputError(f"labels={path}: no such file")
    matcher = _ImageMatcher(images)
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        sheets = [(f"{path}, sheet {name}", cells) for name, cells in _read_workbook(path)]
    else:  # use the delimiter with which the most cells match an image
        text = read_text(path)
        candidates = (_parse_csv(path, text, delimiter) for delimiter in _CSV_DELIMITERS)
        sheets = [(str(path), max(candidates, key=lambda cells: matcher.find_image_column(cells)[0]))]
    rows = [row for location, cells in sheets for row in _parse_sheet(location, cells, matcher, drop, warnings)]
    if not rows:
        raise InputError(f"{path}: no column names the source's images, such as {images[0].name}.")
    return rows


class _ImageMatcher:
    """Matches a cell that holds a file name, a stem or a path to images, ignoring letter case and the image suffix."""

    def __init__(self, images: list[Path]) -> None:
        self._by_stem = defaultdict(list)
        self.match_cell = cache(self._match_cell)
        for image in images:
            self._by_stem[_strip_leading_zeros(normalize_name(image.stem))].append(image)

    def _match_cell(self, cell: str) -> list[Path]:
        name = PurePosixPath(normalize_name(cell).replace("\\", "/"))
        stem = name.stem if name.suffix in IMAGE_SUFFIXES else name.name
        candidates = self._by_stem.get(_strip_leading_zeros(stem), [])
        if len(candidates) < 2:
            return candidates

        def rank_image(image: Path) -> tuple[int, bool, bool]:
            pairs = zip(reversed(image.parts[:-1]), reversed(name.parts[:-1]), strict=False)
            return (
                sum(normalize_name(image_part) == cell_part for image_part, cell_part in pairs),
                normalize_name(image.stem) == stem,
                normalize_name(image.name) == name.name,
            )

        best_rank = max(map(rank_image, candidates))
        return [image for image in candidates if rank_image(image) == best_rank]

    def find_image_column(self, cells: Cells) -> tuple[int, int]:
        """Return (match count, index) of the column that matches the most images.

        A column of integers may be the row index, so a text column wins with at least half of its matches.
        """
        matches = [set(filter(self.match_cell, column)) for column in zip(*cells, strict=True)]
        ranks = [(len(names), not all(map(str.isdecimal, names)), -index) for index, names in enumerate(matches)]
        text_ranks = [rank for rank in ranks if rank[1] and 2 * rank[0] >= max(ranks)[0]]
        match_count, _, negated_index = max(text_ranks or ranks, default=(0, False, 0))
        return match_count, -negated_index


def _strip_leading_zeros(stem: str) -> str:
    """A spreadsheet stores the stem 007 as the number 7."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _parse_csv(path: Path, text: str, delimiter: str) -> Cells:
    try:
        return _normalize_cells(list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)))
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV table: {error}") from error


def _read_workbook(path: Path) -> list[tuple[str, Cells]]:
    calamine = optional_module("python_calamine", "An Excel table", "python-calamine")
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names)
            return [(sheet.name, _normalize_cells(sheet.to_python(False))) for sheet in sheets]
    except calamine.CalamineError as error:
        raise InputError(f"{path}: unreadable workbook: {error}") from error


def _normalize_cells(rows: list[list[object]] | Cells) -> Cells:
    """Convert the cells to strings with collapsed whitespace, and pad the rows to one length."""
    column_count = max(map(len, rows), default=0)
    text_rows = [
        [f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split()) for cell in row] for row in rows
    ]
    return [row + [""] * (column_count - len(row)) for row in text_rows]


def _parse_sheet(
    sheet_location: str, cells: Cells, matcher: _ImageMatcher, drop: Collection[str], warnings: list[DataWarning]
) -> Iterator[TableRow]:
    match_count, image_column = matcher.find_image_column(cells)
    if not match_count:
        return
    first_row_index = next(index for index, row in enumerate(cells) if matcher.match_cell(row[image_column]))
    header_index = _find_header_row(sheet_location, cells, image_column, first_row_index)
    header, rows = cells[header_index], {}
    for row_number, row in enumerate(cells[header_index + 1 :], header_index + 2):
        location = f"{sheet_location}, row {row_number}"
        if matcher.match_cell(row[image_column]) and row != header:
            rows[location] = row
        elif any(row) and row != header:
            warnings.append(DataWarning("rows without an image", f"{location}: {row[image_column]}"))
    split_column = _find_split_column(header, list(rows.values()), image_column)
    names = {index: name for index, name in enumerate(header) if index not in (image_column, split_column)}
    attribute_columns = _find_attribute_columns(sheet_location, names, rows, drop, warnings)
    for location, row in rows.items():
        parsed = {name: _parse_value(row[index]) for name, index in attribute_columns.items()}
        values = {name: UNKNOWN if value is None else value for name, value in parsed.items()}
        split_cell = None if split_column is None else row[split_column]
        split = parse_split_name([normalize_name(split_cell or "")])
        yield TableRow(location, matcher.match_cell(row[image_column]), values, split, split_cell)


def _find_header_row(location: str, cells: Cells, image_column: int, first_row_index: int) -> int:
    """Return the index of the last row before `first_row_index` with text, and no 0 or 1, in the other columns."""
    for row_index in reversed(range(first_row_index)):
        row = cells[row_index]
        values = {_parse_value(cell) for index, cell in enumerate(row) if index != image_column}
        is_image_row = Path(row[image_column]).suffix.lower() in IMAGE_SUFFIXES
        if None in values and values <= {None, UNKNOWN} and not is_image_row:
            return row_index
    raise InputError(
        f"{location}: no row above row {first_row_index + 1} names the columns. Add a header: image,boundary,shape"
    )


def _find_split_column(header: list[str], rows: Cells, image_column: int) -> int | None:
    """Return the index of the split column: one named `split` that holds any, or else one that holds mostly splits."""
    ranks = {}
    for index, (name, *cells) in enumerate(zip(header, *rows, strict=True)):
        split_count = sum(parse_split_name([cell]) is not None for cell in cells)
        has_split_name = normalize_name(name) in _SPLIT_COLUMN_NAMES
        if index != image_column and split_count and (has_split_name or 2 * split_count >= sum(map(bool, cells))):
            ranks[index] = (has_split_name, split_count)
    return max(ranks, key=ranks.__getitem__, default=None)


def _find_attribute_columns(
    sheet_location: str,
    names: dict[int, str],
    rows: dict[str, list[str]],
    drop: Collection[str],
    warnings: list[DataWarning],
) -> dict[str, int]:
    """Return the column index of each attribute, given candidate `names` by index and `rows` by location."""
    attribute_columns: dict[str, int] = {}
    for index, name in names.items():
        column = {location: row[index] for location, row in rows.items()}
        if not any(column.values()):
            continue
        if normalize_name(name) in drop or (name and _is_attribute_column(name, column)):
            if normalize_name(name) in map(normalize_name, attribute_columns):
                raise InputError(f"{sheet_location}: two columns are named {name}.")
            attribute_columns[name] = index
        else:
            reason = f"{name} does not hold 0 and 1, or yes and no" if name else f"column {index + 1} has no name"
            warnings.append(DataWarning("columns skipped", f"{sheet_location}: {reason}"))
    return attribute_columns


def _is_attribute_column(name: str, column: dict[str, str]) -> bool:
    """Return whether all known cells are 0 or 1. If only most are, the others are errors and raise `InputError`."""
    known_cells = {location: cell for location, cell in column.items() if _parse_value(cell) != UNKNOWN}
    invalid_cells = [(location, cell) for location, cell in known_cells.items() if _parse_value(cell) is None]
    if invalid_cells and 2 * len(invalid_cells) < len(known_cells):
        location, cell = invalid_cells[0]
        raise InputError(
            f"{location}: {name} is {cell!r}, but must be 0, 1, or empty for unknown. "
            f"Correct the cell, or exclude the column with drop={name}"
        )
    return bool(known_cells) and not invalid_cells


def _parse_value(cell: str) -> int | None:
    """Return 0, 1 or `UNKNOWN`, or None if `cell` is none of their tokens."""
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):.15g}"
    return _VALUE_BY_TOKEN.get(normalize_name(cell))
