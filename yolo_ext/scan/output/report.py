"""`report.html`. It lists every alert but renders one page at a time, and only a bounded number have a crop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np

from yolo_ext.io.pages import render_template
from yolo_ext.scan.output.statistics import UNDATED, Alert, ScanStatistics, get_directory
from yolo_ext.scan.source.listing import format_path

_MAX_OVERALL_CROPS, _MAX_GROUP_CROPS = 120, 60


@dataclass(frozen=True)
class ReportContext:
    """What the report shows besides the statistics."""

    source: Path
    crops: Mapping[bytes, str] = field(default_factory=dict)  # data URIs by path
    status_counts: Mapping[str, int] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    other_files: str = ""
    keep_missing: bool = False


def select_crop_paths(statistics: ScanStatistics) -> list[bytes]:
    """Return the best alerts overall, and the best alert of each leading directory, period and class."""
    group_keys: list[Callable[[Alert], object]] = [
        lambda alert: get_directory(alert.path),
        statistics.get_period,
        lambda alert: alert.best_class_id,
    ]
    paths = [alert.path for alert in statistics.alerts[:_MAX_OVERALL_CROPS]]
    for get_group in group_keys:
        best_paths: dict[object, bytes] = {}
        for alert in statistics.alerts:
            best_paths.setdefault(get_group(alert), alert.path)
        paths += list(best_paths.values())[:_MAX_GROUP_CROPS]
    return list(dict.fromkeys(paths))


def write_report(path: Path, statistics: ScanStatistics, context: ReportContext) -> None:
    directories = sorted(
        statistics.directories.items(), key=lambda item: (-item[1].alert_count, -item[1].max_score, item[0])
    )
    directory_indices, crops = {name: index for index, (name, _) in enumerate(directories)}, context.crops
    data = {
        "root": context.source.as_uri().rstrip("/"),
        "undated": UNDATED,
        "names": list(statistics.rule.names),
        "directories": [[name, *astuple(counts)] for name, counts in directories],
        "alerts": [_pack_alert(alert, directory_indices, statistics.time_index) for alert in statistics.alerts],
        "crops": {rank: crops[alert.path] for rank, alert in enumerate(statistics.alerts) if alert.path in crops},
    }
    dated_periods = [period for period in statistics.periods if period != UNDATED]
    page = render_template(
        Path(__file__).with_name("report.html"),
        statistics=statistics,
        context=context,
        data=data,
        dated_periods=dated_periods,
        gaps=_find_gaps(dated_periods),
        listed_class_ids=_select_classes(statistics),
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M UTC%z"),
    )
    path.write_text(page, encoding="utf-8")


def _select_classes(statistics: ScanStatistics) -> list[int]:
    """Return the class ids of the class table: the alert classes, then the other detected ones, by box count."""
    alert_ids, box_counts = set(statistics.rule.class_ids), statistics.class_box_counts
    class_ids = alert_ids | set(np.flatnonzero(box_counts).tolist())
    return sorted(class_ids, key=lambda class_id: (class_id not in alert_ids, -box_counts[class_id], class_id))


def _pack_alert(alert: Alert, directory_indices: Mapping[str, int], time_index: int) -> Sequence[object]:
    """Return the fields in the order in which the page's script unpacks them."""
    directory_index, name = directory_indices[get_directory(alert.path)], format_path(alert.path.rpartition(b"/")[2])
    class_ids = list(dict.fromkeys([alert.best_class_id, *alert.class_ids]))
    return directory_index, name, alert.max_score, alert.box_count, class_ids, alert.times[time_index], *alert.position


def _find_gaps(periods: list[str]) -> set[str]:
    """Return the periods that follow a period without images."""
    steps = np.diff(np.array([period.replace(" ", "T") for period in periods], "datetime64").astype(np.int64))
    return {period for period, step in zip(periods[1:], steps, strict=True) if step > 1}
