"""`yolo-ext ablate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from yolo_ext.bench.benchmark import RowsFailed
from yolo_ext.bench.datasets import locate_data
from yolo_ext.bench.settings import format_call, parse_list
from yolo_ext.bench.versioning import RESULTS_VERSION, read_versioned_json
from yolo_ext.errors import InputError
from yolo_ext.io.output import check_output
from yolo_ext.metrics.reference import EvaluationDataset

_MARKER, _LOCK = ".yolo-ext-study", ".yolo-ext-study.lock"


def ablate(
    study: str | Path,
    data: str | Path,
    out: str | Path,
    seeds: str | int | Sequence[int] = 1,
    rows: str | Sequence[str] | None = None,
    size: str | None = None,
    split: str = "val",
    memory: bool = False,
    **train: Any,
) -> dict[str, Any]:
    """Train every row of a study by one recipe, benchmark them together, and tabulate them beside a paper's metrics.

    Any other argument goes to `yolo train`, for every row: epochs=100, imgsz=1280, tile=auto, cfg=recipe.yaml.

    The same command resumes a study that was interrupted, and repeats no finished run. More seeds or rows can be added.

    Args:
        study: ice, ms-p2, dcss, dsa, or a study's YAML.
        data: The dataset's YAML.
        out: A new or empty directory, or that of the study to resume.
        seeds: The number of seeds, counted from seed= (0), or a list such as 1,2,7.
        rows: Only these rows, such as T0,T7.
        size: A scale for every model instead of the study's: n, s, m, l or x.
        split: The split to score. Checkpoints are selected on val, so only test is unbiased.
        memory: Measure each run's peak memory too.

    Returns:
        The content of results.json.

    Raises:
        RowsFailed: A run failed. The table holds the others.
    """
    arguments = {key: value for key, value in locals().items() if key != "train"}
    command = format_call("ablate", ablate, arguments | train)
    # These import torch, which --help does not need.
    from yolo_ext.bench.study.definition import read_study
    from yolo_ext.bench.study.execution import plan_study, run_ablation
    from yolo_ext.bench.study.recipe import resolve_recipe

    definition, output_directory = read_study(study), Path(out).absolute()
    definition = definition.select_rows(parse_list(rows)) if rows else definition
    definition = definition.with_size(size) if size else definition
    _check_study_directory(output_directory)
    data = locate_data(data).absolute()
    if not EvaluationDataset.read(data, split).is_labelled:
        raise InputError(f"split {split} of {data} has no labelled object to score against.")
    recipe = resolve_recipe(definition.recipe, train)
    seeds = _parse_seeds(seeds, recipe.pop("seed", 0))
    plan = plan_study(definition, recipe, seeds, data, output_directory, memory)
    with _lock_study_directory(output_directory):
        report = run_ablation(plan, split, command)
    if any(result.error for result in report.models):
        raise RowsFailed(report.to_dict(), output_directory / "report.html")
    return report.to_dict()


def _parse_seeds(seeds: object, first_seed: int) -> list[int]:
    items = parse_list(seeds)
    if not items or not all(map(str.isdecimal, items)) or len(set(map(int, items))) < len(items):
        raise InputError(f"seeds={seeds} must be a count, such as 3, or a list of different seeds, such as 1,2,7.")
    is_count = str(seeds).isdecimal() and int(items[0]) > 0
    if first_seed and not is_count:
        raise InputError("seed= does not apply when seeds= is a list.")
    return list(range(first_seed, first_seed + int(items[0]))) if is_count else list(map(int, items))


def _check_study_directory(out: Path) -> None:
    if not (out / _MARKER).is_file() and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"out={out} is not empty and holds no study. Choose a new or empty directory.")
    for directory in (out, out / "benchmark"):
        read_versioned_json(directory / "results.json", RESULTS_VERSION)  # raises for a newer format
    check_output(out / "benchmark")


@contextmanager
def _lock_study_directory(out: Path) -> Iterator[None]:
    """Mark `out` as a study's directory and lock it. The system releases the lock if the process is killed."""
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    lock = filelock.FileLock(out / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another `yolo-ext ablate` is working in {out}.") from None
    try:
        yield
    finally:
        lock.release()
