"""Divides a sequence of overlapping frames between the splits, where it cannot stay in one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from yolo_ext.data.annotations import SPLITS, ImageAnnotations
from yolo_ext.data.checks.overlap import OverlapGraph
from yolo_ext.data.names import make_sort_key
from yolo_ext.data.splitting.groups import Link, find_connected_groups

_MAX_UNDIVIDED_FRACTION = 0.25  # of the images
_OFFSET_COUNT = 10


class _Division(NamedTuple):
    members: list[list[int]]  # of train, val and test; train lacks the frames that overlap a held-out one
    missing_classes: list[set[int]]  # of each split
    loses_most: bool  # whether more than half of the training frames overlap a held-out one
    is_adjacent: bool  # whether test follows val, instead of lying at the far end

    def compute_cost(self) -> tuple[int, ...]:
        train, val, test = map(len, self.missing_classes)
        return not self.members[0], train, val, self.loses_most, test, self.is_adjacent, -len(self.members[0])


def divide_sequences(
    records: Sequence[ImageAnnotations],
    groups: list[list[int]],
    inseparable_links: Sequence[Link],
    graph: OverlapGraph,
    fractions: np.ndarray,
    seed: int,
) -> tuple[list[ImageAnnotations], list[list[int]]]:
    """Assign splits within each group that is over a quarter of the images, or the only one with some class.

    Args:
        records: The records. A group with a record that has a split is not divided.
        groups: The connected sets of indices into `records`.
        inseparable_links: Pairs of images that stay in one split even so.
        graph: The overlaps.
        fractions: Of train, val and test.
        seed: Chooses among equally good divisions.

    Returns:
        The records, and the groups with each divided one replaced by its parts. The training frames that overlap a
        held-out frame are in no group, since they will be excluded.
    """
    result, new_groups = list(records), []
    if not 0 < fractions[0] < 1:
        return result, groups
    units = {index: unit for unit in find_connected_groups(len(records), inseparable_links) for index in unit}
    group_counts = Counter(class_id for group in groups for class_id in _collect_classes(records, group))
    for group in groups:
        own_classes = {class_id for class_id in _collect_classes(records, group) if group_counts[class_id] == 1}
        is_large = len(group) > max(_MAX_UNDIVIDED_FRACTION, fractions[fractions > 0].min()) * len(records)
        division = None
        if (is_large or own_classes) and len(units[group[0]]) < len(group) and not any(records[i].split for i in group):
            division = _choose_division(records, group, units, graph, fractions, seed)
        if division is not None and len(groups) > 1:
            others_suffice = len(records) - len(group) >= (1 - fractions[0]) * len(records)
            improves_ratios = is_large and not (division.loses_most and others_suffice)
            holds_out_class = own_classes - division.missing_classes[1 if fractions[1] else 2]
            keeps_classes = division.members[0] and own_classes.isdisjoint(division.missing_classes[0])
            if not (keeps_classes and (improves_ratios or holds_out_class)):
                division = None
        if division is None:
            new_groups.append(group)
            continue
        splits = {index: split for split, part in zip(SPLITS, division.members, strict=True) for index in part}
        for index in group:
            result[index] = replace(records[index], split=splits.get(index, "train"))
        new_groups += filter(None, division.members)
    return result, new_groups


def _choose_division(
    records: Sequence[ImageAnnotations],
    group: list[int],
    units: dict[int, list[int]],
    graph: OverlapGraph,
    fractions: np.ndarray,
    seed: int,
) -> _Division:
    """Hold out contiguous runs of frames: at the ends, which overlap the fewest others, unless they lack a class."""
    by_name = sorted(group, key=lambda index: (records[index].image.parent, make_sort_key(records[index].image.name)))
    from_first_end = graph.traverse_from(graph.traverse_from(by_name[0])[-1])
    # A flight's strips lie side by side, so a compact region is found in the graph and not by name.
    orders = [by_name, by_name[::-1], from_first_end, graph.traverse_from(from_first_end[-1])]
    if np.random.default_rng(seed).integers(2):
        orders[:2] = orders[1::-1]
    unit_orders = [[units[first] for first in dict.fromkeys(units[i][0] for i in order + by_name)] for order in orders]
    unit_count, classes = len(unit_orders[0]), _collect_classes(records, group)
    val_count = min(max(round(fractions[1] * unit_count), int(fractions[1] > 0)), unit_count - 1)
    test_count = min(max(round(fractions[2] * unit_count), int(fractions[2] > 0)), unit_count - 1 - val_count)

    def list_divisions(order: list[list[int]], offset: int) -> Iterator[_Division]:
        others = order[offset + val_count :] + order[:offset][::-1]
        for is_adjacent in (False, True) if val_count and test_count else (False,):
            remaining = others if is_adjacent or not val_count else others[::-1]
            parts = remaining[test_count:], order[offset : offset + val_count], remaining[:test_count]
            train, val, test = (list(chain.from_iterable(part)) for part in parts)
            overlapping = graph.find_overlapping(val + test)
            members = [[index for index in train if index not in overlapping], val, test]
            missing = [classes - _collect_classes(records, part) for part in members]
            yield _Division(members, missing, 2 * len(members[0]) < len(train), is_adjacent)

    best = min(chain.from_iterable(list_divisions(order, 0) for order in unit_orders), key=_Division.compute_cost)
    if best.members[0] and (best.missing_classes[0] or (val_count and best.missing_classes[1])):
        offsets = range(1, unit_count - val_count, max(1, val_count, unit_count // _OFFSET_COUNT))
        inner = (list_divisions(order, offset) for order in unit_orders[::2] for offset in offsets)
        best = min([best, *chain.from_iterable(inner)], key=_Division.compute_cost)
    return best


def _collect_classes(records: Sequence[ImageAnnotations], indices: Iterable[int]) -> set[int]:
    return {class_id for index in indices for class_id in records[index].classes.tolist()}
