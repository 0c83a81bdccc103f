"""Decodes images and runs the detector on them, in the calling process or in a Ray actor."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import yolo_ext
from yolo_ext.errors import InputError
from yolo_ext.io.headers import read_header
from yolo_ext.io.images import read_image
from yolo_ext.io.parallel import count_cores
from yolo_ext.io.raster import WINDOWED_READ_PIXELS
from yolo_ext.scan.results import ImageResult, ModelDescription
from yolo_ext.scan.settings import ScanSettings, hash_weights
from yolo_ext.scan.source.exif import read_capture_metadata
from yolo_ext.scan.source.listing import format_path, resolve_path
from yolo_ext.scan.storage.crash_journal import WriteJournal
from yolo_ext.scan.workers.host_state import track_environment, track_thread_counts

if TYPE_CHECKING:
    from yolo_ext.inference.detector import Detector

type OnLoad = Callable[[ModelDescription], None]
type _DecodedImage = tuple[ImageResult, np.ndarray | None]

_MAX_DECODER_THREADS = 4


class ScanWorker(ExitStack):
    """Loads the model only when an image needs it, so that retrying a damaged file is quick.

    On exit it restores the environment variables and thread counts that loading the model changed.

    Args:
        source: The directory that the paths are relative to.
        settings: The model and its arguments.
        on_load: Called once the model is loaded, before any image is detected.
        write_journal: Called with the paths in progress whenever they change.
    """

    _detector: Detector

    def __init__(
        self,
        source: Path,
        settings: ScanSettings,
        on_load: OnLoad = lambda _description: None,
        write_journal: WriteJournal = lambda _paths: None,
    ) -> None:
        super().__init__()
        self._source, self._settings, self._on_load, self._write_journal = source, settings, on_load, write_journal
        self._description: ModelDescription | None = None

    def load_model(self) -> ModelDescription:
        """Load the model unless it is loaded.

        Raises:
            ConfigMismatchError: It cannot run with the scan's stored configuration.
        """
        if not self._description:
            self._detector = self._load_detector()
            config, names = self._detector.config, [str(name) for _, name in sorted(self._detector.names.items())]
            self._settings.check_config(config.describe_results())
            self._description = ModelDescription(names, config.describe_results(), config.describe())
            self._on_load(self._description)
        return self._description

    def scan_images(self, paths: Iterable[bytes]) -> Iterator[ImageResult]:
        """Yield one result for each path, decoding the next few images while the model runs."""
        thread_count = min(_MAX_DECODER_THREADS, count_cores())
        in_progress: dict[bytes, Future[_DecodedImage]] = {}
        with ThreadPoolExecutor(thread_count) as pool:
            try:
                for path in paths:
                    self._write_journal([*in_progress, path])
                    in_progress[path] = pool.submit(self._decode_image, path)
                    if len(in_progress) > thread_count:
                        yield self._finish_oldest(in_progress)
                while in_progress:
                    yield self._finish_oldest(in_progress)
            finally:
                self._write_journal([])

    def _finish_oldest(self, in_progress: dict[bytes, Future[_DecodedImage]]) -> ImageResult:
        result, pixels = next(iter(in_progress.values())).result()
        if not result.error:
            if not self._description:  # a crash while the model loads must count against no image
                wait(in_progress.values())
                self._write_journal([])
                self.load_model()
                self._write_journal(in_progress)
            result = self._detect_objects(result, pixels)
        del in_progress[result.path]
        self._write_journal(in_progress)
        return result

    def _decode_image(self, path: bytes) -> _DecodedImage:
        """Return no pixels for a very large image: the detector opens it, so that at most one is in memory."""
        file, result = resolve_path(self._source, path), ImageResult(path)
        try:
            header = read_header(file)
            result = ImageResult(path, None, header.size_wh, read_capture_metadata(file, header.format))
            return result, read_image(file, header) if math.prod(header.size_wh) <= WINDOWED_READ_PIXELS else None
        except Exception as error:  # no error of one file stops the scan
            return result._replace(error=_format_error(error, file)), None

    def _detect_objects(self, result: ImageResult, pixels: np.ndarray | None) -> ImageResult:
        """No batch spans images: its size changes the scores' last bits, and so the tables of a resumed scan."""
        file = resolve_path(self._source, result.path)
        try:
            (detections,) = self._detector.detect([file if pixels is None else pixels])
            return result._replace(boxes=detections.to_rows())
        except Exception as error:
            return result._replace(error=_format_error(error, file))

    def _load_detector(self) -> Detector:
        """Also run it once, so that a fault of the weights or the arguments is not recorded as an image's error."""
        path = self._settings.model
        with track_environment(self):
            track_thread_counts(self)
            yolo_ext.activate()
            from yolo_ext.inference.detector import load_detector

            try:
                detector = load_detector(path, "scan", **self._settings.overrides)
                list(detector.detect([np.eye(64, dtype=np.uint8)[..., None].repeat(3, 2)]))
            except InputError:
                raise
            except Exception as error:  # each format and device has errors of its own
                raise InputError(f"model={path} cannot be run: {error}") from error
        if hash_weights(path) != self._settings.digest:
            raise InputError(f"model={path} changed while the scan ran. Scan with a copy that training does not write.")
        return detector


def _format_error(error: Exception, file: Path) -> str:
    """Return one line without the file's name, which has its own column."""
    if isinstance(error, OSError) and error.strerror:
        return f"unreadable image: {error.strerror}"
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join(format_path(os.fsencode(text.removeprefix(f"{file}: "))).split())
