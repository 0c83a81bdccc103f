"""The inputs and the output of the scorers.

Unlike the rest of the package they keep float64 `left, top, width, height`, as result files and both reference
toolkits do: an IoU that is exactly on a threshold must fall on the same side here as there.

The detections of one image are an (n, 6) array of left, top, width, height, score, class.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo_ext.data.annotations import ImageAnnotations

UNSCORED = -1  # the class of a detection that no protocol scores
EVERY_CLASS = -2  # the class of a crowd that absorbs detections of any class
_LABEL_ROUNDING = 0.005  # pixels that a corner may have moved by being stored as a share of the image


class Truth(NamedTuple):
    """The labels of one image."""

    boxes: np.ndarray  # (m, 4)
    classes: np.ndarray  # (m,)
    crowd: np.ndarray  # (m,) bool. A crowd absorbs every detection that lies mostly inside it

    @classmethod
    def from_xyxy(cls, boxes: np.ndarray, classes: np.ndarray) -> Truth:
        """From (m, 4) pixel corners and their classes; `EVERY_CLASS` marks an ignored region."""
        classes = np.asarray(classes, np.int64).reshape(-1)
        return cls(from_xyxy(np.reshape(boxes, (-1, 4))), classes, classes == EVERY_CLASS)

    @classmethod
    def from_record(cls, record: ImageAnnotations) -> Truth:
        """Ignored regions become crowds, except VisDrone's, which its usual conversions to COCO leave out."""
        ignored = record.ignored[:0] if record.visdrone_file else record.ignored
        corners = np.concatenate([record.boxes, ignored], dtype=float)
        corners = np.where(np.abs(corners - corners.round()) < _LABEL_ROUNDING, corners.round(), corners)
        return cls.from_xyxy(corners, np.append(record.classes, [EVERY_CLASS] * len(ignored)))


type MetricValues = Mapping[str, float | None]  # in percent, by name, such as `AP50`; None without ground truth


@dataclass(frozen=True)
class BoxMetrics:
    """The metrics of one protocol. Only COCO's has the last three fields."""

    protocol: str
    overall: MetricValues
    classes: Mapping[str, MetricValues]
    sizes: Mapping[str, MetricValues] | None = None
    confidence: float | None = None  # the threshold of `precision` and `recall`
    max_det: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document of docs/score.md, in which the overall metrics are at the top level."""
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        return {"protocol": fields.pop("protocol"), **fields.pop("overall"), **fields}


def from_xyxy(rows: np.ndarray) -> np.ndarray:
    """Convert rows that start with xyxy corners, such as a predictor's (n, 6). Further columns are kept."""
    rows = np.array(rows, float)
    rows[:, 2:4] -= rows[:, :2]
    return rows


def by_falling_score(detections: np.ndarray) -> np.ndarray:
    """Sort an image's detections. Equal scores keep their order."""
    return detections[np.argsort(-detections[:, 4], kind="stable")]
