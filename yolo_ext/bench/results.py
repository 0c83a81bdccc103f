"""The results of a benchmark, and their form in results.json."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from yolo_ext.bench.evaluators import list_evaluator_classes
from yolo_ext.bench.measurement.environment import Environment
from yolo_ext.bench.measurement.latency import Latency
from yolo_ext.bench.measurement.memory import MemoryUsage
from yolo_ext.bench.settings import BenchmarkEntry, BenchmarkSettings
from yolo_ext.bench.versioning import RESULTS_VERSION
from yolo_ext.config import Config
from yolo_ext.tasks.common.evaluation import Evaluation, Evaluator

_PRECISION_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


@dataclass
class ModelResult:
    """One row of a benchmark. A value that does not apply or was not reached is None."""

    entry: BenchmarkEntry
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    config: Config | None = None
    format: str | None = None
    evaluation: Evaluation | None = None
    speed: Latency | None = None  # at batch 1
    batched: Latency | None = None
    inputs: dict[tuple[int, int], float] | None = None  # network inputs per image, by (height, width)
    parameters: int | None = None
    gflops: float | None = None
    memory: MemoryUsage | None = None

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def precision(self) -> str | None:
        precision = self.config.precision if self.config else None
        return precision and _PRECISION_NAMES.get(precision, precision)

    def get_metric(self, path: str) -> float | None:
        """Return the value at a `Column.path`."""
        section, _, key = path.rpartition(".")
        metrics = self._list_metrics()
        value: float | None = (metrics[section] or {} if section else metrics).get(key)
        return value

    def to_dict(self) -> dict[str, Any]:
        config, inputs = self.config, self.inputs
        details = {"speed": self.speed, "batched": self.batched, "memory": self.memory}
        return {
            "name": self.name,
            "source": self.entry.source,
            "tile": "auto" if config and config.inherits_tiling else self.entry.tile or None,
            "error": self.error,
            "notes": self.notes,
            **self._list_metrics(),
            "config": config and config.describe_results() | {"fast": config.fast, "threads": config.threads},
            "compute": config
            and {"format": self.format, "device": config.device, "precision": self.precision, "iou": config.iou},
            "input": None
            if inputs is None
            else [{"width": width, "height": height, "per_image": count} for (height, width), count in inputs.items()],
            **{key: value and asdict(value) for key, value in details.items()},
        }

    def _list_metrics(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(key for evaluator in list_evaluator_classes() for key in evaluator.metric_keys),
            **(self.evaluation.metrics if self.evaluation else {}),
            "fps": self.speed and self.speed.fps,
            "model_fps": self.speed and self.speed.model_fps,
            "parameters": self.parameters,
            "gflops": self.gflops,
            "peak_memory_mb": self.memory and (self.memory.cuda_peak_mb or self.memory.peak_mb),
        }


@dataclass(frozen=True)
class BenchmarkReport:
    models: list[ModelResult]
    evaluator: Evaluator  # holds the dataset
    timed_images: list[str]
    baseline: Mapping[str, Any] | None  # from `Evaluator.evaluate_baseline`
    settings: BenchmarkSettings
    environment: Environment
    command: str
    out: str

    @property
    def notes(self) -> list[str]:
        dataset = self.evaluator.dataset
        return dataset.notes if dataset.is_labelled else ["These images have no labels: speed only."]

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": RESULTS_VERSION,
            "models": [result.to_dict() for result in self.models],
            "title": self.evaluator.dataset.title,
            "images": len(self.evaluator.dataset.images),
            "timed_images": self.timed_images,
            "notes": self.notes,
            "command": self.command,
            "out": self.out,
            **self.serialize_conditions(),
        }

    def serialize_conditions(self) -> dict[str, Any]:
        """Return the keys of results.json that a study copies from its benchmark."""
        return {"majority": self.baseline, "settings": asdict(self.settings), **asdict(self.environment)}
