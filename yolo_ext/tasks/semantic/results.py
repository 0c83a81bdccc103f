"""The prediction of a binary mask."""

from typing import Any

import cv2
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from yolo_ext.tasks.common.full_image_results import FullImageResults

_MASK_COLOR, _MASK_OPACITY = (0, 255, 0), 0.2


def decode_mask(logits: Tensor, size_hw: tuple[int, ...]) -> Tensor:
    """Convert the (1, h, w) `logits` of a stretched image to a uint8 mask of `size_hw`, at probability 0.5."""
    return F.interpolate(logits[None].float(), tuple(size_hw), mode="bilinear")[0, 0].gt(0).byte()


class MaskResults(FullImageResults):
    """`semantic_mask.data` is 1 on the foreground and 0 elsewhere."""

    def verbose(self) -> str:
        return f"{self.names[0]} on {self._get_mask().mean():.1%}, "

    def plot(self, *args: Any, img: Any = None, masks: bool = True, **kwargs: Any) -> Any:
        """Draw the contour and a light overlay. Ultralytics' overlay has no contour, and hides half of the texture."""
        if masks:
            img, mask = super().plot(img=img, masks=False).copy(), self._get_mask()
            img[mask > 0] = (1 - _MASK_OPACITY) * img[mask > 0] + _MASK_OPACITY * np.array(_MASK_COLOR)
            contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
            line_width = round(kwargs.get("line_width") or max(sum(mask.shape) / 600, 1))
            cv2.drawContours(img, contours, -1, _MASK_COLOR, line_width)
        return super().plot(*args, img=img, masks=False, **kwargs)

    def _get_mask(self) -> np.ndarray:
        return np.asarray(self.semantic_mask.cpu().numpy().data)
