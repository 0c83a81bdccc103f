"""Synthetic aerial scenes: roads with cars, trucks and people, among fields, roofs and trees."""

from pathlib import Path

import cv2
import numpy as np

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.prepared import write_labels
from yolo_ext.data.writer import write_layout
from yolo_ext.io.images import write_image
from yolo_ext.io.output import stage_output

NAMES = ("car", "truck", "person")
_SIZES = ((15, 7), (28, 10), (6, 6))  # length and width of each class, in pixels
_ROAD = 44


def write_scenes(out: Path, counts: dict[str, int], size_wh: tuple[int, int] = (256, 256), seed: int = 0) -> Path:
    """Write a data set with `counts[split]` scenes in each split, all different. Returns its data.yaml."""
    rng = np.random.default_rng(seed)
    with stage_output(out) as directory:
        write_layout(directory, NAMES, counts)
        for split, count in counts.items():
            for i in range(count):
                image, boxes, classes = draw_scene(rng, size_wh)
                path = directory / "images" / split / f"synthetic_{i:04d}.jpg"
                write_image(path, image)
                write_labels(path, ImageAnnotations(path, size_wh, boxes, classes))
    return out / "data.yaml"


def draw_scene(rng: np.random.Generator, size_wh: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One scene: BGR pixels, xyxy boxes and their classes."""
    image = _ground(rng, size_wh)
    roads = [(axis, rng.uniform(0, side)) for axis, side in enumerate(size_wh) for _ in range(max(1, side // 200))]
    for axis, middle in roads:
        band = image.swapaxes(0, 1 - axis)[max(0, int(middle - _ROAD / 2)) : int(middle + _ROAD / 2)]
        band[:] = rng.integers(70, 100)
        band[len(band) // 2, np.arange(band.shape[1]) % 24 < 10] = 190

    boxes, classes = np.zeros((0, 4), np.float32), []
    for label in rng.choice(len(NAMES), max(4, size_wh[0] * size_wh[1] // 2200), p=(0.45, 0.2, 0.35)):
        axis, middle = roads[rng.integers(len(roads))]
        centre = rng.uniform(0, size_wh)
        if NAMES[label] != "person":
            centre[axis] = middle + rng.uniform(-0.35, 0.35) * _ROAD
        half = np.roll(_SIZES[label], 1 - axis) * rng.uniform(0.85, 1.25) / 2
        box = np.concatenate([centre - half, centre + half]).round()
        touches = ((boxes[:, :2] < box[2:] + 2) & (boxes[:, 2:] > box[:2] - 2)).all(1).any()
        if not touches and (box[:2] >= 0).all() and (box[2:] <= size_wh).all():
            left, top, right, bottom = box.astype(int)
            _paint(image[top:bottom, left:right].swapaxes(0, axis), NAMES[label], rng)
            boxes = np.vstack([boxes, box], dtype=np.float32)
            classes.append(label)
    noisy = cv2.GaussianBlur(image, (0, 0), 0.6) * rng.uniform(0.8, 1.15) + rng.normal(0, 4, image.shape)
    return noisy.clip(0, 255).astype(np.uint8), boxes, np.array(classes, np.int64)


def _ground(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    fields = rng.normal((80, 125, 105), 16, (size_wh[1] // 48 + 2, size_wh[0] // 48 + 2, 3))
    image = cv2.resize(fields.clip(0, 255).astype(np.uint8), size_wh, interpolation=cv2.INTER_CUBIC)
    for _ in range(size_wh[0] * size_wh[1] // 9000):
        corner = rng.integers(size_wh)
        cv2.rectangle(
            image, corner.tolist(), (corner + rng.integers(30, 60, 2)).tolist(), rng.uniform(90, 170, 3).tolist(), -1
        )
        cv2.circle(image, rng.integers(size_wh).tolist(), int(rng.integers(6, 14)), (40, 85, 45), -1)
    return image


def _paint(patch: np.ndarray, name: str, rng: np.random.Generator) -> None:
    """Draw an object that points along the patch's first axis."""
    length, width = patch.shape[:2]
    patch[:] = rng.permutation([rng.integers(190, 256), rng.integers(0, 256), rng.integers(0, 70)])
    if name == "car":
        patch[length // 4 : length // 4 + 2, 1:-1] = patch[-length // 4, 1:-1] = 25
    elif name == "truck":
        patch[length // 4 :] = rng.integers(200, 250)
    else:
        patch[length // 3 : -(length // 3), width // 3 : -(width // 3)] = 20
