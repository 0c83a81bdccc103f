"""What a label file says about one image, before it is matched to that image and checked against it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_ext.data.annotations import DataWarning, check_object_count
from yolo_ext.data.polygons import ObjectPolygon
from yolo_ext.errors import InputError

Box = tuple[float, float, float, float]


class Polyline(NamedTuple):
    """A sequence of vertices: a polygon if `closed`, or else an open line."""

    points: np.ndarray  # (k, 2) xy
    closed: bool = True


class Shape(NamedTuple):
    """One object or ignored region: a box, or the polylines that bound it."""

    label: str | int | None  # a class name, a YOLO class id, or None for an ignored region
    where: str  # file and line, for messages
    box: Box | None = None  # xyxy
    polylines: tuple[Polyline, ...] = ()
    polygon: ObjectPolygon | None = None  # the polygon inside `box`, from a prepared dataset or an RLE mask


@dataclass
class Annotation:
    """The shapes that one file gives for one image."""

    file: Path
    format: str
    shapes: list[Shape] = field(default_factory=list)
    warnings: list[DataWarning] = field(default_factory=list)
    stated_wh: tuple[float, float] | None = None  # the size that the coordinates refer to; (1, 1) when normalised
    image_name: str | None = None  # only where one file describes many images
    names: tuple[str, ...] = ()  # the classes that the format or file declares, in order

    @contextmanager
    def row(self, where: str) -> Iterator[None]:
        """Parse one row inside this block: a bad row is recorded and the rest of the file is kept."""
        try:
            yield
        except KeyError as error:
            self.warnings.append(skipped_row(where, f"it has no {error}"))
        except (ValueError, TypeError, AttributeError) as error:
            self.warnings.append(skipped_row(where, error))


def make_rotated_box(label: str | None, where: str, box: Box, degrees: float) -> Shape:
    """Return the xyxy `box` rotated clockwise about its centre, as CVAT draws it. A rotated box becomes a polygon."""
    left, top, right, bottom = box
    if degrees % 180 == 0 or right <= left or bottom <= top:
        return Shape(label, where, box)
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    centre, cos, sin = corners.mean(axis=0), math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return Shape(label, where, polylines=(Polyline((corners - centre) @ [[cos, sin], [-sin, cos]] + centre),))


def skipped_row(where: str, reason: object) -> DataWarning:
    """Describe a row that is left out."""
    return DataWarning("rows skipped", f"{where}: {reason}")


def read_text(path: Path) -> str:
    """Read a UTF-8 text file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from error


def read_rows(path: Path, format: str, parse: Callable[[str, str], Shape | None]) -> Annotation:
    """Read a file with one object to a line. `parse(line, where)` raises `ValueError` for a bad one."""
    lines = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip(" \t,")]
    check_object_count(len(lines), path)
    annotation = Annotation(path, format)
    for number, line in lines:
        where = f"{path}:{number}"
        with annotation.row(where):
            if shape := parse(line, where):
                annotation.shapes.append(shape)
    return annotation


def numbers(values: Iterable[Any]) -> list[float]:
    """Convert values to finite floats, or raise `ValueError` naming the first that is not one."""
    result = []
    for value in values:
        try:
            number = float(value)
        except TypeError, ValueError, OverflowError:
            number = math.nan
        if not abs(number) < 1e9:
            raise ValueError(f"{value!r} is not a number" if value is not None else "a coordinate is missing")
        result.append(number)
    return result


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return the image size that a file states, or None when it is missing or zero."""
    try:
        width, height = numbers([width, height])
    except ValueError:
        return None
    return (width, height) if width > 0 and height > 0 else None


def class_name(value: Any) -> str:
    """Return a class name without stray white space, or raise `ValueError` when there is none."""
    name = " ".join(str(value).split()) if value is not None else ""
    if not name:
        raise ValueError("it has no class name")
    return name
