"""Every task of the registry implements `TaskLabels`."""

import typing
from dataclasses import replace

import numpy as np
import pytest
from data.samples import SIZE, make_image, write_file

from yolo_ext.data.annotations import UNKNOWN, ImageAnnotations
from yolo_ext.data.dataset import read_label_kind
from yolo_ext.data.labels import TaskLabels, load_labels
from yolo_ext.data.writer import write_dataset
from yolo_ext.io.images import read_image
from yolo_ext.registry import TASKS

NAMES = ["cable", "tower", "bird"]
MASK = np.pad(np.ones((40, 60), np.uint8), ((20, 60), (40, 60)))
FIELDS = {
    "detect": {"boxes": np.float32([[40, 20, 100, 60]]), "classes": np.array([1])},
    "semantic": {"classes": np.array([0])},
    "multilabel": {"attributes": np.array([1, UNKNOWN, 0]), "classes": np.array([1, 4])},
}
pytestmark = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


@pytest.fixture
def annotations(task, tmp_path):
    masks = (write_file(tmp_path / "mask.png", MASK * 255),) * (task.name == "semantic")
    return ImageAnnotations(write_file(tmp_path / "a.png", make_image()), SIZE, masks=masks, **FIELDS[task.name])


def test_written_labels_are_read_back(task, annotations, tmp_path):
    labels, out = load_labels(task), tmp_path / "out"
    assert typing.get_protocol_members(TaskLabels) <= set(dir(labels))
    write_dataset({"val": [annotations]}, NAMES, task, out)
    assert read_label_kind(out) == task.label_kind
    assert {path.parent for path in out.glob("*/val/a.*")} == {out / "images/val", out / labels.DIRECTORY / "val"}
    result = labels.read_labels(out / "images/val/a.png", SIZE, NAMES)
    np.testing.assert_allclose(result.boxes, annotations.boxes, atol=1e-3)
    assert np.array_equal(result.attributes, annotations.attributes)
    assert [read_image(path)[..., 0].tolist() for path in result.masks] == [MASK.tolist()] * len(annotations.masks)


def test_the_summary_counts_each_split(task, annotations):
    unlabelled = replace(annotations, boxes=np.zeros((0, 4)), classes=np.zeros(0, int), attributes=np.full(3, UNKNOWN))
    splits = {"train": [annotations, annotations, unlabelled], "val": [annotations]}
    rows = load_labels(task).summarize_labels(splits, NAMES).rows
    expected = {
        "detect": {"backgrounds": [1, 0], "tower": [2, 1]},
        "semantic": {"empty masks": [1, 0], "cable": [2, 1]},
        "multilabel": {"cable: 1": [2, 1], "tower: unknown": [3, 1], "bird: 0": [2, 1]}
        | {"cable: unknown": [1, 0], "bird: unknown": [1, 0]},
    }
    assert {row.title: row.counts for row in rows if any(row.counts)} == expected[task.name]


def test_each_class_id_has_a_name(task, annotations):
    class_names = load_labels(task).list_class_names(NAMES)
    expected = {"detect": ["tower"], "semantic": ["cable"], "multilabel": ["cable=1", "bird=0"]}
    assert [class_names[class_id] for class_id in annotations.classes] == expected[task.name]


def test_labels_are_drawn_at_the_scale_of_the_thumbnail(task, annotations):
    thumbnail = np.zeros((60, 80, 3), np.uint8)
    legend_ids = load_labels(task).draw_labels(thumbnail, 0.5, annotations, NAMES)
    rows, columns = np.nonzero(thumbnail.any(axis=2))
    if task.name == "multilabel":
        assert legend_ids == [] and set(rows // 22) == {0, 1, 2}  # a line of text for each attribute
    else:
        assert legend_ids == annotations.classes.tolist()
        np.testing.assert_allclose([columns.min(), rows.min(), columns.max(), rows.max()], [20, 10, 50, 30], atol=1)
