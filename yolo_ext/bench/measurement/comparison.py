"""Measures every row of a benchmark. A row that fails keeps its error, and the others continue."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_ext.bench.evaluators import find_dataset_task
from yolo_ext.bench.measurement.latency import Latency, sample_images, select_batch
from yolo_ext.bench.measurement.memory import measure_memory
from yolo_ext.bench.measurement.runner import BenchmarkRunner, DatasetInfo
from yolo_ext.bench.results import ModelResult
from yolo_ext.bench.settings import BenchmarkEntry, BenchmarkSettings
from yolo_ext.data.dataset import read_dataset
from yolo_ext.errors import InputError
from yolo_ext.inference.models import is_untrained
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.registry import load_part
from yolo_ext.tasks.common.evaluation import Evaluator


class Comparison:
    """The rows of a benchmark on one dataset.

    Args:
        entries: The rows, with distinct names.
        dataset: The images, with their labels if they have any.
        data: The YAML or directory that `dataset` was read from.
        settings: What every model gets.
        annotations: For results in COCO JSON, as in `yolo-ext score`.
        first_class: For results in COCO JSON, as in `yolo-ext score`.
    """

    def __init__(
        self,
        entries: list[BenchmarkEntry],
        dataset: EvaluationDataset,
        data: Path | None,
        settings: BenchmarkSettings,
        annotations: str | Path | None = None,
        first_class: int | None = None,
    ) -> None:
        self.entries, self.dataset, self.settings = entries, dataset, settings
        task = find_dataset_task(dataset.kind)
        self.evaluator: Evaluator = load_part(task.metrics)(dataset)
        if not (all(entry.is_model for entry in entries) or (dataset.is_labelled and self.evaluator.reads_results)):
            raise InputError("results= needs data= with labelled boxes to score them against.")
        if dataset.is_labelled and not settings.max_det:
            self.settings = replace(settings, max_det=self.evaluator.get_default_max_det())
        self.timed_images = sample_images(dataset, settings.samples)
        self._annotations, self._first_class = annotations, first_class
        self._yaml_path = data if data and not data.is_dir() else None
        self._dataset_info = DatasetInfo(
            task if dataset.is_labelled else None, len(dataset.names) or None, dataset.tiling
        )
        self._results = {entry.name: ModelResult(entry) for entry in entries}
        self._runners: dict[str, BenchmarkRunner] = {}  # of the models that have not failed, by row name

    def evaluate_baseline(self) -> Mapping[str, Any] | None:
        path = self._yaml_path
        if not (self.evaluator.has_baseline and path and read_dataset(path).splits.get("train")):
            return None
        return self.evaluator.evaluate_baseline(EvaluationDataset.read(path, "train"))

    def measure_rows(self) -> list[ModelResult]:
        for entry in self.entries:
            print(f"Measuring {entry.name}", flush=True)
            with self._record_error(entry.name) as result:
                self._evaluate_row(result)
        for name, latency in self._measure_latency(self.timed_images, 1).items():
            with self._record_error(name) as result:
                result.speed, result.inputs = latency, self._runners[name].count_inputs(len(self.timed_images))
                if cost := self._runners[name].count_cost(result.inputs):
                    result.parameters, result.gflops = cost[0], cost[1] / 1e9
        if (batch_size := self.settings.batch) > 1:
            for name, latency in self._measure_latency(select_batch(self.dataset, batch_size), batch_size).items():
                self._results[name].batched = latency
        self._runners.clear()
        return list(self._results.values())

    @contextmanager
    def _record_error(self, name: str) -> Iterator[ModelResult]:
        result = self._results[name]
        try:
            yield result
        except Exception as error:  # a model can raise any error, and the other rows must still be measured
            is_expected = isinstance(error, InputError | OSError)
            result.error = str(error) if is_expected else f"{type(error).__name__}: {error}"
            self._runners.pop(name, None)

    def _evaluate_row(self, result: ModelResult) -> None:
        entry = result.entry
        if not entry.is_model:
            path, max_det = Path(entry.source), self.settings.max_det
            result.evaluation = self.evaluator.evaluate_results(path, max_det, self._annotations, self._first_class)
        else:
            runner = self._load_model(result)
            if self.dataset.is_labelled and not is_untrained(entry.source):
                result.evaluation = self.evaluator.evaluate_model(runner.runner, entry.name)
        result.notes += result.evaluation.notes if result.evaluation else []

    def _load_model(self, result: ModelResult) -> BenchmarkRunner:
        """Measure memory first, so that a model that crashes its process does not crash this one."""
        entry, settings = result.entry, self.settings
        if settings.memory:
            result.memory = measure_memory(entry, settings, self._dataset_info, self.timed_images)
        self._runners[entry.name] = runner = BenchmarkRunner(entry, settings, self._dataset_info)
        print(f"{entry.name}: {runner.config.describe()}", flush=True)
        result.config, result.format, result.notes = runner.config, runner.format, list(runner.notes)
        if settings.memory and not result.memory:
            result.notes.append("Its memory is not measured, because it does not load in a new process.")
        return runner

    def _measure_latency(self, images: list[Path], batch_size: int) -> dict[str, Latency]:
        """Time the models in round-robin order, rotated by one in each round. The first round is a warm-up."""
        names, rounds_ms = list(self._runners), defaultdict(list)
        if names:
            print(f"Timing at batch {batch_size}", flush=True)
        for _ in range(1 + self.settings.rounds):
            for name in filter(self._runners.__contains__, names):
                with self._record_error(name):
                    if batch_size == 1:  # not recorded: the previous model's threads idle, and the weights are cached
                        self._runners[name].time_images(images[:1], 1)
                    rounds_ms[name].append(self._runners[name].time_images(images, batch_size))
            names = names[1:] + names[:1]
        return {name: Latency.from_rounds(rounds_ms[name][1:], batch_size) for name in self._runners}
