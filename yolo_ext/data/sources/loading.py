"""Selects the task whose reader fits the sources of `prepare`, and defines what a reader module provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from yolo_ext.data.annotations import DataWarning, ImageAnnotations
from yolo_ext.data.sources.listing import SourceListing, list_source
from yolo_ext.errors import InputError
from yolo_ext.registry import TASKS, Task, load_part


class LabelsNotFoundError(InputError):
    """A source has images, but no labels that this reader supports. The next reader is tried."""


@dataclass(frozen=True)
class SourceRequest:
    """The arguments of `prepare` that affect reading."""

    sources: Sequence[Path]
    output_directory: Path
    table_path: Path | None = None  # `labels=`
    format: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    resplit: bool = False
    _listings: dict[bool, list[SourceListing]] = field(default_factory=dict, init=False, repr=False)

    def list_sources(self, include_masks: bool = False) -> list[SourceListing]:
        """List the files of each source. The result is cached, because every reader may ask for it."""
        if include_masks not in self._listings:
            listings = [list_source(path, self.output_directory, include_masks) for path in self.sources]
            self._listings[include_masks] = listings
        return self._listings[include_masks]


@dataclass(frozen=True)
class LoadedSources:
    """The labelled images of all sources."""

    annotations: list[ImageAnnotations]
    names: list[str]  # by class id
    formats: list[str]  # the label formats that were read, for the summary
    warnings: list[DataWarning]


class ProbeScore(IntEnum):
    """How likely a reader is to fit a request, judged without reading a label file."""

    UNSUPPORTED = 0
    POSSIBLE = 1
    CERTAIN = 2


class Reader(Protocol):
    """The module that `Task.reader` names."""

    FORMATS: tuple[str, ...]  # the values of `format=` that select it

    def probe_sources(self, request: SourceRequest) -> ProbeScore: ...

    def read_sources(self, request: SourceRequest) -> LoadedSources: ...


def list_formats() -> list[str]:
    """Return the valid values of `format=`."""
    return list(dict.fromkeys(name for task in TASKS for name in _load_reader(task).FORMATS))


def load_sources(request: SourceRequest) -> tuple[Task, LoadedSources]:
    """Read the sources with the first reader that finds labels: by `ProbeScore`, and then in registry order.

    Raises:
        LabelsNotFoundError: No reader finds labels. The message is the first reader's.
    """
    readers = {task: _load_reader(task) for task in TASKS}
    scores = {
        task: reader.probe_sources(request)
        for task, reader in readers.items()
        if not request.format or request.format in reader.FORMATS
    }
    errors = []
    for task in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[task] != ProbeScore.UNSUPPORTED:
            try:
                return task, readers[task].read_sources(request)
            except LabelsNotFoundError as error:
                errors.append(error)
    if errors:
        raise errors[0]
    raise InputError(f"format={request.format} cannot apply to the table labels={request.table_path}.")


def _load_reader(task: Task) -> Reader:
    reader: Reader = load_part(task.reader)
    return reader
