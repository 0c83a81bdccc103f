"""Writes a benchmark or a study as results.json, table.md, table.tex and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yolo_ext.bench.report.charts import build_pr_charts, build_speed_charts
from yolo_ext.bench.report.columns import ResultRow
from yolo_ext.io.output import write_file, write_json
from yolo_ext.io.pages import render_template
from yolo_ext.metrics.table import Table
from yolo_ext.tasks.common.evaluation import Evaluation

REPORT_SUFFIXES = (".json", ".md", ".tex", ".html")


def write_report(
    directory: Path,
    heading: str,
    document: Mapping[str, Any],
    rows: Sequence[ResultRow],
    tables: Sequence[Table],
    evaluations: Sequence[Evaluation | None] = (),
) -> None:
    """`document` is the content of results.json. The first of `tables`, and `evaluations`, follow `rows`."""
    by_name = {row.name: evaluation or Evaluation() for row, evaluation in zip(rows, evaluations, strict=False)}
    page = render_template(
        Path(__file__).with_name("report.html"),
        heading=heading,
        report=document,
        tables=tables,
        speed_charts=build_speed_charts(rows),
        pr_charts=build_pr_charts({name: each.pr_curves for name, each in by_name.items()}),
        error_images={name: each.error_images for name, each in by_name.items() if each.error_images},
    )
    write_file(directory / "report.html", page)
    write_file(directory / "table.md", "\n".join(table.to_markdown() for table in tables))
    write_file(directory / "table.tex", "\n".join(table.to_latex() for table in tables))
    write_json(directory / "results.json", document)
