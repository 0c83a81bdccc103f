"""The labels of one image in the YOLO layout, with the sidecar files that `prepare` adds.

For `images/train/a.jpg`:

    labels/train/a.txt      `class cx cy w h`, in normalized coordinates: the source of truth
    ignored/train/a.txt     `left top right bottom` of each ignored region, in normalized coordinates
    outlines/train/a.txt    `row class WKT` of each polygon or line, in normalized coordinates
    visdrone/train/a.txt    the original VisDrone annotation, byte for byte
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import shapely

from yolo_ext.data.annotations import DataWarning, ImageAnnotations
from yolo_ext.data.polygons import ObjectPolygon
from yolo_ext.data.readers.annotation import Shape, read_text
from yolo_ext.data.readers.yolo import read_yolo
from yolo_ext.data.sources.transforms import build_annotations, fit_to_image
from yolo_ext.errors import InputError
from yolo_ext.io.headers import IMAGE_SUFFIXES, Header

SIDECARS = ("ignored", "outlines", "visdrone")
_BOX_TOLERANCE = 1.5  # pixels by which a labelling tool may move a box when it saves it again
_CELL_SIZE = 4 * _BOX_TOLERANCE


def get_label_path(image: Path, directory_name: str = "labels") -> Path:
    """Return the image's text file: `directory_name` replaces the last `images` in its path, as in Ultralytics.

    With no `images` in the path, the label file is beside the image, and each sidecar is in a subdirectory.
    """
    parts = list(image.parts[:-1])
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = directory_name
    elif directory_name != "labels":
        parts.append(directory_name)
    return Path(*parts, f"{image.stem}.txt")


def create_label_path(image: Path, directory_name: str) -> Path:
    """Return `get_label_path`, after creating its directory."""
    path = get_label_path(image, directory_name)
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_label_file(image: Path, directory_name: str, lines: list[str]) -> None:
    create_label_path(image, directory_name).write_bytes("".join(f"{line}\n" for line in lines).encode())


def find_mask(image: Path, directory_name: str = "masks") -> Path | None:
    """Return the image's mask, in any format, if it has one."""
    suffixes = (".png", *sorted(IMAGE_SUFFIXES))
    return next(filter(Path.is_file, map(get_label_path(image, directory_name).with_suffix, suffixes)), None)


def get_ground_truth_path(image: Path) -> Path:
    """Return the file of the image's labels: its mask, in a dataset that has no directory of label files."""
    labels = get_label_path(image)
    return labels if labels.parent.is_dir() else find_mask(image) or labels


def read_annotations(
    image: Path, size_wh: tuple[int, int], warnings: list[DataWarning] | None = None, keypoint_columns: int = 0
) -> ImageAnnotations:
    """Read the labels of one image of any dataset in the YOLO layout.

    Args:
        image: The image. With no label file it is a background.
        size_wh: Its upright size.
        warnings: A list that receives the invalid rows, which are skipped.
        keypoint_columns: The number of columns after the box that hold keypoints, by the dataset's `kpt_shape`.

    Raises:
        InputError: The label file is not text, or none of its rows can be read.
    """
    image, size_wh = Path(image), (int(size_wh[0]), int(size_wh[1]))
    warnings = [] if warnings is None else warnings
    shapes, labels = [], get_label_path(image)
    if labels.is_file():
        annotation = read_yolo(labels, keypoint_columns)
        if annotation.warnings and not annotation.shapes:
            raise InputError(annotation.warnings[0].message)
        warnings += annotation.warnings
        shapes = fit_to_image(annotation, Header("", size_wh, 1), warnings)
    # Rows with equal boxes are repeats only if their polygons are equal too, so those are attached first.
    record = build_annotations(image, size_wh, attach_polygons(image, size_wh, shapes), warnings)
    original = get_label_path(image, "visdrone")
    return replace(record, ignored=read_ignored(image, size_wh), visdrone_file=original if original.is_file() else None)


def read_ignored(image: Path, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the ignored regions of an image as float32 (m, 4) pixel xyxy, empty when it has none."""
    path = get_label_path(Path(image), "ignored")
    try:
        normalized = np.array(read_text(path).split() if path.is_file() else [], float).reshape(-1, 4)
    except ValueError as error:
        raise InputError(f"{path}: each row must be `left top right bottom`, in normalized coordinates") from error
    return np.asarray(normalized * np.tile(size_wh, 2), np.float32)


def attach_polygons(image: Path, size_wh: tuple[int, int], shapes: list[Shape]) -> list[Shape]:
    """Attach its stored polygon to each box. A polygon whose box was moved or deleted is dropped."""
    stored = _read_polygons(image, size_wh)
    if not stored or not shapes:
        return shapes
    shapes = list(shapes)
    boxes = np.array([shape.box or [np.nan] * 4 for shape in shapes])
    bounds = shapely.bounds([polygon for _, _, polygon in stored])
    is_unedited = all(
        row < len(shapes) and shapes[row].label == class_id and _is_same_box(boxes[row], box)
        for (row, class_id, _), box in zip(stored, bounds, strict=True)
    )
    matches = [row for row, _, _ in stored] if is_unedited else _match_boxes(bounds, boxes)
    for match, (_, _, polygon) in zip(matches, stored, strict=True):
        if match is not None:
            shapes[match] = shapes[match]._replace(polygon=polygon)
    return shapes


def write_labels(image: Path, record: ImageAnnotations) -> None:
    """Write the boxes of `image`, and each sidecar that `record` has content for."""
    size = np.tile(record.size_wh, 2)
    corners = (record.boxes / size).clip(0, 1)
    centred = np.concatenate([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], axis=1)
    rows = zip(record.classes.tolist(), centred.tolist(), strict=True)
    write_label_file(
        image, "labels", [f"{class_id} {x:.7f} {y:.7f} {w:.7f} {h:.7f}" for class_id, (x, y, w, h) in rows]
    )
    if len(record.ignored):
        write_label_file(image, "ignored", [" ".join(f"{value:.7f}" for value in box) for box in record.ignored / size])
    if record.polygons:
        texts = shapely.to_wkt(shapely.transform(list(record.polygons.values()), lambda xy: xy / size[:2]), 8)
        lines = [f"{row} {record.classes[row]} {text}" for row, text in zip(record.polygons, texts, strict=True)]
        write_label_file(image, "outlines", lines)
    if record.visdrone_file:
        shutil.copyfile(record.visdrone_file, create_label_path(image, "visdrone"))


def _match_boxes(queries: np.ndarray, boxes: np.ndarray) -> Sequence[int | None]:
    """Return the row of `boxes` that equals each query, or None unless the match is unique in both arrays."""
    matches, repeats = _find_equal_boxes(queries, boxes), _find_equal_boxes(queries, queries)
    return [rows[0] if len(rows) == len(own) == 1 else None for rows, own in zip(matches, repeats, strict=True)]


def _find_equal_boxes(queries: np.ndarray, boxes: np.ndarray) -> Iterator[list[int]]:
    """Yield up to two rows of `boxes` that equal each query, in linear time, by a grid over the four coordinates."""
    cells, candidates = defaultdict(list), boxes.tolist()
    for row, cell in enumerate((boxes // _CELL_SIZE).tolist()):
        cells[tuple(cell)].append(row)
    for query in queries.tolist():
        spans = [{(value - _BOX_TOLERANCE) // _CELL_SIZE, (value + _BOX_TOLERANCE) // _CELL_SIZE} for value in query]
        rows = (row for cell in product(*spans) for row in cells.get(cell, ()))
        yield list(islice((row for row in rows if _is_same_box(candidates[row], query)), 2))


def _is_same_box(a: Iterable[float], b: Iterable[float]) -> bool:
    return all(abs(x - y) <= _BOX_TOLERANCE for x, y in zip(a, b, strict=True))


def _read_polygons(image: Path, size_wh: tuple[int, int]) -> list[tuple[int, int, ObjectPolygon]]:
    path = get_label_path(image, "outlines")
    if not path.is_file():
        return []
    try:
        rows = [line.split(maxsplit=2) for line in read_text(path).splitlines() if line.strip()]
        return [
            (
                int(row),
                int(class_id),
                shapely.make_valid(shapely.transform(shapely.from_wkt(wkt), lambda p: p * size_wh)),
            )
            for row, class_id, wkt in rows
        ]
    except (ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: invalid polygon; delete the file to use the plain boxes") from error
