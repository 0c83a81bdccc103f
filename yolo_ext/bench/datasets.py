"""The images that a benchmark runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from yolo_ext import packaged
from yolo_ext.data.synthetic import write_scenes
from yolo_ext.io.directories import find_images
from yolo_ext.metrics.reference import EvaluationDataset


def locate_data(data: str | Path) -> Path:
    """Return the YAML of a dataset's directory, or of a packaged dataset, which is downloaded if it is missing."""
    if not packaged.find(data):
        return Path(data) / "data.yaml" if (Path(data) / "data.yaml").is_file() else Path(data)
    from ultralytics.data.utils import check_det_dataset

    return Path(check_det_dataset(str(data))["yaml_file"])


@contextmanager
def open_dataset(data: Path | None, split: str, synthetic_count: int, side: int) -> Iterator[EvaluationDataset]:
    """Yield a split of a YAML, the unlabelled images of a directory or, without `data`, synthetic square images."""
    if data is None:
        with TemporaryDirectory() as directory:
            write_scenes(Path(directory), {"val": synthetic_count}, (side, side))
            yield EvaluationDataset(find_images(Path(directory)), [], f"synthetic scenes of {side}x{side}")
    elif data.is_dir():
        yield EvaluationDataset(find_images(data), [], str(data))
    else:
        yield EvaluationDataset.read(data, split)
