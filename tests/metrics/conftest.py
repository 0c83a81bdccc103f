"""Random labels and detections, crowded and on a coarse grid, so that ties and exact thresholds are common."""

import numpy as np
import pytest

from yolo_ext.data.prepare import prepare
from yolo_ext.io.images import write_image

SIZE_WH = (200, 150)


def _boxes(rng, count, largest):
    return np.column_stack([rng.integers(0, 24, (count, 2)) * 8, rng.choice(largest, (count, 2))]).astype(float)


def _scene(rng, classes, most=25, copies=3):
    """(m, 4) xywh truths, their classes, and (n, 6) detections near them, in no order."""
    count = rng.integers(0, most)
    boxes, labels = _boxes(rng, count, [8, 12, 16, 32, 32, 40, 96, 100]), rng.integers(classes, size=count)
    source = rng.integers(count, size=rng.integers(0, copies * count)) if count else np.zeros(0, int)
    near = boxes[source] + rng.choice([0, 0, 0, 0, 2, -2, 4, 0.5], (len(source), 4))
    found = np.concatenate([near, _boxes(rng, 3, [0, 8, 32, 120])])
    guesses = np.where(rng.random(len(found)) < 0.8, np.append(labels[source], [0] * 3), rng.integers(classes))
    return (
        boxes,
        labels,
        np.column_stack([found, rng.integers(1, 30, len(found)) / 30, guesses])[: len(found) * (count != 1)],
    )


@pytest.fixture(scope="session")
def random_scene():
    return _scene


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """The data.yaml of three images prepared from VisDrone's layout. Image `a` has an ignored region."""
    root = tmp_path_factory.mktemp("street") / "VisDrone2019-DET-val"
    rows = {
        "a": ["10,10,40,20,1,4,0,0", "60,10,10,30,1,1,0,0", "100,80,90,60,0,0,0,0"],
        "b": ["20,30,40,20,1,4,0,0", "100,30,20,20,0,11,0,0"],
        "街 7.v2": ["30,50,50,30,1,9,0,0"],
    }
    for folder in ("images", "annotations"):
        (root / folder).mkdir(parents=True)
    for seed, (stem, lines) in enumerate(rows.items()):
        pixels = np.random.default_rng(seed).integers(0, 255, (*SIZE_WH[::-1], 3), np.uint8)
        write_image(root / "images" / f"{stem}.jpg", pixels)
        (root / "annotations" / f"{stem}.txt").write_text("\n".join(lines))
    return prepare(root, root.with_name("set"))
