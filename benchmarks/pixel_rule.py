"""A detector's AP50 on VisDrone frames that are converted to other kinds of pixel and saved as TIFFs.

python benchmarks/pixel_rule.py model.pt VisDrone2019-DET-val [frame_stride]
"""

import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from harness import print_table

from yolo_ext.io.images import read_image
from yolo_ext.metrics.boxes import by_falling_score, from_xyxy
from yolo_ext.metrics.visdrone import score_visdrone

BORDER = 100  # pixels of no-data below the frame, which are cropped off before inference


def convert_frame(rgb: np.ndarray) -> Iterator[tuple[str, np.ndarray, float | None]]:
    """Yield a name, the converted pixels and the declared no-data value."""
    values = rgb.astype(np.float32)
    hot = values.astype(np.uint16)
    hot[0, 0] = 60_000
    padding = ((0, BORDER), (0, 0), (0, 0))
    yield "8 bits", rgb, None
    yield "8 bits, border of nodata=255", np.pad(rgb, padding, constant_values=255), 255
    yield "uint16, border of nodata=65535", np.pad(values.astype(np.uint16), padding, constant_values=65535), 65535
    yield "float32, border of nodata=3.4e38", np.pad(values, padding, constant_values=3.4e38), 3.4e38
    yield "uint16, one hot pixel", hot, None
    yield "12 bits", np.rint(values * (4095 / 255)).astype(np.uint16), None
    yield "11 bits", np.rint(values * (2047 / 255)).astype(np.uint16), None
    yield "counts from 51,200 to 52,220", (51_200 + 4 * values).astype(np.uint16), None
    yield "degrees from -30 to -5", values * (25 / 255) - 30, None
    yield "degrees from 15 to 35", values * (20 / 255) + 15, None


def decode_variants(frame: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "frame.tif")
        for name, pixels, nodata in convert_frame(frame[..., ::-1]):
            tags = [] if nodata is None else [("GDAL_NODATA", "s", 0, str(nodata))]
            tifffile.imwrite(path, pixels, photometric="rgb", extratags=tags)
            yield name, read_image(path)[: len(frame)]


def score_variants(weights: str, image_paths: list[Path]) -> list[tuple[Any, ...]]:
    from ultralytics import YOLO

    model, annotations, sizes_wh = YOLO(weights), [], []
    detections: dict[str, list[np.ndarray]] = defaultdict(list)
    identical_counts: dict[str, int] = defaultdict(int)
    for path in image_paths:
        frame, by_checksum = read_image(path), {}
        label_path = path.parent.with_name("annotations") / f"{path.stem}.txt"
        annotations.append(np.loadtxt(label_path, delimiter=",", usecols=range(6), ndmin=2))
        sizes_wh.append(frame.shape[1::-1])
        for name, image in decode_variants(frame):
            if (checksum := zlib.crc32(image)) not in by_checksum:
                (result,) = model.predict(image, tile="auto", conf=0.01, device="cpu", verbose=False)
                by_checksum[checksum] = by_falling_score(from_xyxy(result.boxes.data.numpy()))
            detections[name].append(by_checksum[checksum])
            identical_counts[name] += np.array_equal(image, frame)
    return [
        (
            name,
            score_visdrone(annotations, boxes, sizes_wh).overall["AP50"],
            int((np.concatenate(boxes)[:, 4] >= 0.25).sum()),
            identical_counts[name],
        )
        for name, boxes in detections.items()
    ]


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[2], "images").glob("*.jpg"))[:: int(sys.argv[3]) if len(sys.argv) > 3 else 1]
    header = ("pixels", "AP50", "boxes from 0.25", "frames equal to the original")
    print_table(f"{len(paths)} frames, VisDrone's protocol", header, score_variants(sys.argv[1], paths))
