import csv
import re
import shlex
import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
from data import samples
from data.samples import (
    OBJECTS,
    format_voc,
    load_dataset,
    make_image,
    read_splits,
    snapshot_files,
    write_file,
    write_voc_source,
)

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image


@pytest.fixture
def source(tmp_path):
    return write_voc_source(tmp_path / "in", [f"s{number // 2}_{number}" for number in range(20)])


def test_split_is_8_1_1_and_seeded(source, tmp_path):
    first, again, other = (read_splits(prepare(source, tmp_path / "out", seed=seed)) for seed in (0, 0, 1))
    assert Counter(first.values()) == {"train": 16, "val": 2, "test": 2}
    assert first == again != other


def test_a_moved_dataset_passes_upstream_checks_and_the_source_is_unchanged(source, tmp_path, capsys):
    from ultralytics.data import YOLODataset, utils

    before = snapshot_files(source)
    data = prepare(source, tmp_path / "my set; $x")
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command == ["yolo", "train", "model=ms-p2-yolov8s.yaml", f"data={data}"]
    assert read_image(data.parent / "contact-sheet.jpg").shape[1] == 1920
    upstream = utils.check_det_dataset(data.parent.rename(tmp_path / "moved") / "data.yaml")
    assert [len(item["cls"]) for item in YOLODataset(upstream["val"], data=upstream).labels] == [2, 2]
    assert snapshot_files(source) == before
    assert all(path.stat().st_nlink == 1 and not path.is_symlink() for path in (tmp_path / "moved").rglob("*.jpg"))
    prepare(source, tmp_path / "moved")  # Ultralytics' cache is no edit


def test_small_objects_get_tiles_recommended(tmp_path, capsys):
    write_file(tmp_path / "in" / "a.jpg", make_image(0, (1600, 1200)))
    write_file(tmp_path / "in" / "a.xml", format_voc([("bolt", (5, 5, 20, 20))], (1600, 1200)))
    prepare(tmp_path / "in", tmp_path / "out")
    assert capsys.readouterr().out.endswith(" tile=auto\n")


def test_backgrounds_are_counted_and_broken_images_named(source, tmp_path, capsys):
    (source / "s0_0.xml").unlink()
    write_file(source / "s0_1.xml", format_voc([]))
    write_file(source / "s1_2.jpg", (source / "s1_2.jpg").read_bytes()[:2000])
    write_file(source / "s1_3.jpg", b"")
    assert len(load_dataset(prepare(source, tmp_path / "out", ratios="1,0,0"))) == 18
    printed = capsys.readouterr().out
    assert "backgrounds 2 " in " ".join(printed.split())
    assert "s1_2.jpg: truncated" in printed and "s1_3.jpg: unreadable" in printed


def test_an_empty_voc_file_is_a_failed_export_and_not_a_background(source, tmp_path, capsys):
    write_file(source / "s0_0.xml", "\n")
    assert "s0_0" not in load_dataset(prepare(source, tmp_path / "out"))
    assert "s0_0.xml: the file is empty" in capsys.readouterr().out


def test_copies_stay_in_one_split_and_are_discarded_only_on_request(tmp_path, capsys):
    source = write_voc_source(tmp_path / "in", "abcdefghij")
    copies = {"k": make_image(), "l": cv2.flip(make_image(), 1), "m": cv2.flip(make_image(), 0) + 20}
    for stem, pixels in copies.items():
        write_file(source / f"{stem}.jpg", pixels)
    for seed in range(4):
        splits = read_splits(prepare(source, tmp_path / "out", ratios="1,1,1", seed=seed))
        assert len(splits) == 13 and len({splits[stem] for stem in "aklm"}) == 1
    assert "Duplicate images kept: 3" in capsys.readouterr().out
    assert sorted(load_dataset(prepare(source, tmp_path / "out", discard="duplicates"))) == list("abcdefghij")


def test_blur_and_exposure_are_reported_and_discarded_only_on_request(tmp_path, capsys):
    source = write_voc_source(tmp_path / "in", ["good", "sky", "soft", "dark", "white"])
    sky = np.broadcast_to(np.linspace(150, 210, 120, dtype=np.uint8)[:, None, None], (120, 160, 3)).copy()
    write_file(source / "sky.jpg", cv2.line(sky, (0, 10), (160, 90), (60, 60, 60)))
    write_file(source / "soft.jpg", cv2.GaussianBlur(make_image(7), (0, 0), 4))
    write_file(source / "dark.jpg", make_image(8) // 8)
    write_file(source / "white.jpg", cv2.convertScaleAbs(make_image(9), alpha=4))
    assert len(load_dataset(prepare(source, tmp_path / "out"))) == 5
    printed = capsys.readouterr().out
    assert all(text in printed for text in ["soft.jpg: sharpness", "dark.jpg: too dark", "white.jpg: too bright"])
    assert sorted(load_dataset(prepare(source, tmp_path / "out", discard="blurred,exposure"))) == ["good", "sky"]


def test_sequences_stay_in_one_split(source, tmp_path):
    splits = read_splits(prepare(source, tmp_path / "out", group=r"^s\d+", ratios="1,1,1"))
    assert len({(stem.split("_")[0], split) for stem, split in splits.items()}) == 10
    assert len(set(splits.values())) == 3


def test_directories_as_sequences(tmp_path):
    for number, flight in enumerate("xyz"):
        write_voc_source(tmp_path / "in" / flight, [f"{flight}{frame}" for frame in range(4)], first_seed=4 * number)
    splits = read_splits(prepare(tmp_path / "in", tmp_path / "out", group="folder"))
    assert len({(stem[0], split) for stem, split in splits.items()}) == len(set(splits.values())) == 3


@pytest.mark.parametrize("by", ["directories", "lists", "yaml", "coco"])
def test_a_predefined_split_is_kept_without_its_training_copy(tmp_path, capsys, by):
    source, expected = tmp_path / "in", {"a": "train", "b": "val", "c": "val", "d": "test", "e": "train"}
    for seed, (stem, split) in zip([0, 0, 1, 2, 3], expected.items(), strict=True):
        directory = {"directories": f"VisDrone2019-DET-{split}", "yaml": f"part{len(split)}"}.get(by, "JPEGImages")
        write_file(source / directory / f"{stem}.jpg", make_image(seed))
        if by != "coco":
            write_file(source / directory / f"{stem}.xml", format_voc())
    for split, stems in {"train": "ae", "val": "bc", "test": "d"}.items():
        if by == "lists":
            write_file(source / "ImageSets" / "Main" / f"{split}.txt", "\r\n".join(stems))
        elif by == "coco":
            write_file(source / f"instances_{split}2017.json", samples.make_coco([f"{stem}.jpg" for stem in stems]))
    if by == "yaml":
        write_file(
            source / "set.yaml", "path: /gone\ntrain: part5\nval: ../part3\ntest: [part4]\nnames: [cable, tower]"
        )
    del expected["a"]
    assert read_splits(prepare(source, tmp_path / "out")) == expected
    printed = capsys.readouterr().out
    assert re.search(r"Training images left out: 1\n.*a\.jpg: repeats or overlaps .*b\.jpg \(val\)", printed)
    assert "kept" not in printed.replace(str(tmp_path), "")
    with pytest.raises(InputError, match="resplit=True"):
        prepare(source, tmp_path / "out", ratios="8,1,1")
    splits = read_splits(prepare(source, tmp_path / "out", resplit=True))
    assert splits["a"] == splits["b"]


def test_a_source_with_one_split_stays_that_split(tmp_path, capsys):
    source = write_voc_source(tmp_path / "VisDrone2019-DET-val", "abc")
    assert set(read_splits(prepare(source, tmp_path / "out")).values()) == {"val"}
    assert "yolo val" in capsys.readouterr().out


def test_a_copy_of_a_published_image_joins_its_split(tmp_path):
    published, own = write_voc_source(tmp_path / "val", "a"), write_voc_source(tmp_path / "own", "bcde")
    assert read_splits(prepare([published, own], tmp_path / "out"))["b"] == "val"


def test_sources_join_by_class_name(tmp_path):
    samples.write_single_image_source(tmp_path / "one", "yolo")
    objects = [("bird", (1, 1, 9, 9)), ("Wire", OBJECTS[1][1]), ("TOWER", OBJECTS[0][1])]
    write_voc_source(tmp_path / "two", "a", objects, first_seed=1)
    data = prepare(f"{tmp_path / 'one'},{tmp_path / 'two'}", tmp_path / "out", "1,0", rename="wire:cable", drop="bird")
    assert read_dataset(data).names == ["cable", "tower"]
    assert {stem: record.classes.tolist() for stem, (_, record) in load_dataset(data).items()} == {
        "a": [0, 1],
        "a-2": [0, 1],
    }


def test_outputs_inside_the_source_are_not_read_back(source):
    prepare(source, source / "first")
    assert len(load_dataset(prepare(source, source / "first"))) == 20
    assert len(load_dataset(prepare(source, source / "second"))) == 20


def test_a_source_without_labels_is_refused(tmp_path):
    write_file(tmp_path / "in" / "a.jpg", make_image())
    write_file(tmp_path / "in" / "notes.txt", "flown on Monday")
    with pytest.raises(InputError, match=r"Looked for YOLO .*VOC .*COCO"):
        prepare(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ratios": "8"}, "such as 8,1,1"),
        ({"ratios": "8,-1,1"}, "such as 8,1,1"),
        ({"rename": "cable"}, "pairs of class names"),
        ({"drop": "cabel"}, "Did you mean 'cable'"),
        ({"drop": "cable,tower"}, "No labelled image is left"),
        ({"discard": "ugly"}, "duplicates, blurred, exposure"),
        ({"format": "xml"}, "voc"),
        ({"group": "("}, "regular expression"),
        ({"group": "frame"}, "matches no file name"),
        ({"group": "folder"}, "none can be held out"),
    ],
)
def test_invalid_arguments_are_refused(source, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        prepare(source, tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_a_class_that_cannot_be_held_out_is_named(source, tmp_path, capsys):
    write_file(source / "s0_0.xml", format_voc([("bird", (1, 1, 9, 9))]))
    assert read_splits(prepare(source, tmp_path / "out"))["s0_0"] == "train"
    assert "Classes missing from a split: 1\n  bird: in 1 of the images, none in val or test" in capsys.readouterr().out


@pytest.mark.parametrize("delimiter", ",;\t")
def test_the_manifest_has_no_formula_under_any_delimiter(tmp_path, delimiter):
    prepare(write_voc_source(tmp_path / "in", ["x;=2+2;", "y; @a", "z,-1"]), tmp_path / "out")
    lines = (tmp_path / "out" / "manifest.csv").read_text(encoding="utf-8-sig").splitlines()
    cells = [cell.strip() for row in csv.reader(lines, delimiter=delimiter) for cell in row]
    assert len(lines) == 4 and not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_real_cables_and_towers_are_held_out(real_data, tmp_path):
    records = load_dataset(prepare([real_data / "cplid", real_data / "ttpla"], tmp_path / "out"))
    assert len(records) == 218
    assert len({(split, class_id) for split, record in records.values() for class_id in record.classes}) == 3 * 4


def test_real_visdrone_oddities(real_data, tmp_path, capsys):
    shutil.copytree(real_data / "awkward" / "visdrone", tmp_path / "in" / "annotations", copy_function=shutil.copyfile)
    expected = {}
    for seed, labels in enumerate(sorted(tmp_path.rglob("*.txt"))):
        write_file(tmp_path / "in" / "images" / f"{labels.stem}.jpg", make_image(seed, (2000, 1500)))
        rows = {tuple(map(int, line.split(",")[:6])) for line in labels.read_text().split()}
        expected[labels.stem] = sum(1 <= row[5] <= 10 and row[3] > 0 for row in rows)
    found = load_dataset(prepare(tmp_path / "in", tmp_path / "out"))
    assert {stem: len(record.boxes) for stem, (_, record) in found.items()} == expected
    assert "Rows skipped: 2" in capsys.readouterr().out
