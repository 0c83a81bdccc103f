"""The one writer of datasets: `images/<split>/`, the task's label directory, `data.yaml` and `manifest.csv`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.dataset import FORMAT_KEY, FORMAT_VERSION, KIND_KEY, read_dataset_tiling
from yolo_ext.data.labels import load_labels
from yolo_ext.io.copying import copy_image
from yolo_ext.io.csv_writer import open_csv
from yolo_ext.io.directories import make_unique_stems
from yolo_ext.io.parallel import map_in_threads, reserve_memory
from yolo_ext.registry import TASKS, Task
from yolo_ext.tiling.metadata import DATASET_KEY, TilingMetadata

DEFAULT_TASK = TASKS[0]  # of a data.yaml that names no kind of labels
_TILING_FILE = "tiling.yaml"  # holds the tiling metadata of unlabelled tiles, which have no data.yaml


def write_dataset(
    splits: Mapping[str, Sequence[ImageAnnotations]], names: Sequence[str], task: Task, directory: Path
) -> None:
    """Write a relocatable dataset into the empty `directory`. `manifest.csv` names the source of each image."""
    labels = load_labels(task)
    jobs = [
        (split, record, stem)
        for split, records in splits.items()
        for record, stem in zip(records, make_unique_stems([record.image for record in records]), strict=True)
    ]
    write_layout(directory, names, splits, task)

    def write_record(job: tuple[str, ImageAnnotations, str]) -> tuple[str, str, str]:
        split, record, stem = job
        with reserve_memory(record.size_wh):
            image = copy_image(record.image, directory / "images" / split, stem)
            labels.write_labels(image, record)
        return image.relative_to(directory).as_posix(), split, str(record.image)

    with (
        open_manifest(directory, ("image", "split", "source")) as write_row,
        map_in_threads(write_record, jobs, "Writing") as rows,
    ):
        for row in rows:
            write_row(row)


def write_layout(directory: Path, names: Sequence[str], splits: Collection[str], task: Task = DEFAULT_TASK) -> None:
    """Create each split's directories, and `data.yaml`. It has no `path`, so Ultralytics uses the YAML's directory."""
    for split in splits:
        for name in ("images", load_labels(task).DIRECTORY):
            (directory / name / split).mkdir(parents=True)
    paths = {"train": None, "val": None} | {split: f"images/{split}" for split in splits}  # Ultralytics needs both keys
    document = {FORMAT_KEY: FORMAT_VERSION, KIND_KEY: task.label_kind, **paths, "names": dict(enumerate(names))}
    _append_yaml(directory / "data.yaml", document)


def write_tiling(directory: Path, tiling: TilingMetadata) -> None:
    """Add the tiling metadata to the output in `directory`."""
    _append_yaml(_get_tiling_path(directory), {DATASET_KEY: tiling.to_dict()})


def read_tiling(source: Path) -> TilingMetadata | None:
    """Return the tiling metadata that `write_tiling` added to a directory or a dataset YAML, if any."""
    path = _get_tiling_path(source) if source.is_dir() else source
    return read_dataset_tiling(path) if path.is_file() and DATASET_KEY.encode() in path.read_bytes() else None


def open_manifest(directory: Path, header: Sequence[str]) -> AbstractContextManager[Callable[[Sequence[object]], None]]:
    """Open `manifest.csv` and yield the function that appends a row."""
    return open_csv(directory / "manifest.csv", header)


def _get_tiling_path(directory: Path) -> Path:
    return directory / ("data.yaml" if (directory / "data.yaml").is_file() else _TILING_FILE)


def _append_yaml(path: Path, document: Mapping[str, object]) -> None:
    with path.open("ab") as file:
        yaml.safe_dump(document, file, allow_unicode=True, sort_keys=False, encoding="utf-8")
