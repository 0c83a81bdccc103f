"""The tables of a benchmark."""

from collections.abc import Sequence

from yolo_ext.bench.measurement.latency import STAGES
from yolo_ext.bench.report.columns import FPS_COLUMN, MODEL_FPS_COLUMN, list_filled_columns
from yolo_ext.bench.results import BenchmarkReport, ModelResult
from yolo_ext.metrics.table import MISSING, Table, format_metric
from yolo_ext.tasks.common.evaluation import Column


def format_cell(value: float | None, column: Column) -> str:
    return format_metric(None if value is None else value / column.unit, column.digits)


def list_conditions(report: BenchmarkReport, columns: Sequence[Column]) -> list[str]:
    """Return the notes that explain `columns`: the units, the baseline, and how the frame rates were measured."""
    notes = [column.note for column in columns if column.note]
    if report.baseline:
        notes.append(report.evaluator.describe_baseline(report.baseline))
    if FPS_COLUMN in columns:
        hardware, settings = report.environment.hardware, report.settings
        device = hardware.processor if hardware.device == "cpu" else hardware.device
        precisions = " and ".join(sorted({result.precision for result in report.models if result.precision}))
        notes.append(
            f"FPS is at batch 1 and conf={settings.conf:g}, the median of {settings.rounds} rounds on {device}: "
            f"{precisions}, threads={settings.threads}, fast={settings.fast}. "
            "End to end is from the file to the result."
        )
    return notes


def build_summary_table(report: BenchmarkReport) -> Table:
    columns, dataset, rows = list_filled_columns(report.models), report.evaluator.dataset, []
    notes = list_conditions(report, columns) + report.notes
    for result in report.models:
        cells = [format_cell(result.get_metric(column.path), column) for column in columns]
        rows.append([result.name + " (failed)" * bool(result.error), _describe_input(result), *cells])
        notes += [f"{result.name} failed: {result.error}"] if result.error else []
        notes += [f"{result.name}: {note}" for note in result.notes]
    header = ["Model", "Input", *(column.heading for column in columns)]
    return Table(f"{len(dataset.images)} images: {dataset.title}", header, rows, notes)


def build_detail_tables(report: BenchmarkReport) -> list[Table]:
    """Return the speed by stage and the task's accuracy tables, except those without rows."""
    evaluations = {result.name: result.evaluation for result in report.models if result.evaluation}
    tables = [_build_speed_table(report.models), *(report.evaluator.build_tables(evaluations) if evaluations else ())]
    return [table for table in tables if table.rows]


def _describe_input(result: ModelResult) -> str:
    """Return the input size with the most pixels in total and, for a tiled row, the number of inputs per image."""
    if not (inputs := result.inputs):
        return MISSING
    height, width = max(inputs, key=lambda size: size[0] * size[1] * inputs[size])
    is_tiled, count = bool(result.config and result.config.tile), round(sum(inputs.values()), 1)
    return f"{width}x{height}" + f", {count:g} {'tile' if count == 1 else 'tiles'}" * is_tiled


def _build_speed_table(results: Sequence[ModelResult]) -> Table:
    rows = [
        [
            result.name,
            f"{result.format} {result.precision}",
            format_metric(latency.batch),
            *(format_metric(latency.ms[stage]) for stage in STAGES),
            _format_rate(latency.model_fps, latency.model_fps_quartiles, len(latency.rounds_ms)),
            _format_rate(latency.fps, latency.fps_quartiles, len(latency.rounds_ms)),
        ]
        for result in results
        for latency in (result.speed, result.batched)
        if latency
    ]
    stages = [f"{stage.capitalize()} (ms)" for stage in STAGES]
    header = ["Model", "Runs as", "Batch", *stages, MODEL_FPS_COLUMN.heading, FPS_COLUMN.heading]
    note = "Times are per image. Each value is the median of the rounds; the quartiles are in parentheses."
    return Table("Speed by stage", header, rows, [note])


def _format_rate(median: float | None, quartiles: Sequence[float | None], round_count: int) -> str:
    lower, upper = (format_metric(value, 1) for value in quartiles)
    return format_metric(median, 1) + f" ({lower}-{upper})" * (round_count > 1)
