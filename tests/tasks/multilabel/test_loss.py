"""The binary cross-entropy of attributes."""

import math

import pytest
import torch

from yolo_ext.tasks.multilabel.loss import compute_attribute_loss


def test_an_unknown_label_has_no_loss_and_no_gradient():
    logits = torch.tensor([[0.0, 5.0], [0.0, -5.0]], requires_grad=True)
    loss, items = compute_attribute_loss(logits, {"attributes": torch.tensor([[1, -1], [0, -1]])})
    loss.backward()
    assert items["bce_loss"].item() == pytest.approx(math.log(2)) and logits.grad.tolist() == [[-0.5, 0], [0.5, 0]]
    assert compute_attribute_loss(logits, {"attributes": torch.full((2, 2), -1)})[0].item() == 0
