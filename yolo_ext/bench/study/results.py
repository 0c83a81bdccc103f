"""The results of a study: each row's mean and standard deviation over its seeds, beside the paper's metrics."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from yolo_ext.bench.report.columns import MEMORY_COLUMN, SIZE_COLUMNS, list_columns, list_filled_columns
from yolo_ext.bench.report.tables import format_cell, list_conditions
from yolo_ext.bench.results import BenchmarkReport, ModelResult
from yolo_ext.bench.study.definition import Study, StudyRow, list_paper_metrics
from yolo_ext.bench.versioning import RESULTS_VERSION
from yolo_ext.metrics.table import MISSING, Table
from yolo_ext.tasks.common.evaluation import Column


@dataclass(frozen=True)
class StudyRowResult:
    row: StudyRow
    runs: dict[int, ModelResult]  # by seed

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def successful_seeds(self) -> list[int]:
        return [seed for seed, run in self.runs.items() if not run.error]

    @property
    def error(self) -> str | None:
        return "; ".join(f"seed {seed}: {run.error}" for seed, run in self.runs.items() if run.error) or None

    def get_metric(self, path: str) -> float | None:
        """Return the mean of a `Column.path` over the successful runs."""
        return statistics.mean(values) if (values := self._list_values(path)) else None

    def compute_deviation(self, path: str) -> float | None:
        """Return the sample standard deviation, or None for fewer than two runs."""
        return statistics.stdev(values) if len(values := self._list_values(path)) > 1 else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "model": self.row.model,
            "seeds": self.successful_seeds,
            **_nest_columns(self.get_metric),
            "error": self.error,
            "std": _nest_columns(self.compute_deviation),
            "paper": self.row.paper,
            "runs": [{"seed": seed, **run.to_dict()} for seed, run in self.runs.items()],
        }

    def _list_values(self, path: str) -> list[float]:
        return [value for seed in self.successful_seeds if (value := self.runs[seed].get_metric(path)) is not None]


@dataclass(frozen=True)
class StudyReport:
    study: Study
    models: list[StudyRowResult]
    benchmark: BenchmarkReport | None  # None if every run failed in training
    split: str
    recipe: dict[str, Any]
    command: str

    @property
    def notes(self) -> list[str]:
        if not self.benchmark:
            return self.study.notes
        dataset = self.benchmark.evaluator.dataset
        bias_note = " The checkpoints were also selected on it." * (self.split == "val")
        notes = [*self.study.notes, f"Scored on {len(dataset.images)} images: {dataset.title}.{bias_note}"]
        return notes + list_conditions(self.benchmark, list_filled_columns(self.models))

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": RESULTS_VERSION,
            "models": [result.to_dict() for result in self.models],
            "title": self.study.title,
            "paper": self.study.paper,
            "notes": self.notes,
            **(self.benchmark.serialize_conditions() if self.benchmark else {"date": None}),
            "command": self.command,
            "recipe": self.recipe,
        }


def build_study_table(report: StudyReport) -> Table:
    results = report.models
    columns = [column for column in list_filled_columns(results) if column != MEMORY_COLUMN]
    quoted = {key: text for key, text in list_paper_metrics().items() if any(key in each.row.paper for each in results)}
    header = ["Row", "Seeds", *(column.heading for column in columns), *(f"Paper's {text}" for text in quoted.values())]
    rows = [
        [
            result.name + " (failed)" * bool(result.error),
            str(len(result.successful_seeds)),
            *(_format_mean(result, column) for column in columns),
            *(f"{result.row.paper[key]:g}" if key in result.row.paper else MISSING for key in quoted),
        ]
        for result in results
    ]
    if any(len(result.successful_seeds) > 1 for result in results):
        notes = ["Mean ± standard deviation over the seeds."]
    else:
        notes = ["One seed, so a small difference may be noise."]
    if quoted:
        notes.append(f"The paper's metrics are quoted from {report.study.paper or 'the study file'}, not measured.")
    failures = [f"{result.name} failed: {result.error}" for result in results if result.error]
    return Table(report.study.title, header, rows, [*notes, *report.notes, *failures])


def _nest_columns(get_value: Callable[[str], float | None]) -> dict[str, Any]:
    """Return the value of every column, nested as in a benchmark's results.json."""
    values: dict[str, Any] = {}
    for column in list_columns():
        section, _, key = column.path.rpartition(".")
        (values.setdefault(section, {}) if section else values)[key] = get_value(column.path)
    return values


def _format_mean(result: StudyRowResult, column: Column) -> str:
    mean, deviation = format_cell(result.get_metric(column.path), column), result.compute_deviation(column.path)
    return mean if deviation is None or column in SIZE_COLUMNS else f"{mean} ± {format_cell(deviation, column)}"
