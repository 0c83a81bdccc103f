"""Runs a benchmark and writes its output directory."""

from pathlib import Path

from yolo_ext.bench.measurement.comparison import Comparison
from yolo_ext.bench.measurement.environment import describe_environment
from yolo_ext.bench.report.tables import build_detail_tables, build_summary_table
from yolo_ext.bench.report.writer import REPORT_SUFFIXES, write_report
from yolo_ext.bench.results import BenchmarkReport
from yolo_ext.bench.versioning import RESULTS_VERSION, read_versioned_json
from yolo_ext.io.output import check_output_directory, stage_output
from yolo_ext.resources import use_threads
from yolo_ext.telemetry import suspend_telemetry


@suspend_telemetry()
def run_benchmark(comparison: Comparison, command: str, output_directory: Path) -> BenchmarkReport:
    """Measure every row, and write the report. `command` is recorded in it."""
    read_versioned_json(output_directory / "results.json", RESULTS_VERSION)  # raises for a newer format
    inputs = [*comparison.dataset.images, *(Path(entry.source) for entry in comparison.entries)]
    check_output_directory(output_directory, inputs, REPORT_SUFFIXES)
    # The output is staged first, so that an unwritable directory fails before the measurements.
    with stage_output(output_directory) as staging_directory, use_threads(None):
        report = BenchmarkReport(
            environment=describe_environment(comparison.settings.device),
            baseline=comparison.evaluate_baseline(),
            models=comparison.measure_rows(),
            evaluator=comparison.evaluator,
            timed_images=[image.name for image in comparison.timed_images],
            settings=comparison.settings,
            command=command,
            out=str(output_directory),
        )
        tables = [build_summary_table(report), *build_detail_tables(report)]
        print(f"\n{tables[0].to_text()}")
        evaluations = [result.evaluation for result in report.models]
        write_report(staging_directory, "Benchmark", report.to_dict(), report.models, tables, evaluations)
    print(f"Report: {output_directory / 'report.html'}")
    return report
