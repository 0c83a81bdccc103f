"""Aggregates a scan for its report: by class, by directory and by period."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.tables import format_modification_time
from yolo_ext.scan.results import ImageRecord
from yolo_ext.scan.source.listing import format_path

UNDATED = "undated"  # the period of the images without an EXIF time, if others have one
_MAX_ERRORS = 200
_MAX_PERIODS = 400
_PREFIX_LENGTHS = {"hour": 13, "day": 10, "month": 7, "year": 4}  # of the part of a timestamp that names its period


class Alert(NamedTuple):
    """An image with at least one box that raises an alert. The fields describe only such boxes."""

    path: bytes
    max_score: float
    best_class_id: int
    box_count: int
    class_ids: tuple[int, ...]
    times: tuple[str | None, str | None]  # the EXIF time and the modification time
    position: tuple[float | None, float | None]


@dataclass
class GroupCounts:
    """The images of one directory or period. The report's script unpacks the fields in this order."""

    read_count: int = 0
    failed_count: int = 0
    alert_count: int = 0
    box_count: int = 0  # that raise an alert
    max_score: float = 0.0

    def add(self, other: GroupCounts) -> None:
        self.read_count += other.read_count
        self.failed_count += other.failed_count
        self.alert_count += other.alert_count
        self.box_count += other.box_count
        self.max_score = max(self.max_score, other.max_score)


class ScanStatistics:
    """Computed in one pass over the records. `alerts` is sorted by descending score, then box count."""

    def __init__(self, records: Iterable[ImageRecord], rule: AlertRule) -> None:
        self.rule, self.total = rule, GroupCounts()
        self.alerts: list[Alert] = []
        self.errors: list[tuple[str, str | None]] = []
        self.directories: defaultdict[str, GroupCounts] = defaultdict(GroupCounts)
        self.class_box_counts, self.class_image_counts, self.class_alert_counts = np.zeros((3, len(rule.names)), int)
        self._undated = GroupCounts()
        self._hours: list[defaultdict[str, GroupCounts]] = [defaultdict(GroupCounts), defaultdict(GroupCounts)]
        for record in records:
            self._add_record(record)
        self.alerts.sort(key=lambda alert: (-alert.max_score, -alert.box_count))
        self.time_index = 0 if self._hours[0] else 1  # into `Alert.times`; the two are never mixed
        self.unit, self.periods = self._group_periods()

    def get_period(self, alert: Alert) -> str:
        time = alert.times[self.time_index]
        return time[: _PREFIX_LENGTHS[self.unit]] if time else UNDATED

    def _add_record(self, record: ImageRecord) -> None:
        if record.boxes is not None:
            counts = self._add_boxes(record, record.boxes)
        elif record.status == "error":
            counts = GroupCounts(failed_count=1)
            if len(self.errors) < _MAX_ERRORS:
                self.errors.append((format_path(record.file.path), record.error))
        else:
            return
        self.total.add(counts)
        self.directories[get_directory(record.file.path)].add(counts)

    def _add_boxes(self, record: ImageRecord, boxes: np.ndarray) -> GroupCounts:
        box_counts = np.bincount(boxes[:, 5].astype(int), minlength=len(self.rule.names))
        self.class_box_counts += box_counts
        self.class_image_counts += box_counts > 0
        counts, times = GroupCounts(read_count=1), (record.capture.time, format_modification_time(record.file))
        if len(alert_boxes := self.rule.select_boxes(boxes)):
            score, class_ids = alert_boxes[0, 4].item(), alert_boxes[:, 5].astype(int).tolist()
            counts = GroupCounts(read_count=1, alert_count=1, box_count=len(class_ids), max_score=score)
            self.class_alert_counts[np.unique(class_ids)] += 1
            position = record.capture.latitude, record.capture.longitude
            self.alerts.append(
                Alert(record.file.path, score, class_ids[0], len(class_ids), (*{*class_ids},), times, position)
            )
        if not record.capture.time:
            self._undated.add(counts)
        for hours, time in zip(self._hours, times, strict=True):
            if time:
                hours[time[: _PREFIX_LENGTHS["hour"]]].add(counts)
        return counts

    def _group_periods(self) -> tuple[str, dict[str, GroupCounts]]:
        """Return the finest unit that fits the chart, and its non-empty periods in order, then `UNDATED`."""
        hours = self._hours[self.time_index]
        period_counts = {unit: len({hour[:length] for hour in hours}) for unit, length in _PREFIX_LENGTHS.items()}
        unit = next((unit for unit, count in period_counts.items() if count <= _MAX_PERIODS), "year")
        if unit == "hour" and period_counts["day"] > 7:
            unit = "day"
        periods: defaultdict[str, GroupCounts] = defaultdict(GroupCounts)
        for hour in sorted(hours):
            periods[hour[: _PREFIX_LENGTHS[unit]]].add(hours[hour])
        if self.time_index == 0 and self._undated.read_count:
            periods[UNDATED] = self._undated
        return unit, periods


def get_directory(path: bytes) -> str:
    return format_path(path.rpartition(b"/")[0]) or "."
