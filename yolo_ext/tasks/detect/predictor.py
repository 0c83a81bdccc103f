"""`predict` and `track` on full images: Ultralytics' predictor on the fast path."""

from typing import Any

from torch import Tensor
from ultralytics.models.yolo.detect import DetectionPredictor

from yolo_ext import compat
from yolo_ext.tasks.common.predictor import OptimizedPredictor


class Predictor(OptimizedPredictor, DetectionPredictor):
    def inference(self, im: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (self.config.fast and self.args.mode == "track"):
            return super().inference(im, *args, **kwargs)
        # A tracker may take boxes under `conf`, and the network's features.
        threshold = min(self.config.conf, getattr(self.trackers[0], "recovery_floor", 1.0))
        return self.runtime(im, threshold, embed=compat.get_tracker_feature_count(self))

    @staticmethod
    def get_obj_feats(feat_maps: list[Tensor], idxs: list[Tensor]) -> Any:
        """Trackers convert these to NumPy, which has no bfloat16."""
        return DetectionPredictor.get_obj_feats([each.float() for each in feat_maps], idxs)
