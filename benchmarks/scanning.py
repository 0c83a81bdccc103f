"""Measure `yolo-ext scan`.

    python benchmarks/scanning.py throughput best.pt images/
    python benchmarks/scanning.py growth tests/fixtures/scene-detector.pt
    python benchmarks/scanning.py report

`throughput` alternates a complete scan and `YOLO.predict` on the same images, with tile=auto. Both load the model
and decode; the scan also writes its store, tables, crops and report. `growth` runs the command on 1,000 and 10,000
small synthetic scenes, then again on the unchanged source. `report` writes the outputs of 100,000 synthetic results and
opens the page in Chromium.
"""

import argparse
import contextlib
import io
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from yolo_ext.data.synthetic import NAMES, draw_scene
from yolo_ext.io.images import write_image
from yolo_ext.io.parallel import count_cores
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.publisher import Publisher
from yolo_ext.scan.results import ImageResult
from yolo_ext.scan.scan import scan
from yolo_ext.scan.settings import ScanSettings
from yolo_ext.scan.source.exif import CaptureMetadata
from yolo_ext.scan.source.listing import SourceDirectory, SourceFile
from yolo_ext.scan.storage.database import open_store


def measure_seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        job()
    return time.perf_counter() - start


def format_range(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def measure_throughput(directory: Path, model: Path, source: Path, repeats: int) -> None:
    from ultralytics import YOLO

    def count_predicted_boxes() -> list[int]:
        return [len(result) for result in YOLO(model).predict(source, tile="auto", stream=True, verbose=False)]

    box_counts = count_predicted_boxes()  # which also warms the caches
    rates: dict[str, list[float]] = {"predict": [], "scan": []}
    for _ in range(repeats):
        rates["predict"].append(len(box_counts) / measure_seconds(count_predicted_boxes))
        shutil.rmtree(directory / "out", ignore_errors=True)
        rates["scan"].append(
            len(box_counts) / measure_seconds(lambda: scan(model, source, directory / "out", tile="auto"))
        )
    summary = scan(model, source, directory / "out", tile="auto")
    if (summary.read, summary.detections) != (len(box_counts), sum(box_counts)):
        raise SystemExit(
            f"The two did different work: predict found {sum(box_counts)} boxes in {len(box_counts)} images."
        )
    for name, values in rates.items():
        print(f"{name:<8}{format_range(values)} images/s")
    print(
        "ratio  ",
        format_range([scan_rate / predict_rate for predict_rate, scan_rate in zip(*rates.values(), strict=True)]),
    )


def run_command(model: Path, source: Path, out: Path) -> tuple[float, float]:
    """Return the seconds and the peak resident megabytes of one `yolo-ext scan`."""
    arguments = ["scan", f"model={model}", f"source={source}", f"out={out}", "tile=auto"]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "yolo_ext.cli", *arguments])
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit("The scan failed.")
    return time.perf_counter() - start, peak / 1e6


def measure_growth(directory: Path, model: Path, repeats: int) -> None:
    rng, source = np.random.default_rng(0), directory / "source"

    def write_images(indices: range) -> None:
        for index in indices:
            (source / str(index // 100)).mkdir(parents=True, exist_ok=True)
            write_image(source / f"{index // 100}/{index}.jpg", draw_scene(rng, (96, 64))[0])

    for indices in (range(1000), range(1000, 10_000)):
        write_images(indices)
        out = directory / f"out-{indices.stop}"
        print("{:,} images: {:.1f} s, {:.0f} MB".format(indices.stop, *run_command(model, source, out)))
    print("unchanged:", format_range([run_command(model, source, out)[0] for _ in range(repeats)]), "s")
    write_images(range(10_000, 10_001))
    print(f"one new image: {run_command(model, source, out)[0]:.1f} s")


def make_result(file: SourceFile, rng: np.random.Generator) -> ImageResult:
    """Return five boxes, a time within one year and a position."""
    boxes = np.column_stack([np.tile([10, 10, 30, 30], (5, 1)), np.linspace(rng.uniform(0.3, 1), 0.25, 5), [0] * 5])
    capture_time = str(np.datetime64("2026-01-01") + np.timedelta64(rng.integers(365 * 86400), "s")).replace("T", " ")
    return ImageResult(
        file.path, None, (96, 64), CaptureMetadata(capture_time, None, *rng.uniform(30, 31, 2).round(7).tolist()), boxes
    )


def measure_report(directory: Path) -> None:
    """The images do not exist, so the page has no crops; those add at most 300 small images."""
    from playwright.sync_api import sync_playwright

    rng, source = np.random.default_rng(0), SourceDirectory(directory / "source", directory / "out")
    files = [SourceFile(f"tower-{index % 2000}/IMG_{index:06d}.jpg".encode(), 1, 0) for index in range(100_000)]
    with open_store(source.output_directory, source.root) as store:
        store.stage_listing(files)
        store.apply_listing()
        store.save_results(make_result(file, rng) for file in files)
        publisher = Publisher(store, source, ScanSettings(Path("none"), "", {}), AlertRule(None, NAMES, 0.25), False)
        print(f"writing the outputs: {measure_seconds(publisher.publish_outputs):.1f} s")
    path = source.output_directory / "report.html"
    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        page = browser.new_page()
        print(f"opening {path.stat().st_size / 1e6:.1f} MB: {measure_seconds(lambda: page.goto(path.as_uri())):.2f} s")
        print(f"searching: {measure_seconds(lambda: page.fill('#search', 'tower-7/')):.2f} s")
        print("found", page.inner_text("#alert-pages span"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(required=True)
    path_arguments = {measure_throughput: ("model", "source"), measure_growth: ("model",), measure_report: ()}
    for function, paths in path_arguments.items():
        mode = modes.add_parser(function.__name__.removeprefix("measure_"))
        mode.set_defaults(function=function)
        for name in paths:
            mode.add_argument(name, type=Path)
        if paths:
            mode.add_argument("--repeats", type=int, default=3)
    arguments = vars(parser.parse_args())
    print(f"{count_cores()} cores; median (range)")
    with tempfile.TemporaryDirectory() as directory:
        arguments.pop("function")(Path(directory), **arguments)


if __name__ == "__main__":
    main()
