import json
import math

import numpy as np
import pytest

from yolo_ext.data.prepare import prepare
from yolo_ext.metrics.score import score
from yolo_ext.metrics.visdrone import CAPS, KEYS, THRESHOLDS, score_visdrone

SIZE = (200, 150)


def slow_drop(rows, regions):
    mask = np.zeros(SIZE[::-1], int)
    for x, y, w, h in np.maximum(regions, 1).astype(int):
        mask[y - 1 : y + h, x - 1 : x + w] = 1
    kept = []
    for row in rows:
        x, y, w, h = (max(1, int(math.copysign(math.floor(abs(value) + 0.5), value))) for value in row[:4])
        x, y = min(x, SIZE[0]), min(y, SIZE[1])
        if mask[y : y + h, x : x + w].sum() < w * h / 2:
            kept.append(row)
    return kept


def slow_overlap(box, truth):
    across = min(box[0] + box[2], truth[0] + truth[2]) - max(box[0], truth[0])
    down = min(box[1] + box[3], truth[1] + truth[3]) - max(box[1], truth[1])
    if across <= 0 or down <= 0:
        return 0
    area = box[2] * box[3]
    return across * down / (area if truth[4] == 0 else area + truth[2] * truth[3] - across * down)


def slow_outcomes(found, truths, threshold):
    """(score, 1 for a hit, 0 for a false alarm or None when absorbed)."""
    free = [True] * len(truths)
    for box in sorted(found, key=lambda row: -row[4]):
        reach = [(truth[4] != 0, slow_overlap(box, truth), i) for i, truth in enumerate(truths) if free[i]]
        best = max((option for option in reach if option[1] >= threshold), default=None)
        if best and best[0]:
            free[best[2]] = False
        yield box[4], 0 if best is None else 1 if best[0] else None


def slow_score(annotations, detections):
    images = [
        (slow_drop(rows[rows[:, 5] != 0].tolist(), regions), slow_drop(found.tolist(), regions))
        for rows, found in zip(annotations, detections, strict=True)
        for regions in [rows[rows[:, 5] == 0, :4]]
    ]
    table = []
    for label in range(10):
        truths = [[row for row in rows if row[5] == label + 1] for rows, _ in images]
        count, figures = sum(map(len, truths)), {}
        for cap in CAPS if count else ():
            areas, recalls = [], []
            for threshold in THRESHOLDS:
                mine = [[row for row in found[:cap] if row[5] == label] for _, found in images]
                outcomes = [one for pair in zip(mine, truths, strict=True) for one in slow_outcomes(*pair, threshold)]
                hits = [hit for _, hit in sorted(outcomes, key=lambda one: -one[0]) if hit is not None]
                precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
                areas.append(sum(precision[i:].max() for i, hit in enumerate(hits) if hit) / count)
                recalls.append(sum(hits) / count)
            figures |= {"AP": np.mean(areas), "AP50": areas[0], "AP75": areas[5], f"AR{cap}": np.mean(recalls)}
        table += [figures] * sum(map(bool, truths))
    return {key: 100 * np.mean([figures[key] for figures in table]) for key in KEYS}


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_the_rules_written_out(seed, random_scene):
    rng, annotations, detections = np.random.default_rng(seed), [], []
    for _ in range(5):
        boxes, labels, found = random_scene(rng, 3, copies=3 if seed else 60)  # seed 0 passes the cap of 500
        categories = np.where(rng.random(len(boxes)) < 0.2, rng.choice([0, 0, 11], len(boxes)), labels + 1)
        annotations.append(np.column_stack([boxes, rng.random(len(boxes)) > 0.1, categories]))
        found[rng.random(len(found)) < 0.05, 5] = -1
        detections.append(found)
    assert seed or max(map(len, detections)) > 600
    fast, slow = score_visdrone(annotations, detections, [SIZE] * 5), slow_score(annotations, detections)
    assert {key: fast.overall[key] for key in KEYS} == pytest.approx(slow, abs=1e-9)
    assert 0 < slow["AP"] < 100


def test_classes_weigh_by_the_images_that_hold_them():
    car, bus = [10, 10, 20, 20, 1, 4], [50, 50, 20, 20, 1, 9]
    annotations = [np.array(rows, float) for rows in ([car, bus], [car], [car])]
    result = score_visdrone(annotations, [np.array([[10, 10, 20, 20, 0.9, 3]])] * 3, [SIZE] * 3)
    assert result.overall["AP"] == pytest.approx(75)
    assert [result.classes[name]["AP"] for name in ("car", "bus", "van")] == [pytest.approx(100), 0, None]


def test_caps_take_the_first_rows_of_the_file_and_not_the_best():
    found = np.array([[90, 90, 9, 9, 0.1, 0], [10, 10, 20, 20, 0.9, 3]])
    result = score_visdrone([np.array([[10, 10, 20, 20, 1, 4]], float)], [found], [SIZE])
    assert (result.overall["AR1"], result.overall["AR10"]) == (0, 100)


def test_it_equals_what_the_official_toolkit_printed(real_data, tmp_path):
    data = prepare(real_data / "visdrone-mini" / "VisDrone2019-DET-val", tmp_path / "set")
    result = score(data, real_data / "reference" / "results", protocol="visdrone")
    official = json.loads((real_data / "reference" / "official-scores.json").read_text())
    assert {key: result[key] for key in KEYS} == pytest.approx(official, abs=1e-5)
