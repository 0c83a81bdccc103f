"""`yolo-ext scan`."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from yolo_ext.errors import InputError
from yolo_ext.io.headers import IMAGE_SUFFIXES
from yolo_ext.scan.migration import migrate_store
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.publisher import Publisher, ScanSummary
from yolo_ext.scan.results import ModelDescription
from yolo_ext.scan.runner import ScanRunner
from yolo_ext.scan.settings import ScanSettings
from yolo_ext.scan.source.listing import SourceDirectory
from yolo_ext.scan.storage.crash_journal import open_crash_journal
from yolo_ext.scan.storage.database import open_store
from yolo_ext.scan.storage.store import ScanStore
from yolo_ext.scan.workers.cluster import WorkerCluster
from yolo_ext.scan.workers.worker import ScanWorker
from yolo_ext.telemetry import suspend_telemetry

_DEFAULT_INTERVAL_SECONDS = 5.0


@suspend_telemetry()
def scan(
    model: str | Path,
    source: str | Path,
    out: str | Path,
    tile: str | int | None = None,
    alert: str | None = None,
    conf: float = 0.25,
    watch: bool = False,
    interval: float | None = None,
    keep_missing: bool = False,
    ray: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    fast: bool | None = None,
    overlap: float | None = None,
    tile_scale: float | None = None,
    imgsz: int | None = None,
    iou: float | None = None,
) -> ScanSummary:
    """Run a detector over every image under a directory, and write images.csv, detections.csv, positions.geojson and
    report.html.

    The same command resumes after a crash, and later scans only new, changed and failed files, with the configuration
    of its first run. The exit status is 0 if every image was read, and 3 if the scan finished and some were not. A
    table that was edited is kept as images.edited-1.csv, for example.

    Args:
        model: Trained weights of a detector, or an exported model.
        source: A directory, searched recursively. Nothing in it is changed.
        out: A new or empty directory, or that of an earlier scan with the same weights and configuration.
        tile: `auto` or a tile size, such as 640, to find small objects in large images.
        alert: The classes that raise an alert, each with its score threshold: `ice` or `ice:0.6,nest:0.4`. By default
            every detection does. It can be changed later without scanning again.
        conf: The minimum score of a box that is kept.
        watch: Poll the source directory until Ctrl-C.
        interval: With watch, the seconds between polls, for which a file must also be unchanged. The default is 5.
        keep_missing: Keep counting the results of images that have since left the source directory.
        ray: `local`, or the address of a Ray cluster whose nodes see model and source at the same paths.
        device: As in `yolo predict`. With ray, `cpu` or `cuda`; by default it uses both.
        threads: The number of CPU threads; with ray, of each worker.
        fast: As in `yolo predict`.
        overlap: As in `yolo predict`.
        tile_scale: As in `yolo predict`.
        imgsz: As in `yolo predict`.
        iou: The IoU threshold of NMS. The default is 0.6 with tiles and 0.7 without.

    Returns:
        The counts, and the exit status as `exit_status`.

    Raises:
        InputError: An argument is not valid, `source` is empty, or `out` belongs to something else or is in use.
        OSError: The results cannot be written. Those saved so far are kept.
    """
    if not Path(source).is_dir():
        raise InputError(f"source={source} is not a directory. If it is a drive or a share, check that it is mounted.")
    if interval is not None and not (watch and 0 < interval < math.inf):
        raise InputError(f"interval={interval} needs watch=True, and must be a positive number of seconds.")
    tiling = {"tile": tile, "overlap": overlap, "tile_scale": tile_scale, "imgsz": imgsz}
    settings = ScanSettings.from_arguments(
        model, tiling | {"conf": conf, "iou": iou, "fast": fast, "device": device, "threads": threads}
    )
    directory = SourceDirectory(Path(source).resolve(), Path(out))
    with ExitStack() as stack:
        store = stack.enter_context(open_store(Path(out), directory.root))
        migrate_store(store, Path(out))
        write_journal = stack.enter_context(open_crash_journal(Path(out), store))
        settings = _inherit_settings(store, settings)
        has_images = _list_source(store, directory, allows_empty=watch)
        on_load = partial(_record_model, store, settings)
        engine: ScanWorker | WorkerCluster
        if ray:
            engine = stack.enter_context(WorkerCluster(ray, directory.root, settings, on_load))
        else:
            engine = stack.enter_context(ScanWorker(directory.root, settings, on_load, write_journal))
        # The same arguments load the model only when an image needs it. Others must be resolved and compared first.
        is_same_command = store.has_results() and store.get_metadata("settings") == settings.identity
        names = store.get_metadata("names") if is_same_command else engine.load_model().class_names
        publisher = Publisher(store, directory, settings, AlertRule(alert, names, conf), keep_missing)
        store.set_metadata(settings=settings.identity, names=names, source=str(directory.root))
        if has_images:
            store.apply_listing()
        runner = ScanRunner(store, directory, engine, publisher)
        summary = runner.watch_source(interval or _DEFAULT_INTERVAL_SECONDS, has_images) if watch else runner.run_once()
    print(summary)
    if other_files := directory.describe_other_files():
        print(f"Files of other kinds were not scanned: {other_files}.")
    return summary


def _inherit_settings(store: ScanStore, settings: ScanSettings) -> ScanSettings:
    """Return `settings` bound to the configuration of the stored results, if there are any."""
    if not store.has_results():
        return settings
    is_untiled = bool(store.get_metadata("untiled"))
    settings = replace(settings, stored_config=store.get_metadata("config"), defaults_to_untiled=is_untiled)
    settings.check_identity(store.get_metadata("settings"))
    return settings


def _list_source(store: ScanStore, directory: SourceDirectory, allows_empty: bool) -> bool:
    """Stage a listing, and reject a directory that is empty or is not the scan's. Returns whether it has images."""
    image_count, stored_root = store.stage_listing(directory), store.get_metadata("source")
    if not image_count and not allows_empty:
        raise InputError(
            f"source={directory.root} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}). "
            "If it is a drive or a share, check that it is mounted."
        )
    if store.has_results() and stored_root != str(directory.root) and not store.matches_listing():
        raise InputError(
            f"out={directory.output_directory} holds the scan of another directory, {stored_root}. Choose another out=."
        )
    return bool(image_count)


def _record_model(store: ScanStore, settings: ScanSettings, description: ModelDescription) -> None:
    """Print the resolved configuration, and store it if it is the scan's first."""
    print(f"Configuration: {description.config_line}", flush=True)
    if not settings.stored_config:
        if store.has_results():
            print("An earlier release stored this scan without its precision. From now on it keeps this configuration.")
        store.set_metadata(config=description.config, untiled=settings.defaults_to_untiled)
