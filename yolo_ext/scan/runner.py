"""One run of a scan: passes the pending images to an engine, stores their results and publishes the outputs."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Protocol

from tqdm import tqdm

from yolo_ext.scan.migration import refresh_positions
from yolo_ext.scan.output.publisher import Publisher, ScanSummary
from yolo_ext.scan.results import ImageResult
from yolo_ext.scan.source.listing import SourceDirectory
from yolo_ext.scan.storage.store import ScanStore

RETRY_SECONDS = 300  # in watch mode, between two attempts on the failed images
_PUBLISH_BACKOFF = 9  # in watch mode, the time between two publications, as a multiple of the last one's duration


class ScanEngine(Protocol):
    """A `ScanWorker` or a `WorkerCluster`."""

    def scan_images(self, paths: Iterable[bytes]) -> Iterator[ImageResult]: ...


class ScanRunner:
    def __init__(self, store: ScanStore, source: SourceDirectory, engine: ScanEngine, publisher: Publisher) -> None:
        self._store, self._source, self._engine, self._publisher = store, source, engine, publisher
        self._scanned_count = 0

    def run_once(self) -> ScanSummary:
        self._scan_pending(includes_failed=True, skips_changed=False)
        return self._publish_outputs()

    def watch_source(self, interval: float, has_images: bool) -> ScanSummary:
        """Poll until Ctrl-C. A file is read once two listings, `interval` seconds or more apart, agree on it.

        `has_images` says whether the first listing found an image.
        """
        next_retry = next_publication = time.monotonic()
        with suppress(KeyboardInterrupt):
            while True:
                if has_images:
                    if includes_failed := time.monotonic() >= next_retry:
                        next_retry = time.monotonic() + RETRY_SECONDS
                    self._scan_pending(includes_failed, skips_changed=True)
                if (start := time.monotonic()) >= next_publication and not self._publisher.is_current():
                    try:
                        print(self._publish_outputs(), flush=True)
                    except PermissionError as error:  # on Windows, while Excel has a table open
                        print(f"The outputs will be written later: {error}", file=sys.stderr)
                    next_publication = time.monotonic() + _PUBLISH_BACKOFF * (time.monotonic() - start)
                time.sleep(interval)
                if has_images := self._store.stage_listing(self._source) > 0:  # an empty directory may be unmounted
                    self._store.apply_listing()
        return self._publish_outputs()

    def _scan_pending(self, includes_failed: bool, skips_changed: bool) -> None:
        refresh_positions(self._store, self._source.root)
        image_count, suspect_paths, paths = self._store.list_pending(includes_failed, skips_changed)
        if image_count:
            # Each suspect of a crash runs alone, so that a second crash identifies the image.
            batches: list[Iterable[bytes]] = [*([path] for path in suspect_paths), paths]
            results = chain.from_iterable(map(self._engine.scan_images, batches))
            with tqdm(results, "Scanning", image_count, unit="image", disable=None, leave=False) as progress:
                self._store.save_results(map(self._count_result, progress))

    def _count_result(self, result: ImageResult) -> ImageResult:
        self._scanned_count += 1
        return result

    def _publish_outputs(self) -> ScanSummary:
        if not self._publisher.is_current():
            self._publisher.publish_outputs()
        return self._publisher.get_summary(self._scanned_count)
