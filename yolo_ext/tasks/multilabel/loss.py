"""The loss of `AttributeClassify`. Ultralytics' multi-label loss cannot exclude an unknown label."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from yolo_ext.data.annotations import UNKNOWN


def compute_attribute_loss(output: Any, batch: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the mean binary cross-entropy of the known labels: multiplied by the batch size, and unscaled by name."""
    logits, targets = output[1] if isinstance(output, tuple) else output, batch["attributes"]
    is_known = (targets != UNKNOWN).float()
    loss_sum = F.binary_cross_entropy_with_logits(logits.float(), (targets == 1).float(), is_known, reduction="sum")
    loss = loss_sum / is_known.sum().clamp_min(1)
    return loss * len(targets), {"bce_loss": loss.detach()}


def build_criterion(_model: Any) -> Callable[..., tuple[Tensor, dict[str, Tensor]]]:
    return compute_attribute_loss
