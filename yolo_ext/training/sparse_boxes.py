"""`sparse_boxes=True`: the box outputs of a `Detect` head in training, computed only where the loss reads them.

The batch statistics of a box branch are those of its positive anchors, so no layer needs the full feature map.
"""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Detect
from ultralytics.nn.tasks import DetectionModel

from yolo_ext.ops import tower_cells
from yolo_ext.training.lean_conv import is_plain

_MIN_CELLS_FOR_BATCH_STATISTICS = 32  # fewer are normalized by the running statistics
MIN_GRADIENT_RATIO = 1e-3  # of the largest level's gradient norm; a level below it gets no backward pass


def supports_sparse_boxes(model: Any) -> bool:
    if not isinstance(model, DetectionModel) or type(model.model[-1]) is not Detect:
        return False
    return all(is_plain(branch[1]) and tower_cells.fits(branch) for branch in model.model[-1].cv2)


class SparseBoxes:
    """Replaces the head's (B, 4 * bins, anchors) tensor."""

    def __init__(self, branches: nn.ModuleList, feature_maps: list[Tensor]) -> None:
        self._levels = list(zip(branches, feature_maps, strict=True))

    def compute_logits(self, image_indices: Tensor, anchor_indices: Tensor) -> Tensor:
        """Return (K, 4 * bins) in float32."""
        level_logits, level_rows = [], []
        for branch, feature_map in self._levels:
            cell_count = feature_map.shape[2:].numel()
            rows = ((anchor_indices >= 0) & (anchor_indices < cell_count)).nonzero()[:, 0]
            cells = image_indices[rows] * cell_count + anchor_indices[rows]
            level_logits.append(_run_branch(branch, feature_map, cells))
            level_rows.append(rows)
            anchor_indices = anchor_indices - cell_count
        logits = torch.cat(level_logits)
        return torch.empty_like(logits).index_copy_(0, torch.cat(level_rows), logits)


class SkipSmallGradients(torch.autograd.Function):
    """Ends the backward pass at a feature map with a negligible gradient, as the coarsest has among small objects."""

    @staticmethod
    def forward(ctx: Any, *feature_maps: Tensor) -> tuple[Tensor, ...]:
        return feature_maps

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        norms = torch.stack([torch.linalg.vector_norm(gradient, dtype=torch.float32) for gradient in gradients])
        is_small = norms < MIN_GRADIENT_RATIO * norms.max()
        return tuple(None if skip else gradient for gradient, skip in zip(gradients, is_small, strict=True))


def _run_branch(branch: Any, feature_map: Tensor, cells: Tensor) -> Tensor:
    """The assigner calls it first, without gradients, for every cell inside a box, and gets the running statistics."""
    cells, inverse = cells.unique(return_inverse=True)
    batch_statistics = torch.is_grad_enabled() and len(cells) >= _MIN_CELLS_FOR_BATCH_STATISTICS
    # In the network's precision. A cached cast from the call without gradients would be reused where they are needed.
    with torch.autocast("cpu", feature_map.dtype, enabled=feature_map.dtype == torch.bfloat16, cache_enabled=False):
        return tower_cells.tower_at(branch, feature_map, cells, batch_statistics).float().index_select(0, inverse)
