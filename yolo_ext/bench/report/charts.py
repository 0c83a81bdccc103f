"""The data of the page's charts. `parts.html` draws them as SVG, where a name in any script stays text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from yolo_ext.bench.report.columns import FPS_COLUMN, ResultRow, list_columns

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#4d4d4d")
_PERCENT_TICKS = [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]
_MAX_CLASS_CHARTS = 24


class Series(NamedTuple):
    row_number: int  # in the summary table, from 1
    name: str
    points: list[tuple[float, float]]  # one point is drawn as a numbered marker, more as a line

    @property
    def color(self) -> str:
        return _COLORS[(self.row_number - 1) % len(_COLORS)]


class Chart(NamedTuple):
    """Both axes start at 0 and end at their last tick."""

    title: str
    labels: tuple[str, str]
    ticks: tuple[list[float], list[float]]
    series: list[Series]


def build_speed_charts(rows: Sequence[ResultRow]) -> list[Chart]:
    """Plot each charted column against the frame rate, for the rows that have both."""
    charts = []
    for column in (column for column in list_columns() if column.is_charted):
        series = [
            Series(row_number, row.name, [(fps, accuracy)])
            for row_number, row in enumerate(rows, 1)
            if (fps := row.get_metric(FPS_COLUMN.path)) and (accuracy := row.get_metric(column.path)) is not None
        ]
        if series:
            x_ticks, y_ticks = map(_compute_ticks, np.max([each.points[0] for each in series], 0))
            labels = FPS_COLUMN.heading, f"{column.heading} (%)"
            charts.append(Chart(column.heading, labels, (x_ticks, y_ticks), series))
    return charts


def build_pr_charts(curves: Mapping[str, Mapping[str, np.ndarray]]) -> list[Chart]:
    """Plot the mean over classes, then the first classes. `curves` has each row's `Evaluation.pr_curves`, by name."""
    rows = [(number, name, by_class) for number, (name, by_class) in enumerate(curves.items(), 1) if by_class]

    def build_chart(title: str, class_names: list[str]) -> Chart:
        series = []
        for row_number, name, by_class in rows:
            precisions = 100 * np.mean([by_class[class_name] for class_name in class_names], 0)
            recalls = np.linspace(0, 100, len(precisions))
            series.append(Series(row_number, name, list(zip(recalls, precisions, strict=True))))
        return Chart(title, ("Recall (%)", "Precision (%)"), (_PERCENT_TICKS, _PERCENT_TICKS), series)

    class_names = list(rows[0][2]) if rows else []
    class_charts = [build_chart(class_name, [class_name]) for class_name in class_names[:_MAX_CLASS_CHARTS]]
    return [build_chart("Mean over classes", class_names), *class_charts] if len(class_names) > 1 else class_charts


def _compute_ticks(max_value: float) -> list[float]:
    locator = MaxNLocator(6, steps=[1, 2, 2.5, 5, 10])
    return [float(tick) for tick in locator.tick_values(0, max_value or 1) if tick >= 0]
