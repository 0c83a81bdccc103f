"""One tool's or model's detections on a split, and how its classes map to the data set's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from yolo_ext.data.names import normalize_name
from yolo_ext.errors import InputError
from yolo_ext.metrics.boxes import UNSCORED, by_falling_score

_PLACEHOLDER = re.compile(r"(class_?)?\d+")  # what a model or a data set without names calls its classes


@dataclass
class DatasetDetections:
    """For each image, (n, 6) left, top, width, height, score, class."""

    rows: list[np.ndarray]
    names: list[str]  # what the class numbers stand for
    source: str  # for messages
    in_file_order: bool = False  # the challenge's caps take the first rows of a file, whatever they hold
    notes: list[str] = field(default_factory=list)  # what a reader of the score should know

    def numbered_as(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return the rows with the class ids of `names`, without other classes, by falling score or in file order.

        Rows that a file itself marks as unscored (VisDrone's categories 0 and 11) stay, as they count toward its caps.
        """
        class_ids = np.array([*match_classes(self.names, names, self.source), UNSCORED])
        renumbered = []
        for rows in self.rows:
            mapped_ids = class_ids[rows[:, 5].astype(int)]
            kept = np.column_stack([rows[:, :5], mapped_ids])[(mapped_ids != UNSCORED) | (rows[:, 5] == UNSCORED)]
            renumbered.append(kept if self.in_file_order else by_falling_score(kept))
        return renumbered

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        """Sentences on the classes that only one side has."""
        numbers = match_classes(self.names, names, self.source)
        foreign = [name for name, number in zip(self.names, numbers, strict=True) if number == UNSCORED]
        lacking = [name for number, name in enumerate(names) if number not in numbers]
        sentences = {
            "Classes that the data set lacks are not scored": foreign,
            "Classes that the results lack count as all missed": lacking,
        }
        return [f"{sentence}: {format_names(classes)}." for sentence, classes in sentences.items() if classes]


def find_classes(queries: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each of `queries`, ignoring case and word separators, or `UNSCORED`."""
    indices = {_words(name): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    return [indices.get(query, indices.get(_words(query), UNSCORED)) for query in queries]


def match_classes(theirs: Sequence[str], ours: Sequence[str], source: str) -> list[int]:
    """Like `find_classes`, but match placeholder names by index, and reject two lists with no class in common."""
    matched = find_classes(theirs, ours)
    if not theirs or not ours or set(matched) != {UNSCORED}:
        return matched
    if len(theirs) == len(ours) and any(all(map(_PLACEHOLDER.fullmatch, names)) for names in (theirs, ours)):
        return list(range(len(ours)))
    raise InputError(
        f"{source}: none of its classes ({format_names(theirs)}) is one of the data set's ({format_names(ours)})."
    )


def format_names(names: Sequence[str], limit: int = 10) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _words(name: str) -> str:
    """Other tools also write a name with other spaces and hyphens."""
    return re.sub(r"[\s_-]+", " ", normalize_name(name)).strip()
