"""How much of what `predict tile=auto` finds is followed by `track tile=auto`, for each tracker.

python benchmarks/tracking.py model.pt IMAGE... [--tile-scale 0.6]

Each image becomes a synthetic video: a camera pans over it, with sensor noise. Every object therefore has one true
identity, and an identity beyond the number of objects is a switch or a false track.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import print_table

FRAME_WH, FRAME_COUNT, STEP = (896, 512), 20, 3
WARMUP = 5  # frames that are not counted, since a tracker confirms an object before it reports it
TRACKERS = {"default": {}, **{name: {"tracker": f"{name}.yaml"} for name in ("ultralytics-tracker", "bytetrack")}}


def write_video(image_path: Path, video_path: Path) -> None:
    image, rng = cv2.imread(str(image_path)), np.random.default_rng(0)
    left, top = (np.array(image.shape[1::-1]) - FRAME_WH - (FRAME_COUNT * STEP, 0)) // 2
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), 25, FRAME_WH)
    for index in range(FRAME_COUNT):
        frame = image[top : top + FRAME_WH[1], left + index * STEP :][:, : FRAME_WH[0]]
        writer.write((frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8))
    writer.release()


def main(weights: str, images: list[Path], tile_scale: float | None) -> None:
    from ultralytics import YOLO

    model, arguments = YOLO(weights), {"tile": "auto", "tile_scale": tile_scale, "verbose": False}
    counts = {name: np.zeros(2) for name in ("predict", *TRACKERS)}
    with tempfile.TemporaryDirectory() as directory:
        for image in images:
            write_video(image, video := Path(directory, "pan.avi"))
            counts["predict"][0] += sum(map(len, model.predict(video, **arguments)[WARMUP:]))
            for name, tracker in TRACKERS.items():
                results = model.track(video, **arguments, **tracker)[WARMUP:]
                ids = [each for result in results if result.boxes.is_track for each in result.boxes.id.tolist()]
                counts[name] += len(ids), len(set(ids))
    rows = [(name, boxes / (FRAME_COUNT - WARMUP), int(ids) or "") for name, (boxes, ids) in counts.items()]
    print_table(f"The sum over {len(images)} videos", ("", "boxes in a frame", "identities"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--tile-scale", type=float)
    main(**vars(parser.parse_args()))
