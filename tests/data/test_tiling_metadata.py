"""The output of `tile` records its tile size and scale, and a model trained on it inherits them."""

import shlex

import pytest
from data.samples import OBJECTS, format_voc, format_yolo, make_image, write_file, write_voc_source

from yolo_ext.data.dataset import read_dataset_tiling
from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.io.images import read_image_size
from yolo_ext.tiling.metadata import MODEL_KEY, TilingMetadata


def write_source(directory, train_wh=(400, 300), val_wh=(400, 300)):
    for seed, (split, size_wh) in enumerate({"train": train_wh, "val": val_wh}.items()):
        write_file(directory / "images" / split / f"{split}.png", make_image(seed, size_wh))
        write_file(directory / "labels" / split / f"{split}.txt", format_yolo(OBJECTS, size_wh))
    return write_file(directory / "data.yaml", "train: images/train\nval: images/val\nnames: [cable, tower]")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"tile": 128}, (128, 1.0)),
        ({"tile": "64x100", "scale": 0.37}, (100, 0.37)),
        ({"tile": 64, "scale": 0.5, "whole": True}, (64, 0.5)),  # the full images are at scale 0.16
        ({"tile": 640, "scale": 0.5}, (200, 0.5)),  # the training image is smaller than a tile
    ],
)
def test_the_metadata_describes_the_training_tiles(tmp_path, arguments, expected):
    data = tile(write_source(tmp_path / "in", val_wh=(600, 300)), out=tmp_path / "out", **arguments)
    assert read_dataset_tiling(data) == TilingMetadata(*expected)
    assert max(max(read_image_size(path)) for path in data.parent.glob("images/train/*")) == expected[0]


def test_tiling_again_multiplies_the_scales(tmp_path):
    data = tile(write_source(tmp_path / "in"), out=tmp_path / "first", tile=128, scale=0.5)
    assert read_dataset_tiling(tile(data, out=tmp_path / "second", tile=32, scale=0.8)) == TilingMetadata(32, 0.4)


def test_tiles_that_are_labelled_afterwards_keep_the_metadata(tmp_path):
    write_source(tmp_path / "in")
    out = tile(source=tmp_path / "in", out=tmp_path / "tiles", tile=128, scale=0.5)
    for image in list(out.glob("images/*")):
        write_file(image.with_suffix(".xml"), format_voc(OBJECTS[:1], read_image_size(image)))
    assert read_dataset_tiling(prepare(out, tmp_path / "out")) == TilingMetadata(128, 0.5)


def test_prepare_keeps_the_metadata_only_if_all_sources_have_one_scale(tmp_path, capsys):
    data = write_source(tmp_path / "in")
    small, large, unscaled = (
        tile(data, out=tmp_path / f"{size}-{scale}", tile=size, scale=scale)
        for size, scale in [(64, 0.5), (96, 0.5), (96, 1)]
    )
    assert read_dataset_tiling(prepare([small, large.parent], tmp_path / "out")) == TilingMetadata(96, 0.5)
    assert "not recorded" not in capsys.readouterr().out
    for other in (unscaled, write_voc_source(tmp_path / "untiled", "ab", first_seed=2)):
        assert read_dataset_tiling(prepare([small, other], tmp_path / "out")) is None
        assert "another source is not tiled at scale 0.5" in capsys.readouterr().out


def test_a_checkpoint_trained_by_the_printed_command_holds_the_metadata(tmp_path, capsys):
    from support import QUICK
    from ultralytics import YOLO

    data = tile(write_source(tmp_path / "in"), out=tmp_path / "out", tile=80, scale=0.5, empty=0)
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command == ["yolo", "train", "model=ms-p2-yolov8s.yaml", f"data={data}"]
    model = YOLO("yolov8n.yaml")
    model.train(data=str(data), **QUICK)
    stored = YOLO(model.trainer.last).model.yaml[MODEL_KEY]
    assert TilingMetadata.from_dict(stored) == pytest.approx((96, 0.6, False))  # imgsz is rounded up to the stride
