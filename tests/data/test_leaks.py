"""No held-out image repeats or overlaps a training image. Synthetic frames are crops at known positions."""

from collections import Counter
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import shapely
from data.samples import load_dataset, make_image, read_splits, write_file, write_voc_source
from PIL import Image

from yolo_ext.data.checks import overlap
from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare

WIDTH, HEIGHT = 240, 160


def write_frames(root, positions, seed=0, caption=False):
    """Write a labelled crop of one synthetic scene for each `name: (left, top)`."""
    columns, rows = (np.max(list(positions.values()), axis=0) + np.array([WIDTH, HEIGHT])) // 10 + 1
    blocks = np.random.default_rng(seed).integers(30, 226, (rows, columns, 3), np.uint8)
    scene = cv2.resize(blocks, None, fx=10, fy=10, interpolation=cv2.INTER_NEAREST)
    for name, (left, top) in positions.items():
        frame = scene[top : top + HEIGHT, left : left + WIDTH].copy()
        if caption:
            frame[14:38, 16:150] = 255
            cv2.putText(frame, "CAM 07 2024-58", (18, 32), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0))
        write_file(root / f"{name}.jpg", frame)
        write_file(root / f"{name}.txt", "0 0.5 0.5 0.2 0.2")
    return {name.split("/")[-1]: position for name, position in positions.items()}


def find_leaks(positions, splits, min_overlap):
    """Return the frames outside val and test, written or not, that share `min_overlap` with a held-out frame."""
    held_out = {stem for stem in positions if splits.get(stem) in ("val", "test")}
    return {
        stem
        for stem in positions.keys() - held_out
        for other in held_out
        if (1 - np.abs(np.subtract(positions[stem], positions[other])) / (WIDTH, HEIGHT)).clip(0).prod() > min_overlap
    }


def assert_only_leaks_are_left_out(positions, splits):
    assert find_leaks(positions, splits, 0.02) <= positions.keys() - splits.keys() <= find_leaks(positions, splits, 0)


@pytest.mark.parametrize("seed", range(2))
def test_short_sequences_stay_in_one_split(tmp_path, seed):
    for index, name in enumerate("abcde"):
        write_frames(tmp_path / "in", {f"{name}{i}": (50 * i, 0) for i in range(8)}, 5 * seed + index)
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out", seed=seed))
    assert len(splits) == 40 and len({(stem[0], split) for stem, split in splits.items()}) == 5
    assert len(set(splits.values())) == 3


@pytest.mark.parametrize(("step", "shuffled"), [(50, False), (50, True), (13, False)])
def test_one_sequence_is_divided_with_a_gap(tmp_path, capsys, step, shuffled):
    names = np.random.default_rng(0).permutation(60) if shuffled else range(60)
    positions = write_frames(tmp_path / "in", {str(name): (step * i, 0) for i, name in enumerate(names)})
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    counts = Counter(splits.values())
    assert (counts["val"], counts["test"]) == (6, 6) and counts["train"] >= 24
    assert_only_leaks_are_left_out(positions, splits)
    assert f"Training images left out: {60 - len(splits)}" in capsys.readouterr().out


def test_neighbouring_strips_of_a_flight_do_not_leak(tmp_path):
    positions = {f"{8 * x + y}": (130 * x, 70 * (7 - y if x % 2 else y)) for x in range(3) for y in range(8)}
    write_frames(tmp_path / "in", positions)
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert Counter(splits.values())["train"] >= 10 and len(set(splits.values())) == 3
    assert_only_leaks_are_left_out(positions, splits)


def test_a_class_in_the_middle_of_a_sequence_is_held_out(tmp_path):
    positions = write_frames(tmp_path / "in", {str(i): (90 * i, 0) for i in range(30)})
    for index in range(10, 20):
        write_file(tmp_path / "in" / f"{index}.txt", "0 0.5 0.5 0.2 0.2\n1 0.2 0.2 0.1 0.1")
    records = load_dataset(prepare(tmp_path / "in", tmp_path / "out"))
    assert {split for split, record in records.values() if 1 in record.classes} >= {"train", "val"}
    assert_only_leaks_are_left_out(positions, read_splits(tmp_path / "out"))


def test_a_class_in_one_short_sequence_is_held_out(tmp_path):
    for seed in range(40):
        write_frames(tmp_path / "in", {f"single{seed}": (0, 0)}, seed + 1)
    positions = write_frames(tmp_path / "in", {str(i): (90 * i, 0) for i in range(10)})
    for name in positions:
        write_file(tmp_path / "in" / f"{name}.txt", "1 0.2 0.2 0.1 0.1")
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert {splits.get(name) for name in positions} >= {"train", "val"}
    assert_only_leaks_are_left_out(positions, splits)


def test_a_static_camera_warns_alone_and_stays_in_train_among_other_scenes(tmp_path, capsys):
    positions = write_frames(tmp_path / "in", {str(i): (i, 0) for i in range(10)})
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert Counter(splits.values()) == {"train": 8, "val": 1, "test": 1}
    assert "the scores will be too high" in capsys.readouterr().out
    for seed in range(1, 5):
        write_frames(tmp_path / "in", {f"single{seed}": (0, 0)}, seed)
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert len(splits) == 14 and {splits[name] for name in positions} == {"train"}
    assert "too high" not in capsys.readouterr().out


@pytest.mark.parametrize("caption", [False, True])
def test_frames_that_overlap_across_a_published_split_are_left_out(tmp_path, caption):
    names = [f"{'val' if i in (8, 9) else 'train'}/frame{i}" for i in range(20)]
    positions = write_frames(tmp_path / "in", {name: (50 * i, 0) for i, name in enumerate(names)}, caption=caption)
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert splits == {f"frame{i}": "train" for i in [*range(4), *range(14, 20)]} | {"frame8": "val", "frame9": "val"}
    assert_only_leaks_are_left_out(positions, splits)
    assert len(load_dataset(prepare(tmp_path / "in", tmp_path / "out", group=".+"))) == 20


def test_a_caption_on_unrelated_scenes_is_no_overlap(tmp_path):
    for seed in range(8):
        write_frames(tmp_path / "in", {f"{'val' if seed % 2 else 'train'}/{seed}": (0, 0)}, seed, caption=True)
    assert len(load_dataset(prepare(tmp_path / "in", tmp_path / "out"))) == 8


def test_training_copies_are_left_out_and_held_out_copies_stay(tmp_path, capsys):
    for split, stems, first_seed in [("train", "abcdef", 0), ("val", "g", 0), ("test", "h", 0)]:
        write_voc_source(tmp_path / "in" / split, stems, first_seed=first_seed)
    write_file(tmp_path / "in" / "train" / "b.jpg", cv2.flip(make_image(), 1))
    write_file(tmp_path / "in" / "train" / "c.jpg", make_image())
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    assert splits == dict.fromkeys("def", "train") | {"g": "val", "h": "test"}
    assert "Leaks in the published split: 1" in capsys.readouterr().out


def test_a_named_group_across_a_published_split_is_left_out_of_train(tmp_path):
    write_voc_source(tmp_path / "in" / "train", ["p1_a", "p2_a", "p3__x0_y0"])
    write_voc_source(tmp_path / "in" / "val", ["p1_b", "p3__x9_y0"], first_seed=3)
    assert len(load_dataset(prepare(tmp_path / "in", tmp_path / "out"))) == 5  # equal names alone prove nothing
    assert sorted(load_dataset(prepare(tmp_path / "in", tmp_path / "out", group="^p[12]"))) == [
        "p1_b",
        "p2_a",
        "p3__x0_y0",
        "p3__x9_y0",
    ]


def test_registration_compares_a_constant_number_of_pairs_per_image(tmp_path, monkeypatch):
    write_frames(tmp_path / "in", {str(i): (i, 0) for i in range(60)})
    monkeypatch.setattr(overlap, "estimate_transform", registration := Mock(return_value=np.eye(3)))
    prepare(tmp_path / "in", tmp_path / "out")
    assert 59 <= registration.call_count <= 6 * 60


def test_the_search_of_a_static_video_is_linear(monkeypatch):
    graph = overlap.OverlapGraph(1000, {(index, index + 1): np.eye(3) for index in range(999)}, [])
    monkeypatch.setattr(overlap, "_measure_overlap", measurement := Mock(wraps=overlap._measure_overlap))
    assert len(graph.find_overlapping(range(0, 1000, 5))) == 800
    assert measurement.call_count < 10 * 1000


def test_real_flight_has_no_overlap_by_its_gps_positions(real_data, tmp_path):
    footprints = {}
    for image in (real_data / "flight").glob("*.JPG"):
        write_file(tmp_path / "in" / image.name, image.read_bytes())
        write_file(tmp_path / "in" / f"{image.stem}.txt", "0 0.5 0.5 0.1 0.1")
        with Image.open(image) as opened:
            gps = opened.getexif().get_ifd(0x8825)
        latitude, longitude = (np.dot(np.array(gps[tag], float), [1, 1 / 60, 1 / 3600]) for tag in (2, 4))
        north, east = 111_200 * latitude, -111_200 * np.cos(np.radians(46.84)) * longitude
        along, across = (north + east) / 2**0.5, (north - east) / 2**0.5  # the strips run north-east
        footprints[image.stem] = shapely.box(along, across, along + 39, across + 69)  # metres, from a height of 40
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out"))
    training = shapely.union_all([footprints[stem] for stem, split in splits.items() if split == "train"])
    held_out = shapely.union_all([footprints[stem] for stem, split in splits.items() if split != "train"])
    assert training.area > 0 and held_out.area > 0 and training.intersection(held_out).area == 0


@pytest.mark.parametrize(("name", "train_count", "val_count"), [("visdrone-mini", 494, 106), ("kvasir-mini", 398, 100)])
def test_real_published_splits_lose_only_their_leaks(real_data, tmp_path, name, train_count, val_count):
    """Two polyps of the Kvasir subset are in both its splits."""
    splits = read_dataset(prepare(real_data / name, tmp_path / "out")).splits
    assert (len(splits["train"]), len(splits["val"])) == (train_count, val_count)
