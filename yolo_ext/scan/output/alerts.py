"""`alert=`: the classes that raise an alert, and the score threshold of each."""

import math
import re
from collections.abc import Sequence

import numpy as np

from yolo_ext.data.names import normalize_name
from yolo_ext.errors import InputError


class AlertRule:
    """Parses `ice` or `ice:0.6,nest:0.4`. A class is a name or an id. With no text, every detection is an alert."""

    def __init__(self, text: str | None, names: Sequence[str], conf: float) -> None:
        self.names = names
        self.thresholds = np.full(len(names), conf if text is None else math.inf)
        for term in [] if text is None else text.split(","):
            class_id, score = self._parse_term(term.strip(), conf)
            if math.isfinite(self.thresholds[class_id]):
                raise InputError(f"alert={text} names '{names[class_id]}' twice.")
            self.thresholds[class_id] = score
        terms = [f"{names[class_id]} ≥ {self.thresholds[class_id]:g}" for class_id in self.class_ids]
        self.description = f"any class ≥ {conf:g}" if text is None else ", ".join(terms)

    @property
    def class_ids(self) -> list[int]:
        return [class_id for class_id, threshold in enumerate(self.thresholds) if math.isfinite(threshold)]

    def select_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the rows of (N, 6) xyxy, score, class id that raise an alert, in their order."""
        return np.asarray(boxes[boxes[:, 4] >= self.thresholds[boxes[:, 5].astype(int)]])

    def _parse_term(self, term: str, conf: float) -> tuple[int, float]:
        match = None if term in self.names else re.fullmatch(r"(.+?)\s*:\s*(\d*\.?\d+)", term)
        name, score = (match[1], float(match[2])) if match else (term, conf)
        ids_by_name = {convert(each): i for convert in (normalize_name, str) for i, each in enumerate(self.names)}
        ids_by_name = {str(i): i for i in range(len(self.names))} | ids_by_name
        if (class_id := ids_by_name.get(name, ids_by_name.get(normalize_name(name)))) is None:
            raise InputError(
                f"alert= names '{name}', which is not a class of this model. Write CLASS or CLASS:SCORE. "
                f"The classes are: {', '.join(self.names)}."
            )
        if score > 1:
            raise InputError(f"alert={term}: a score is at most 1.")
        if score < conf:
            raise InputError(f"alert={term} cannot apply, since conf={conf} drops the boxes below it. Lower conf=.")
        return class_id, score
