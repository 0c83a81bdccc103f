"""Draws a sample of a dataset with its labels, as one image."""

import colorsys
import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.labels import TaskLabels
from yolo_ext.io.parallel import map_in_threads, reserve_memory
from yolo_ext.io.raster import crop_tile, open_image

WHITE = (255, 255, 255)
_CELL_WH, _MAX_COLUMNS, _MAX_CELLS = (480, 360), 4, 16
_LINE_HEIGHT = 22
_BACKGROUND_VALUE = 32


def draw_contact_sheet(
    records: Sequence[ImageAnnotations], names: Sequence[str], labels: TaskLabels, seed: int = 0
) -> bytes:
    """Return a JPEG of up to 16 images, chosen to show as many classes as possible."""
    with map_in_threads(partial(_draw_cell, names, labels), _sample_records(records, seed), "Drawing") as results:
        cells, class_ids = map(list, zip(*results, strict=True))
    column_count = min(_MAX_COLUMNS, math.ceil(math.sqrt(len(cells))))
    cells += [np.full_like(cells[0], _BACKGROUND_VALUE)] * (-len(cells) % column_count)
    rows = [np.hstack(cells[start : start + column_count]) for start in range(0, len(cells), column_count)]
    legend = _draw_legend(sorted(set().union(*class_ids)), names, rows[0].shape[1])
    return cv2.imencode(".jpg", np.vstack([*rows, legend]))[1].tobytes()


def draw_text(image: np.ndarray, text: str, left: int, line_index: int, colour: tuple[int, ...]) -> None:
    text = text.encode(errors="replace").decode()  # OpenCV rejects the surrogates of a badly encoded file name
    origin = (left + 4, (line_index + 1) * _LINE_HEIGHT - 6)
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


def get_class_colour(class_id: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.5 + class_id * 0.382) % 1, 0.85, 1))


def _sample_records(records: Sequence[ImageAnnotations], seed: int) -> list[ImageAnnotations]:
    shuffled = [records[index] for index in np.random.default_rng(seed).permutation(len(records))]
    first_by_class = {class_id: record for record in reversed(shuffled) for class_id in set(record.classes.tolist())}
    return list(dict.fromkeys([*first_by_class.values(), *shuffled]))[:_MAX_CELLS]


def _draw_cell(names: Sequence[str], labels: TaskLabels, record: ImageAnnotations) -> tuple[np.ndarray, list[int]]:
    """Return the cell, and the class ids for the legend."""
    scale = min((_CELL_WH[0] - 4) / record.size_wh[0], (_CELL_WH[1] - _LINE_HEIGHT) / record.size_wh[1])
    with reserve_memory(record.size_wh):
        thumbnail = crop_tile(open_image(record.image, prefer_decoding=True), np.array([0, 0, *record.size_wh]), scale)
        class_ids = labels.draw_labels(thumbnail, scale, record, names)
    cell = np.full((_CELL_WH[1], _CELL_WH[0], 3), _BACKGROUND_VALUE, np.uint8)
    cell[_LINE_HEIGHT : _LINE_HEIGHT + thumbnail.shape[0], : thumbnail.shape[1]] = thumbnail
    draw_text(cell, f"{record.split}: {record.image.name}", 0, 0, WHITE)
    return cell, class_ids


def _draw_legend(class_ids: list[int], names: Sequence[str], width: int) -> np.ndarray:
    step = _CELL_WH[0] // 2
    legend = np.full(((len(class_ids) * step // width + 1) * _LINE_HEIGHT, width, 3), _BACKGROUND_VALUE, np.uint8)
    for index, class_id in enumerate(class_ids):
        line_index, left = divmod(index * step, width)
        draw_text(legend, f"{class_id} {names[class_id]}", left, line_index, get_class_colour(class_id))
    return legend
