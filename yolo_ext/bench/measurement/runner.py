"""One loaded model of a benchmark."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

from yolo_ext.bench.evaluators import load_scorable_model
from yolo_ext.bench.measurement.cost import count_flops, count_parameters, count_program_cost
from yolo_ext.bench.measurement.graph_cost import READERS, count_graph_cost
from yolo_ext.bench.settings import BenchmarkEntry, BenchmarkSettings
from yolo_ext.inference.models import is_untrained
from yolo_ext.inference.timing import StageTimer
from yolo_ext.registry import Task, load_part
from yolo_ext.tasks.common.evaluation import Evaluator
from yolo_ext.tiling.metadata import TilingMetadata

_FORMATS_WITH_THREADS = ("pt", "pt2", "torchscript", "onnx", "openvino")


@dataclass(frozen=True)
class DatasetInfo:
    """What loading a model needs to know of the dataset. Unlabelled images have none of it."""

    task: Task | None = None
    class_count: int | None = None  # with which a YAML is built
    tiling: TilingMetadata | None = None


class BenchmarkRunner:
    """Loads a row's model as its task runs it, and measures its latency and cost."""

    def __init__(self, entry: BenchmarkEntry, settings: BenchmarkSettings, dataset: DatasetInfo) -> None:
        self.entry = entry
        self.model, task = load_scorable_model(entry.source, dataset.task)
        evaluator_class: type[Evaluator] = load_part(task.metrics)
        self.notes: list[str] = []
        if is_untrained(entry.source):
            self.notes.append(evaluator_class.untrained_note)
            if dataset.class_count:
                self.model.model = type(self.model.model)(self.model.model.yaml, nc=dataset.class_count, verbose=False)
        self.runner = evaluator_class.load_runner(self.model, settings.list_model_arguments(entry))
        self.runner.configure(self.runner.config.with_dataset(dataset.tiling))
        self.config, self.format = self.runner.config, self.runner.backend_info.format
        if settings.fast and not self.config.fast:
            self.notes.append("The fast path does not support this model, so it ran on Ultralytics' predictor.")
        if self.config.device == "cpu" and self.format not in _FORMATS_WITH_THREADS:
            self.notes.append(f"threads= does not apply to the {self.format} runtime.")

    def time_images(self, images: Sequence[Path], batch_size: int) -> dict[str, float]:
        """Run from the files to the predictions. Return the milliseconds per image of each stage, and the `total`."""
        runner = self.runner
        runner.configure(self.config if self.config.tile else replace(self.config, batch=batch_size))
        runner.timer, start = StageTimer(), time.perf_counter()
        for paths in batched(images, batch_size, strict=False):
            list(runner.detect(paths))
        total, stages = time.perf_counter() - start, runner.timer.seconds
        seconds = {"decode": stages["decode"], "preprocess": stages["plan"] + stages["crop"]}
        seconds["network"] = stages["forward"]
        seconds |= {"postprocess": total - sum(seconds.values()), "total": total}
        return {stage: 1000 * value / len(images) for stage, value in seconds.items()}

    def count_inputs(self, image_count: int) -> dict[tuple[int, int], float]:
        """Return the network inputs per image, by (height, width), of the last call of `time_images`."""
        return {size: count / image_count for size, count in self.runner.timer.input_counts.most_common()}

    def count_cost(self, inputs: dict[tuple[int, int], float]) -> tuple[int, float] | None:
        """Return the parameter count and the FLOPs of `inputs`, or None if the format's graph cannot be read."""
        if not self.entry.is_export:
            return count_parameters(self.model.model), count_flops(self.model.model, inputs)
        if self.format == "pt2":
            return count_program_cost(Path(self.entry.source), inputs)
        return count_graph_cost(Path(self.entry.source), self.format, inputs) if self.format in READERS else None
