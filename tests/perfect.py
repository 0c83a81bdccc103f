"""A perfect detector: each tile reports the visible part of every object in it."""

import numpy as np
import torch
from torchvision.ops import box_iou

from yolo_ext.data.polygons import make_shapes
from yolo_ext.ops.suppression import apply_nms
from yolo_ext.tiling.clipping import clip_labels
from yolo_ext.tiling.merging import merge_levels
from yolo_ext.tiling.planning import TilePlanner
from yolo_ext.tiling.policy import TILED_NMS_IOU

PLANNERS = {
    "auto": TilePlanner(1.0, (1408, 1408), True, None, 640, 32),
    "640": TilePlanner(1.0, (640, 640), False, 0.2, 640, 32),
}


def detect_objects(boxes, classes, size_wh, planner, polygons=None, level_count=2, seed=0):
    """Return the (N, 6) merged detections, by the product's own planning, NMS and merging. Scores are random."""
    rng, shapes, levels = np.random.default_rng(seed), make_shapes(polygons or {}), []
    for grid in planner.plan_levels(size_wh)[:level_count]:
        rows, tiles = [], []
        for tile in grid.tiles:
            labels = clip_labels(boxes, shapes, tile, required=range(len(boxes)))
            scores = rng.uniform(0.3, 1, len(labels.indices))
            candidates = np.column_stack([labels.boxes + tile[[0, 1, 0, 1]], scores, classes[labels.indices]])
            rows.append(apply_nms(torch.tensor(candidates).float(), TILED_NMS_IOU, False, 10**6).numpy())
            tiles.append(np.broadcast_to(tile, (len(rows[-1]), 4)))
        levels.append((np.concatenate(rows), np.concatenate(tiles)))
    return merge_levels(levels, np.array([0, 0, *size_wh]))


def count_matches(rows, boxes, classes):
    """Return the counts of objects that are detected exactly once (same class, IoU 0.9), and of false positives."""
    if not (len(rows) and len(boxes)):
        return np.array([0, len(rows)])
    iou = box_iou(torch.tensor(rows[:, :4]), torch.tensor(boxes)).numpy() * (rows[:, 5:] == classes)
    match_counts = np.bincount(iou.argmax(1)[iou.max(1) >= 0.9], minlength=len(boxes))
    return np.array([(match_counts == 1).sum(), len(rows) - (match_counts > 0).sum()])
