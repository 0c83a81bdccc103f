"""The Tversky loss."""

import pytest
import torch

from yolo_ext.tasks.semantic.loss import TverskyLoss


def test_false_negatives_and_false_positives_have_their_own_weights():
    targets, logits = torch.zeros(2, 1, 100), torch.full((2, 1, 1, 100), -99.0)
    targets[:, :, :40], logits[0, :, :, :20], logits[1, :, :, :70] = 1, 99, 99  # 20 FN in one image, 30 FP in the other
    loss, items = TverskyLoss(0.7, 0.3, 0.0)(logits, {"semantic_mask": targets})
    assert loss.item() == pytest.approx(1 - 21 / (21 + 14) + 1 - 41 / (41 + 9)) == 2 * items["tversky_loss"].item()
