"""Upgrades a scan from format 1."""

import tempfile
from contextlib import suppress
from pathlib import Path

from yolo_ext.errors import InputError
from yolo_ext.io.headers import read_header
from yolo_ext.io.parallel import map_in_threads
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.files import hash_file
from yolo_ext.scan.output.tables import TABLE_WRITERS
from yolo_ext.scan.source.exif import CaptureMetadata, read_capture_metadata
from yolo_ext.scan.source.listing import resolve_path
from yolo_ext.scan.storage.store import ScanStore


def migrate_store(store: ScanStore, output_directory: Path) -> None:
    """Add what format 2 stores, except `config`, which the next run that loads the model sets.

    The schema changes last, so an interrupted migration is repeated.
    """
    if store.get_format_version() != 1:
        return
    settings = store.get_metadata("settings") or {}
    # In format 1, imgsz= without tile= turned tiling off, even for a model trained on tiles.
    if store.has_results() and "imgsz" in settings and "tile" not in settings:
        store.set_metadata(untiled=True)
    if store.get_metadata("published"):
        store.set_metadata(table_digests=_hash_published_tables(store, output_directory))
    store.upgrade_schema()


def refresh_positions(store: ScanStore, source_directory: Path) -> None:
    """Read the position of each image of format 1 again: it ignored XMP, DJI's `GPSStatus=V` and `GPSAltitudeRef=3`."""

    def read_metadata(path: bytes) -> CaptureMetadata | None:
        file = resolve_path(source_directory, path)
        with suppress(InputError):
            return read_capture_metadata(file, read_header(file).format)
        return None

    if paths := store.list_stale_positions():
        with map_in_threads(read_metadata, paths, "Reading positions") as captures:
            store.update_positions({path: capture for path, capture in zip(paths, captures, strict=True) if capture})


def _hash_published_tables(store: ScanStore, output_directory: Path) -> list[str]:
    """Format 1 stored each table's size and mtime, not its digest. A copy changes the mtime, so regenerate those."""
    _, _, _, description, keep_missing, *file_states = store.get_metadata("published")["stamp"]
    alert = None if description.startswith("any class ≥") else description.replace(" ≥ ", ":")
    digests = []
    for (name, write_table), file_state in zip(TABLE_WRITERS.items(), file_states, strict=False):
        path = output_directory / name
        if path.is_file() and file_state == [path.stat().st_size, path.stat().st_mtime_ns]:
            digests.append(hash_file(path))
        elif path.is_file():
            # A description that does not parse leaves the table without a digest, so it is kept as edited.
            with suppress(InputError), tempfile.TemporaryDirectory() as directory:
                rule = AlertRule(alert, store.get_metadata("names"), store.get_metadata("settings")["conf"])
                write_table(Path(directory, name), store.read_records(keep_missing), rule)
                digests.append(hash_file(Path(directory, name)))
    return digests
