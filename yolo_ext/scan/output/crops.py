"""Crops of the alerts with their boxes drawn, for the report."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image_size
from yolo_ext.io.pages import make_jpeg_uri
from yolo_ext.io.parallel import map_in_threads, reserve_memory
from yolo_ext.io.raster import ImageSource, crop_tile, open_image
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.source.listing import SourceFile, is_unchanged, resolve_path
from yolo_ext.scan.storage.store import ScanStore

_CROP_WH = np.array([288, 216])
_CONTEXT_FACTOR = 1.6  # the side of the cropped region, relative to the best box
_MAX_SCALE = 2.0  # crop pixels per image pixel
_BEST_BGR, _OTHER_BGR = (40, 30, 255), (0, 220, 255)
_CACHE_KEY = "Entry(path={!r}, size={}, mtime_ns={}, error=None)"  # a stored format


def collect_crops(paths: Iterable[bytes], store: ScanStore, source: Path, rule: AlertRule) -> dict[bytes, str]:
    """Return the data URI of each image's crop. The store caches them, so an unchanged image is decoded once."""
    jobs, cache_keys, uris = [], {}, store.read_crops()
    for path in paths:
        (record,) = store.read_records(keep_missing=True, path=path)
        assert record.boxes is not None
        boxes = rule.select_boxes(record.boxes)
        cache_keys[path] = hashlib.sha256(_CACHE_KEY.format(*record.file).encode() + boxes.tobytes()).digest()
        if cache_keys[path] not in uris:
            jobs.append((record.file, boxes))
    with map_in_threads(lambda job: _encode_crop(source, *job), jobs, "Cropping") as new_uris:
        uris |= {cache_keys[file.path]: uri for (file, _), uri in zip(jobs, new_uris, strict=True) if uri}
    store.replace_crops({key: uris[key] for key in cache_keys.values() if key in uris})
    return {path: uris[key] for path, key in cache_keys.items() if key in uris}


def draw_crop(image: ImageSource, boxes: np.ndarray) -> np.ndarray:
    """Return a crop centred on the first of the xyxy `boxes`, which is drawn in red. The others are yellow."""
    image_wh, best = np.array(image.shape[1::-1]), boxes[0, :4]
    scale = min(_MAX_SCALE, *_CROP_WH / np.minimum((best[2:] - best[:2]).clip(1) * _CONTEXT_FACTOR, image_wh))
    region_wh = np.minimum((_CROP_WH / scale).round().astype(int), image_wh)
    corner = ((best[:2] + best[2:] - region_wh) / 2).clip(0, image_wh - region_wh).astype(int)
    crop = crop_tile(image, np.concatenate([corner, corner + region_wh]), scale).copy()
    rectangles = ((boxes[:, :4] - np.tile(corner, 2)) * scale).round().astype(int) + np.array([-2, -2, 1, 1])
    for rank, (left, top, right, bottom) in reversed(list(enumerate(rectangles.tolist()))):
        cv2.rectangle(crop, (left, top), (right, bottom), _OTHER_BGR if rank else _BEST_BGR, 1 if rank else 2)
    return crop


def _encode_crop(source: Path, file: SourceFile, boxes: np.ndarray) -> str | None:
    """Return None if the file is missing or has changed, since `boxes` would not match its pixels."""
    path = resolve_path(source, file.path)
    try:
        with reserve_memory(read_image_size(path)):
            crop = draw_crop(open_image(path), boxes) if is_unchanged(source, file) else None
    except InputError, OSError:
        return None
    return None if crop is None else make_jpeg_uri(crop)
