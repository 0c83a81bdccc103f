"""`yolo-ext benchmark`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from yolo_ext.bench.datasets import locate_data, open_dataset
from yolo_ext.bench.settings import BenchmarkSettings, format_call, list_entries, parse_quantize
from yolo_ext.errors import InputError
from yolo_ext.io.parallel import count_cores
from yolo_ext.metrics.results import check_json_keys


class RowsFailed(InputError):
    """Some rows failed. `report` is the content of results.json, which holds the metrics of the others."""

    def __init__(self, report: dict[str, Any], page: Path) -> None:
        failed = [result["name"] for result in report["models"] if result["error"]]
        super().__init__(f"{len(failed)} of {len(report['models'])} rows failed ({', '.join(failed)}). See {page}.")
        self.report = report


def benchmark(
    model: str | Sequence[str | Path] | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    tile: str | Sequence[str | None] | None = None,
    results: str | Sequence[str | Path] | None = None,
    names: str | Sequence[str] | None = None,
    split: str = "val",
    device: str | None = None,
    threads: int | None = None,
    fast: bool = True,
    quantize: str | int = 32,
    imgsz: int | None = None,
    rect: bool | None = None,
    conf: float = 0.25,
    iou: float | None = None,
    max_det: int | None = None,
    overlap: float | None = None,
    batch: int = 8,
    rounds: int = 5,
    samples: int = 8,
    memory: bool = True,
    annotations: str | Path | None = None,
    first_class: int | None = None,
) -> dict[str, Any]:
    """Measure the accuracy, speed and size of several models under the same settings.

    It writes results.json, table.md, table.tex and report.html. A model that fails gets an error row; the command then
    fails too, after writing the other rows.

    Args:
        model: Comma-separated checkpoints, exports or, for speed only, YAMLs.
        data: The dataset's YAML. For speed only, a directory of images; by default, synthetic scenes are timed.
        out: A new or empty directory, or that of an earlier benchmark. By default a new one: runs/benchmark, then
            runs/benchmark-2 and so on.
        tile: auto, a tile size or none. tile=none,auto measures each model both ways. By default a model is tiled if
            it was trained on tiles, as in `yolo predict`.
        results: Other tools' detections, in any format that `yolo-ext score` reads, as rows with accuracy only.
        names: A name for each model, then for each of the results.
        split: train, val or test.
        device: cpu or the index of a CUDA device. By default the first GPU, if there is one.
        threads: The number of CPU threads. By default one for each core.
        fast: Whether every model runs on the fast path. With False, an untiled row is Ultralytics' predictor.
        quantize: 32, 16, or auto for the fast path's reduced precision where the hardware supports it.
        imgsz: The input size. By default each model's own.
        rect: Pad an image to the stride only, not to a square. By default on, unless an export is among the models.
        conf: The confidence threshold while timing. Accuracy is always measured from 0.001.
        iou: The NMS threshold. By default 0.7, or 0.6 in tiled inference.
        max_det: The maximum number of boxes for an image. By default 1000, or twice the objects of the most crowded
            labelled image.
        overlap: With tile=, the fraction by which tiles overlap.
        batch: The number of images in the batched timing; 1 skips it.
        rounds: The number of timed rounds, after one warm-up round.
        samples: The number of images in a round at batch 1.
        memory: Measure peak memory, which starts a process for each model.
        annotations: For results in COCO JSON, as in `yolo-ext score`.
        first_class: For results in COCO JSON, as in `yolo-ext score`.

    Returns:
        The content of results.json.

    Raises:
        RowsFailed: A row failed.
    """
    command = format_call("benchmark", benchmark, dict(locals()))
    entries = list_entries(model, results, tile, names, overlap)
    check_json_keys([Path(entry.source) for entry in entries if not entry.is_model], annotations, first_class)
    settings = BenchmarkSettings(
        device=None if device is None else str(device),
        threads=count_cores() if threads is None else threads,
        fast=fast,
        quantize=parse_quantize(quantize),
        imgsz=imgsz,
        rect=not any(entry.is_export for entry in entries) if rect is None else rect,
        conf=conf,
        iou=iou,
        max_det=max_det,
        overlap=overlap,
        batch=batch,
        rounds=rounds,
        samples=samples,
        memory=memory,
    )
    # These import torch, which --help does not need.
    from yolo_ext.bench.execution import run_benchmark
    from yolo_ext.bench.measurement.comparison import Comparison

    path = None if data is None else locate_data(data)
    with open_dataset(path, split, samples, imgsz or 640) as dataset, _reserve_output(out) as output_directory:
        comparison = Comparison(entries, dataset, path, settings, annotations, first_class)
        report = run_benchmark(comparison, command, output_directory)
    if any(result.error for result in report.models):
        raise RowsFailed(report.to_dict(), output_directory / "report.html")
    return report.to_dict()


@contextmanager
def _reserve_output(out: str | Path | None) -> Iterator[Path]:
    """Yield `out`, or else create the next numbered directory, which is removed again if it stays empty."""
    if out is not None:
        yield Path(out)
        return
    Path("runs").mkdir(exist_ok=True)
    for index in count(1):
        directory = Path("runs", "benchmark" if index == 1 else f"benchmark-{index}")
        with suppress(FileExistsError):
            directory.mkdir()  # atomic, so concurrent commands get different directories
            break
    try:
        yield directory
    finally:
        with suppress(OSError):
            directory.rmdir()
