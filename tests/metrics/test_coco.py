import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.prepared import read_annotations, write_labels
from yolo_ext.metrics.boxes import EVERY_CLASS, Truth, from_xyxy
from yolo_ext.metrics.coco import CocoScore, score_coco

NAMES = ["a", "b", "c", "never labelled"]


def pycocotools_figures(truths, detections, cap):
    def index(annotations):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": i} for i in range(len(truths))],
            "categories": [{"id": i} for i in range(len(NAMES))],
            "annotations": [
                {"id": number, "image_id": i, "bbox": list(box), "area": box[2] * box[3], **rest}
                for number, (i, box, rest) in enumerate(annotations, 1)
            ],
        }
        coco.createIndex()
        return coco

    labels = [
        (i, box, {"category_id": each, "iscrowd": int(crowd)})
        for i, truth in enumerate(truths)
        for box, label, crowd in zip(*truth, strict=True)
        for each in (range(len(NAMES)) if label == EVERY_CLASS else [label])
    ]
    found = [
        (i, row[:4], {"score": row[4], "category_id": int(row[5])}) for i, rows in enumerate(detections) for row in rows
    ]
    evaluator = COCOeval(index(labels), index(found), "bbox")
    evaluator.params.maxDets = [1, 10, cap]
    evaluator.evaluate()
    evaluator.accumulate()
    precision, recall = evaluator.eval["precision"][..., -1], evaluator.eval["recall"]
    parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    parts |= {"AR1": recall[..., 0, 0], "AR10": recall[..., 0, 1], "AR": recall[..., 0, 2]}
    for area, letter in enumerate("sml", 1):
        parts |= {f"AP{letter}": precision[..., area], f"AR{letter}": recall[..., area, 2]}
    parts |= {name: precision[:, :, label, 0] for label, name in enumerate(NAMES)}
    return {key: 100 * part[part >= 0].mean() if (part >= 0).any() else None for key, part in parts.items()}


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_pycocotools(seed, random_scene):
    rng, truths, detections = np.random.default_rng(seed), [], []
    for _ in range(6):
        boxes, labels, found = random_scene(rng, 3)
        labels[rng.random(len(labels)) < 0.05] = EVERY_CLASS
        truths.append(Truth(boxes, labels, (labels == EVERY_CLASS) | (rng.random(len(labels)) < 0.05)))
        detections.append(found)
    cap = 12 if seed % 2 else 1000
    ours, theirs = score_coco(truths, detections, NAMES, cap), pycocotools_figures(truths, detections, cap)
    ours |= {name: figures["AP"] for name, figures in ours["classes"].items()}
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-9)
    assert 0 < theirs["AP"] < 100


def test_no_object_of_a_very_crowded_image_is_lost_to_the_cap():
    corners = np.stack(np.meshgrid(np.arange(80), np.arange(60)), -1).reshape(-1, 2) * 12.0
    boxes = np.column_stack([corners, corners + 10])
    found = from_xyxy(np.column_stack([boxes, np.linspace(0.9, 0.5, len(boxes)), np.zeros(len(boxes))]))
    result = score_coco([Truth.from_xyxy(boxes, np.zeros(len(boxes)))], [found], ["car"])
    assert (result["AP"], result["AR"], result["AR100"]) == pytest.approx((100, 100, 100 * 100 / 4800))


def test_precision_recall_and_mistakes_are_at_the_best_f1():
    boxes = np.array([[x, 0, x + 10, 10] for x in (0, 20, 40, 60)], float)
    rows = [(0, 0.9), (100, 0.8), (20, 0.7), (40, 0.6), (120, 0.3), (140, 0.2), (160, 0.2), (60, 0.1)]
    found = np.array([[x, 0, 10, 10, confidence, 0] for x, confidence in rows])
    nothing = Truth.from_xyxy(np.zeros((0, 4)), [])
    coco = CocoScore([nothing, Truth.from_xyxy(boxes, [0] * 4)], [np.zeros((0, 6)), found], ["car"], None)
    summary = coco.compute_metrics().to_dict()
    assert (summary["confidence"], summary["precision"], summary["recall"]) == (0.6, 75, 75)
    ((image, mistakes),) = coco.worst_images(5).items()
    assert (image, [boxes[:, 0].tolist() for boxes in mistakes]) == (1, [[0, 20, 40], [60], [100]])
    assert 100 * coco.curves()["car"].mean() == pytest.approx(summary["AP50"])


def test_no_detection_scores_zero():
    result = score_coco([Truth.from_xyxy([[0, 0, 9, 9]], [0])], [np.zeros((0, 6))], ["car"])
    assert (result["AP"], result["recall"], result["APl"]) == (0, 0, None)


def test_a_box_of_whole_pixels_survives_being_stored_as_shares(tmp_path):
    image, boxes = tmp_path / "a.jpg", np.array([[1001, 333, 1033, 365]], np.float32)
    write_labels(image, ImageAnnotations(image, (1361, 767), boxes, np.array([0]), ignored=boxes - 100))
    truth = Truth.from_record(read_annotations(image, (1361, 767)))
    assert truth.boxes.tolist() == [[1001, 333, 32, 32], [901, 233, 32, 32]]
    assert truth.crowd.tolist() == [False, True]
