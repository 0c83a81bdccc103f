"""A seeded split that keeps each group of images in one split, and classes in proportion."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from yolo_ext.data.annotations import SPLITS, DataWarning, ImageAnnotations
from yolo_ext.data.readers.annotation import numbers
from yolo_ext.errors import InputError

_IMAGES, _BACKGROUND = -2, -1  # balanced like classes
_MAX_CANDIDATES = 8  # groups of each split that are tried for one missing class
# (split index, whether the split is empty rather than missing a class), the worst first
_GAP_PRIORITY = ((0, True), (1, True), (0, False), (1, False), (2, True), (2, False))


def parse_ratios(ratios: str | Sequence[float]) -> np.ndarray:
    """Convert "8,1,1", "8:2" or (8, 1, 1) to the fractions of train, val and test."""
    try:
        values = numbers(ratios.strip("[]()").replace(":", ",").split(",") if isinstance(ratios, str) else ratios)
    except ValueError, TypeError:
        values = []
    if len(values) not in (2, 3) or min(values) < 0 or not any(values):
        raise InputError(f"ratios={ratios} must be the sizes of train, val and test, such as 8,1,1 or 8,2.")
    return np.array([*values, 0][:3]) / sum(values)


def assign_splits(
    records: Sequence[ImageAnnotations], groups: list[list[int]], fractions: np.ndarray, seed: int
) -> list[ImageAnnotations]:
    """Assign a split to each record that has none. In a group with assigned records, it is the first of their splits.

    Args:
        records: The records.
        groups: Sets of indices into `records` that belong in one split. They hold every record that has no split.
        fractions: The fractions of train, val and test.
        seed: Chooses among the equally good splits.
    """
    free_groups, splits = [], dict[int, str]()
    for group in groups:
        if assigned := [split for split in SPLITS if any(records[index].split == split for index in group)]:
            splits |= {index: records[index].split or assigned[0] for index in group}
        else:
            free_groups.append(group)
    if not splits and len(free_groups) == 1 and len(records) > 1 and np.count_nonzero(fractions) > 1:
        raise InputError(
            f"All {len(records)} images are copies of one image or frames of one sequence, so none can be held "
            "out. Add other images, narrow group=, or keep them all for training with ratios=1,0,0."
        )
    histograms = [_count_images([records[index] for index in group]) for group in free_groups]
    fixed_histograms = [
        _count_images([records[index] for index in splits if splits[index] == split]) for split in SPLITS
    ]
    split_ids = _assign_greedily(histograms, fractions, seed)
    _cover_classes(split_ids, histograms, fixed_histograms, fractions)
    splits |= {
        index: SPLITS[split_id] for group, split_id in zip(free_groups, split_ids, strict=True) for index in group
    }
    return [replace(record, split=record.split or splits[index]) for index, record in enumerate(records)]


def report_missing_classes(records: Sequence[ImageAnnotations], names: Sequence[str]) -> list[DataWarning]:
    """Return a warning for each class that some split lacks."""
    histograms = {split: _count_images([record for record in records if record.split == split]) for split in SPLITS}
    warnings = []
    for class_id, name in enumerate(names):
        image_count = sum(histogram[class_id] for histogram in histograms.values())
        missing = [split for split, histogram in histograms.items() if histogram[_IMAGES] and not histogram[class_id]]
        if image_count and missing:
            effect = "learnt" if "train" in missing else "scored there"
            message = (
                f"{name}: in {image_count} of the images, none in {' or '.join(missing)}, so it cannot be {effect}"
            )
            warnings.append(DataWarning("classes missing from a split", message))
    return warnings


def _count_images(records: list[ImageAnnotations]) -> Counter[int]:
    """Count a group's images, and the images that show each class."""
    histogram = Counter(class_id for record in records for class_id in set(record.classes.tolist()) or {_BACKGROUND})
    histogram[_IMAGES] = len(records)
    return histogram


def _assign_greedily(histograms: list[Counter[int]], fractions: np.ndarray, seed: int) -> list[int]:
    """Return each group's split index: the split with the largest deficit in its classes, weighted by their rarity."""
    totals: Counter[int] = Counter()
    for histogram in histograms:
        totals.update(histogram)
    order = np.random.default_rng(seed).permutation(len(histograms)).tolist()
    # Large groups and rare classes go first, so that the many other images can correct the imbalance.
    order.sort(
        key=lambda group: (
            -histograms[group][_IMAGES].bit_length(),
            min(totals[class_id] for class_id in histograms[group]),
        )
    )
    deficits = {class_id: np.zeros(len(SPLITS)) for class_id in totals}
    split_ids = [0] * len(histograms)
    for group in order:
        priority = np.where(fractions > 0, 0.0, -np.inf)
        for class_id, count in histograms[group].items():
            deficits[class_id] += fractions * count
            priority += deficits[class_id] * count / totals[class_id]
        split_ids[group] = int(priority.argmax())
        for class_id, count in histograms[group].items():
            deficits[class_id][split_ids[group]] -= count
    return split_ids


def _cover_classes(
    split_ids: list[int], histograms: list[Counter[int]], fixed_histograms: list[Counter[int]], fractions: np.ndarray
) -> None:
    """Move groups, in place in `split_ids`, until no move gives a split a class or an image that it lacks.

    Train comes before val, and val before test. A move may take a split's last group of a class, if a second move
    replaces it.
    """
    counts = [Counter(histogram) for histogram in fixed_histograms]
    groups_by_class = defaultdict(list)  # the smallest group first
    for group in sorted(range(len(histograms)), key=lambda group: histograms[group][_IMAGES]):
        counts[split_ids[group]].update(histograms[group])
        for class_id in histograms[group].keys() - {_BACKGROUND}:
            groups_by_class[class_id].append(group)

    def list_gaps() -> list[tuple[int, int]]:
        return [
            (split_id, class_id)
            for split_id in range(3)
            if fractions[split_id]
            for class_id in groups_by_class
            if not counts[split_id][class_id]
        ]

    gap_counts = Counter((split_id, class_id == _IMAGES) for split_id, class_id in list_gaps())

    def compute_cost() -> list[int]:
        return [gap_counts[key] for key in _GAP_PRIORITY]

    def move_group(group: int, split_id: int) -> int:
        previous, split_ids[group] = split_ids[group], split_id
        for class_id in histograms[group].keys() - {_BACKGROUND}:
            gap_counts[split_id, class_id == _IMAGES] -= not counts[split_id][class_id]
            counts[split_id][class_id] += histograms[group][class_id]
            counts[previous][class_id] -= histograms[group][class_id]
            gap_counts[previous, class_id == _IMAGES] += not counts[previous][class_id]
        return previous

    def fill_gap(split_id: int, class_id: int, cost: list[int], depth: int) -> bool:
        """Make up to `depth` moves that together bring the cost below `cost`, or none."""
        candidates = [group for other in {0, 1, 2} - {split_id} for group in list_candidates(class_id, other)]
        for group in sorted(candidates, key=lambda group: histograms[group][_IMAGES]):
            previous = move_group(group, split_id)
            lost = [other for other in histograms[group] if other in groups_by_class and not counts[previous][other]]
            if compute_cost() < cost or (depth > 1 and any(fill_gap(previous, k, cost, depth - 1) for k in lost[:2])):
                return True
            move_group(group, previous)
        return False

    def list_candidates(class_id: int, split_id: int) -> Iterator[int]:
        return islice((group for group in groups_by_class[class_id] if split_ids[group] == split_id), _MAX_CANDIDATES)

    initial_counts = [count[_IMAGES] for count in counts]
    for depth in (1, 2):
        improved = True
        while improved:
            improved = False
            for split_id, class_id in list_gaps():
                improved |= not counts[split_id][class_id] and fill_gap(split_id, class_id, compute_cost(), depth)
    if fractions[0]:  # train gets back as many images as it gave, those of the most over-represented classes first
        totals = sum(counts, Counter[int]())
        ratios = [
            max(counts[split_id][k] / totals[k] for k in histogram)
            for split_id, histogram in zip(split_ids, histograms, strict=True)
        ]
        for group in sorted(range(len(histograms)), key=lambda group: -ratios[group]):
            split_id, cost = split_ids[group], compute_cost()
            if split_id and counts[split_id][_IMAGES] - histograms[group][_IMAGES] >= initial_counts[split_id]:
                move_group(group, 0)
                if compute_cost() > cost:
                    move_group(group, split_id)
