"""Selects the images that are timed, and summarizes the rounds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from yolo_ext.metrics.reference import EvaluationDataset

STAGES = ("decode", "preprocess", "network", "postprocess")


@dataclass(frozen=True)
class Latency:
    """Medians over the rounds. The frame rates are None for a stage that never ran."""

    batch: int
    fps: float | None  # end to end
    fps_quartiles: list[float | None]
    model_fps: float | None  # of the network only
    model_fps_quartiles: list[float | None]
    ms: dict[str, float]  # per image, by `STAGES` and "total"
    rounds_ms: list[dict[str, float]]

    @classmethod
    def from_rounds(cls, rounds_ms: Sequence[dict[str, float]], batch_size: int) -> Latency:
        medians = {stage: float(np.median([times[stage] for times in rounds_ms])) for stage in rounds_ms[0]}
        end_to_end, network = (_summarize_rates(rounds_ms, stage) for stage in ("total", "network"))
        return cls(batch_size, *end_to_end, *network, medians, list(rounds_ms))


def sample_images(dataset: EvaluationDataset, count: int) -> list[Path]:
    """Return at most `count` images at evenly spaced indices."""
    total = len(dataset.images)
    return [dataset.images[i] for i in np.linspace(0, total - 1, min(count, total)).round().astype(int)]


def select_batch(dataset: EvaluationDataset, batch_size: int) -> list[Path]:
    """Return images of the most common size. Ultralytics pads a batch of mixed sizes to a square, which costs more."""
    size_wh = Counter(dataset.sizes_wh).most_common(1)[0][0]
    images = [image for image, each in zip(dataset.images, dataset.sizes_wh, strict=True) if each == size_wh]
    return list(islice(cycle(images), batch_size))


def _summarize_rates(rounds_ms: Sequence[dict[str, float]], stage: str) -> tuple[float | None, list[float | None]]:
    rates = [1000 / times[stage] for times in rounds_ms if times[stage]]  # tiles of one color skip the network
    lower, median, upper = np.percentile(rates, [25, 50, 75]).tolist() if rates else [None] * 3
    return median, [lower, upper]
