from collections import Counter
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from data.samples import make_image

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.checks.duplicates import compute_perceptual_hash, find_similar_pairs
from yolo_ext.data.splitting.assignment import assign_splits, parse_ratios
from yolo_ext.data.splitting.groups import find_connected_groups


def make_annotations(classes):
    return ImageAnnotations(Path("a.jpg"), (9, 9), np.ones((len(classes), 4), np.float32), np.array(classes, int))


@pytest.mark.parametrize("seed", range(5))
def test_every_class_is_split_in_proportion(seed):
    random = np.random.default_rng(seed)
    records = [make_annotations(np.flatnonzero(random.random(4) < [0.7, 0.3, 0.06, 0.04])) for _ in range(500)]
    result = assign_splits(records, [[row] for row in range(500)], parse_ratios("8,1,1"), seed)
    for members in [result, *([record for record in result if class_id in record.classes] for class_id in range(4))]:
        counts = Counter(record.split for record in members)
        for split in ("val", "test"):
            assert abs(counts[split] - len(members) / 10) <= max(1.5, len(members) / 100)


def test_random_groups_stay_in_one_split_and_no_split_is_empty():
    random = np.random.default_rng(0)
    for count in range(6, 60):
        links = random.integers(0, count, (count // 2, 2)).tolist()
        result = assign_splits(
            [make_annotations([0])] * count, find_connected_groups(count, links), parse_ratios("8:1:1"), 0
        )
        assert all(result[a].split == result[b].split for a, b in links)
        assert len({record.split for record in result}) == 3


def test_training_keeps_the_only_image_of_a_class():
    records = [make_annotations(classes) for classes in ([0], [1], [2], [2], [2])]
    for seed in range(5):
        result = assign_splits(records, [[row] for row in range(5)], parse_ratios("8,1,1"), seed)
        assert {record.classes[0] for record in result if record.split == "train"} == {0, 1, 2}


def test_no_other_assignment_holds_out_more_classes():
    random = np.random.default_rng(0)
    for seed in range(150):
        class_sets = [set(np.flatnonzero(random.random(3) < 0.4).tolist()) or {0} for _ in range(random.integers(3, 7))]

        def count_classes(splits, class_sets=class_sets):
            pairs = list(zip(splits, class_sets, strict=True))
            return [len({k for own, found in pairs if own == split for k in found}) for split in ("train", "val")]

        records, groups = (
            [make_annotations(sorted(found)) for found in class_sets],
            [[i] for i in range(len(class_sets))],
        )
        splits = [record.split for record in assign_splits(records, groups, parse_ratios("8,1,1"), seed)]
        assignments = (other for other in product(("train", "val"), repeat=len(records)) if "val" in other)
        assert count_classes(splits) == max(map(count_classes, assignments)), class_sets


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_are_held_out_and_the_ratios_hold(seed):
    records = [make_annotations(classes) for classes in [[0]] * 94 + [[1], [1, 2], [1, 2], [1, 2], [3], [3]]]
    result = assign_splits(records, [[index] for index in range(100)], parse_ratios("8,1,1"), seed)
    splits = [Counter(record.split for record in result if class_id in record.classes) for class_id in range(4)]
    assert splits[1] == {"train": 2, "val": 1, "test": 1} and splits[3] == {"train": 1, "val": 1}
    assert len(splits[2]) == 3
    assert Counter(record.split for record in result) == {"train": 80, "val": 10, "test": 10}


def test_search_finds_planted_copies_among_many():
    random = np.random.default_rng(0)
    hashes = random.standard_normal((3000, 256)).astype(np.float32)
    hashes[-100:] = hashes[:100] + 0.35 * hashes[-100:]
    hashes /= np.linalg.norm(hashes, axis=1, keepdims=True)
    assert find_similar_pairs(hashes).tolist() == [[row, 2900 + row] for row in range(100)]


def test_many_near_duplicates_are_linked_without_listing_every_pair():
    hashes = compute_perceptual_hash(make_image()[..., 0]) + np.random.default_rng(0).normal(
        0, 0.002, (2000, 256)
    ).astype("f4")
    pairs = find_similar_pairs(hashes)
    assert len(find_connected_groups(2000, pairs.tolist())) == 1
    assert len(pairs) < 2.5 * len(find_similar_pairs(hashes[:1000]))  # all pairs would be four times as many


def test_different_cables_on_one_sky_are_not_copies():
    sky = np.tile(np.linspace(90, 230, 480).astype(np.uint8)[:, None], 640)
    scenes = [cv2.line(sky.copy(), (0, 40 * row), (640, 480 - 37 * row), 40, 3) for row in range(8)]
    assert len(find_similar_pairs(np.stack([compute_perceptual_hash(scene) for scene in scenes]))) == 0


def test_connected_groups_are_sorted_and_include_single_indices():
    assert find_connected_groups(7, [(6, 1), (4, 0), (3, 6), (5, 5)]) == [[0, 4], [1, 3, 6], [2], [5]]
    assert find_connected_groups(2, []) == [[0], [1]]
