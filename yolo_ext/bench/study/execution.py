"""Plans the runs of a study, trains them, benchmarks them and writes the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_ext.bench.evaluators import find_dataset_task, load_scorable_model
from yolo_ext.bench.execution import run_benchmark
from yolo_ext.bench.measurement.comparison import Comparison
from yolo_ext.bench.report.writer import write_report
from yolo_ext.bench.results import ModelResult
from yolo_ext.bench.settings import BenchmarkEntry, BenchmarkSettings, parse_list
from yolo_ext.bench.study.definition import Study
from yolo_ext.bench.study.results import StudyReport, StudyRowResult, build_study_table
from yolo_ext.bench.study.runs import TrainingRun, compute_data_digest, compute_model_digests
from yolo_ext.config import Config
from yolo_ext.errors import InputError
from yolo_ext.inference.models import describe_model
from yolo_ext.io.parallel import count_cores
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.telemetry import suspend_telemetry

type RunKey = tuple[str, int]  # a row's name and a seed


@dataclass(frozen=True)
class StudyPlan:
    study: Study
    recipe: dict[str, Any]
    runs: dict[RunKey, TrainingRun]  # every row gets its first seed before any gets a second
    settings: BenchmarkSettings  # the input size and the tiling of a row come from its checkpoint
    data: Path
    output_directory: Path


def plan_study(
    study: Study, recipe: dict[str, Any], seeds: list[int], data: Path, output_directory: Path, memory: bool
) -> StudyPlan:
    """Raise `InputError` if a row cannot be trained by `recipe`, or if a stored run was trained otherwise."""
    data_digest, task = compute_data_digest(data), find_dataset_task(EvaluationDataset.read(data, "val").kind)
    digests, configs = {}, []
    for row in study.rows:
        model = load_scorable_model(row.model, task)[0]
        digests[row.name] = compute_model_digests(row.model, model) | {"the data": data_digest}
        info = describe_model(model)
        configs.append(Config.resolve("train", {**info.defaults, **recipe}, info))
    runs = {}
    for seed in seeds:
        for row in study.rows:
            directory = output_directory / "runs" / row.directory_name / f"seed-{seed}"
            runs[row.name, seed] = TrainingRun(directory, row.model, data, recipe | {"seed": seed}, digests[row.name])
            runs[row.name, seed].check_unchanged()
    settings = BenchmarkSettings(
        threads=recipe.get("threads") or count_cores(),
        device=next(iter(parse_list(recipe.get("device"))), None),
        fast=recipe["fast"],
        iou=recipe.get("iou"),
        overlap=next((config.overlap for config in configs if config.tile), None),
        memory=memory,
    )
    return StudyPlan(study, recipe, runs, settings, data, output_directory)


@suspend_telemetry()
def run_ablation(plan: StudyPlan, split: str, command: str) -> StudyReport:
    """Train the unfinished runs, score all of them on `split`, and write the report, which records `command`."""
    errors = train_runs(plan.runs)
    results = {
        (name, seed): ModelResult(BenchmarkEntry(f"{name}, seed {seed}", str(run.best_checkpoint)))
        for (name, seed), run in plan.runs.items()
    }
    benchmark = None
    if entries := {key: result.entry for key, result in results.items() if key not in errors}:
        dataset = EvaluationDataset.read(plan.data, split)
        comparison = Comparison(list(entries.values()), dataset, plan.data, plan.settings)
        benchmark = run_benchmark(comparison, command, plan.output_directory / "benchmark")
        results |= zip(entries, benchmark.models, strict=True)
    for key, error in errors.items():
        results[key].error = error
    rows = [
        StudyRowResult(row, {seed: result for (name, seed), result in results.items() if name == row.name})
        for row in plan.study.rows
    ]
    report = StudyReport(plan.study, rows, benchmark, split, plan.recipe, command)
    table = build_study_table(report)
    print(f"\n{table.to_text()}")
    write_report(plan.output_directory, "Ablation", report.to_dict(), rows, [table])
    print(f"Report: {plan.output_directory / 'report.html'}")
    return report


def train_runs(runs: dict[RunKey, TrainingRun]) -> dict[RunKey, str]:
    """Train each unfinished run. Return the error message of each that failed."""
    errors = {}
    for number, ((name, seed), run) in enumerate(runs.items(), 1):
        print(f"Run {number} of {len(runs)}: {name}, seed {seed}{', finished earlier' * run.is_finished}", flush=True)
        try:
            if not run.is_finished:
                run.train_model()
        except InputError:
            raise  # an error in the recipe or the data, which every run would repeat
        except Exception as error:
            errors[name, seed] = f"{type(error).__name__}: {error}"
            print(f"{name}, seed {seed} failed: {errors[name, seed]}")
    return errors
