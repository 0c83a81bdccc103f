import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Classify

from yolo_ext.nn.pooling import channel_summary
from yolo_ext.serialization import portable


@portable
class AttributeClassify(Classify):
    """The head of DSA-U++: (B, c1, H, W) to `nc` independent probabilities, or to their logits in training.

    The paper leaves the pooling open. The maximum is read beside the mean, since a calcification is a few pixels.
    Pooled over a large map, both differ little from scan to scan, so a batch norm spreads them.
    """

    def __init__(self, c1: int, nc: int) -> None:
        nn.Module.__init__(self)  # it is a Classify for the exporter's sake, and has none of that head's layers
        self.norm = nn.BatchNorm1d(2 * c1)
        self.drop = nn.Dropout(0.0)
        self.linear = nn.Linear(2 * c1, nc)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        norm, pooled = self.norm, channel_summary(x).flatten(1)
        from_batch = norm.training and len(pooled) > 1  # a last batch of 1 has no statistics of its own
        pooled = F.batch_norm(pooled, norm.running_mean, norm.running_var, norm.weight, norm.bias, from_batch)
        logits = self.linear(self.drop(pooled))
        if self.training:
            return logits
        return logits.sigmoid() if self.export else (logits.sigmoid(), logits)
