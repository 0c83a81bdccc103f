"""`images.csv`, `detections.csv` and `positions.geojson`, written incrementally."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ext.io.csv_writer import open_csv
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.results import ImageRecord
from yolo_ext.scan.source.listing import SourceFile, format_path

_METADATA_COLUMNS = ("path", "status", "error", "time", "time_zone", "latitude", "longitude", "altitude")


def write_images(path: Path, records: Iterable[ImageRecord], rule: AlertRule) -> None:
    """An image without a result has empty counts, never zeros."""
    columns = _list_columns(rule.names)
    _write_csv(path, columns, (_build_row(record, rule) for record in records))


def write_detections(path: Path, records: Iterable[ImageRecord], rule: AlertRule) -> None:
    def iterate_rows() -> Iterator[Sequence[object]]:
        for record in records:
            if record.boxes is not None:
                name, corners = format_path(record.file.path), record.boxes[:, :4].round(2).tolist()
                for box, (score, class_id) in zip(corners, record.boxes[:, 4:].tolist(), strict=True):
                    yield name, int(class_id), rule.names[int(class_id)], score, *box

    _write_csv(path, ("path", "class_id", "class", "score", "x1", "y1", "x2", "y2"), iterate_rows())


def write_positions(path: Path, records: Iterable[ImageRecord], rule: AlertRule) -> None:
    """Write a point for each image with a GPS position. Its properties are its row of `images.csv`."""
    columns, separator = _list_columns(rule.names), ""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for record in records:
            if record.capture.latitude is not None:
                point = {"type": "Point", "coordinates": [record.capture.longitude, record.capture.latitude]}
                properties = dict(zip(columns, _build_row(record, rule), strict=True))
                feature = {"type": "Feature", "geometry": point, "properties": properties}
                file.write(f"{separator}\n{json.dumps(feature, ensure_ascii=False)}")
                separator = ","
        file.write("\n]}\n")


TABLE_WRITERS = {"images.csv": write_images, "detections.csv": write_detections, "positions.geojson": write_positions}


def format_modification_time(file: SourceFile) -> str | None:
    """Return the mtime in UTC, as YYYY-MM-DD HH:MM:SS."""
    if file.size < 0:
        return None
    return (datetime(1970, 1, 1) + timedelta(seconds=file.mtime_ns // 10**9)).isoformat(" ")


def _list_columns(names: Sequence[str]) -> list[str]:
    unique_names = [f"{name}_{class_id}" if names.count(name) > 1 else name for class_id, name in enumerate(names)]
    per_class = [f"{kind}_{name}" for name in unique_names for kind in ("count", "score")]
    return [*_METADATA_COLUMNS, "modified_utc", "width", "height", "alerts", "alert_score", *per_class]


def _build_row(record: ImageRecord, rule: AlertRule) -> list[Any]:
    metadata = [
        format_path(record.file.path),
        record.status,
        record.error,
        *record.capture,
        format_modification_time(record.file),
        *record.size_wh,
    ]
    if record.boxes is None:
        return metadata + [None] * (2 + 2 * len(rule.names))
    alerts, class_ids = rule.select_boxes(record.boxes), record.boxes[:, 5].astype(int)
    per_class: list[Any] = [0, None] * len(rule.names)
    for class_id, first_index, count in np.column_stack(
        np.unique(class_ids, return_index=True, return_counts=True)
    ).tolist():
        per_class[2 * class_id : 2 * class_id + 2] = count, record.boxes[first_index, 4].item()
    return [*metadata, len(alerts), alerts[0, 4].item() if len(alerts) else None, *per_class]


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with open_csv(path, header) as write_row:
        for row in rows:
            write_row(row)
