"""The loss of `BinarySemanticSegment`."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class TverskyLoss:
    """Per image and on probabilities, 1 - (TP + 1) / (TP + false_negative_weight FN + false_positive_weight FP + 1).

    `bce_gain` scales an added binary cross-entropy, which the paper does not have.
    """

    false_negative_weight: float
    false_positive_weight: float
    bce_gain: float

    def __call__(self, logits: Tensor, batch: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the sum over the batch of (B, 1, H, W) `logits`, and the mean of each term by name."""
        targets = batch["semantic_mask"][:, None].float()
        if targets.shape != logits.shape:  # multi_scale= resizes only the images
            targets = F.interpolate(targets, logits.shape[2:], mode="nearest-exact")
        probabilities = logits.float().sigmoid()
        true_positives = (probabilities * targets).sum((1, 2, 3))
        false_negatives = targets.sum((1, 2, 3)) - true_positives
        false_positives = probabilities.sum((1, 2, 3)) - true_positives
        errors = self.false_negative_weight * false_negatives + self.false_positive_weight * false_positives
        tversky_losses = 1 - (true_positives + 1) / (true_positives + errors + 1)
        bce_loss = self.bce_gain * F.binary_cross_entropy_with_logits(logits.float(), targets)
        items = {"tversky_loss": tversky_losses.detach().mean(), "bce_loss": bce_loss.detach()}
        return tversky_losses.sum() + bce_loss * len(logits), items


def build_criterion(model: Any) -> TverskyLoss:
    head = model.model[-1]
    return TverskyLoss(head.missed, head.false, getattr(model.args, "cls", 0.0))
