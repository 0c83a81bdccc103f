"""The graph of overlapping images, found without comparing every pair."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import shapely

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.checks.registration import ImageFeatures, estimate_transform
from yolo_ext.data.names import make_sort_key
from yolo_ext.data.splitting.groups import Link, find_connected_groups
from yolo_ext.io.parallel import map_in_threads

_MIN_AGREEMENT = 0.25
_MIN_CONSECUTIVE_AGREEMENT = 0.15  # consecutive file names are evidence too
_HASH_ROUNDS, _MAX_VOTE_DISTANCE, _MIN_VOTES, _CANDIDATES_PER_IMAGE, _BLOCK_SIZE = 16, 40, 2, 4, 1 << 20
_MIN_OVERLAP = 0.01  # of the larger image's area
_MAX_ANCHORS = 8  # held-out images whose position is propagated through one image; keeps a static video linear
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
_IMAGE, _NEIGHBOURHOOD = (0, 0, 1, 1), (-0.5, -0.5, 1.5, 1.5)  # normalized xyxy


class OverlapGraph:
    """Images by index, with an edge between two that overlap or are duplicates.

    Args:
        image_count: The number of images.
        transforms: For registered pairs, the 3x3 map from the first's normalized coordinates to the second's.
        duplicates: Pairs that are one image up to size, compression, brightness or a flip.
    """

    def __init__(self, image_count: int, transforms: Mapping[Link, np.ndarray], duplicates: Sequence[Link]) -> None:
        self.links = [*transforms, *duplicates]
        self._edges: list[dict[int, np.ndarray]] = [{} for _ in range(image_count)]  # from the neighbour to the image
        self._duplicates: list[list[int]] = [[] for _ in range(image_count)]
        for (a, b), transform in transforms.items():
            self._edges[b][a], self._edges[a][b] = transform, np.linalg.inv(transform)
        components = {index: group[0] for group in find_connected_groups(image_count, transforms) for index in group}
        identity = np.eye(3)
        for a, b in duplicates:
            self._duplicates[a].append(b)
            self._duplicates[b].append(a)
            if components[a] != components[b]:  # neighbours in a slow pan are duplicates too, but their motion counts
                self._edges[a][b] = self._edges[b][a] = identity

    def find_overlapping(self, held_out: Collection[int]) -> dict[int, int]:
        """Map each other image that overlaps one of `held_out` to that one.

        Transforms are composed along paths, which finds overlaps that are too small to register directly.
        """
        held_out = set(held_out)
        overlapping = {
            other: anchor for anchor in sorted(held_out) for other in self._duplicates[anchor] if other not in held_out
        }
        anchors: defaultdict[int, set[int]] = defaultdict(set)
        queue = deque((anchor, anchor, np.eye(3)) for anchor in sorted(held_out))
        while queue:
            anchor, index, to_anchor = queue.popleft()
            for neighbour, to_index in self._edges[index].items():
                if neighbour in held_out or anchor in anchors[neighbour]:
                    continue
                if neighbour in overlapping and len(anchors[neighbour]) >= _MAX_ANCHORS:
                    continue
                anchors[neighbour].add(anchor)
                transform = to_anchor @ to_index
                if _measure_overlap(transform, _NEIGHBOURHOOD) > 0:
                    queue.append((anchor, neighbour, transform))
                    if neighbour not in overlapping and _measure_overlap(transform, _IMAGE) >= _MIN_OVERLAP:
                        overlapping[neighbour] = anchor
        return overlapping

    def traverse_from(self, start: int) -> list[int]:
        """List the images connected to `start`, breadth first."""
        order, visited = [start], {start}
        for index in order:
            neighbours = sorted(self._edges[index].keys() - visited)
            visited.update(neighbours)
            order += neighbours
        return order


def register_images(
    records: Sequence[ImageAnnotations], features: Sequence[ImageFeatures | None]
) -> dict[Link, np.ndarray]:
    """Return the transform of each overlapping pair that can cause a leak. Images with no `features` are skipped."""
    usable = {index: item for index, item in enumerate(features) if item is not None}
    if len(usable) < 2:
        return {}
    thresholds = dict.fromkeys(_retrieve_pairs(usable), _MIN_AGREEMENT)
    by_name = sorted(usable, key=lambda index: make_sort_key(records[index].image.name))  # a video may span directories
    for order in (by_name, sorted(by_name, key=lambda index: records[index].image.parent)):
        thresholds |= {(min(pair), max(pair)): _MIN_CONSECUTIVE_AGREEMENT for pair in pairwise(order)}
    candidates = defaultdict(list)
    for pair in thresholds:
        for index in pair:
            candidates[index].append(pair)

    def register_pair(pair: Link) -> np.ndarray | None:
        return estimate_transform(usable[pair[0]], usable[pair[1]], thresholds[pair])

    # In a source's own split, training images matter only where a chain of overlaps reaches them.
    frontier = {index for index in usable if records[index].split != "train"}
    results: dict[Link, np.ndarray | None] = {}
    while pairs := sorted({pair for index in frontier for pair in candidates[index] if pair not in results}):
        with map_in_threads(register_pair, pairs, "Matching") as transforms:
            results.update(zip(pairs, transforms, strict=True))
        frontier = {index for pair in pairs if results[pair] is not None for index in pair}
    return {pair: transform for pair, transform in results.items() if transform is not None}


def _retrieve_pairs(features: Mapping[int, ImageFeatures]) -> Iterator[Link]:
    """Yield a few pairs per image: those that share the most descriptors."""
    descriptors = np.concatenate([item.descriptors for item in features.values()])
    owners = np.repeat(np.array(list(features), np.int32), [len(item.descriptors) for item in features.values()])
    first, second = (owners[rows] for rows in _match_descriptors(descriptors))
    base = max(features) + 1
    codes, votes = np.unique((first.astype(np.int64) * base + second)[first != second], return_counts=True)
    pair_counts: Counter[int] = Counter()
    for code in codes[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _MIN_VOTES)]].tolist():
        a, b = divmod(code, base)
        if min(pair_counts[a], pair_counts[b]) < _CANDIDATES_PER_IMAGE:
            pair_counts.update((a, b))
            yield a, b


def _match_descriptors(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the higher rows of similar descriptors that are adjacent when sorted by random bytes."""
    random, words, codes = np.random.default_rng(0), descriptors.view(np.uint64), []
    for _ in range(_HASH_ROUNDS):
        keys = descriptors.take(random.permutation(32)[:8], axis=1).view(np.uint64)[:, 0]
        order = np.argsort(keys, kind="stable")
        for start in range(0, len(order), _BLOCK_SIZE):
            rows = order[start : start + _BLOCK_SIZE + 1]
            block = words[rows]
            similar = np.bitwise_count(block[:-1] ^ block[1:]).sum(axis=1) < _MAX_VOTE_DISTANCE
            a, b = rows[:-1][similar], rows[1:][similar]
            codes.append(np.minimum(a, b) * len(words) + np.maximum(a, b))
        codes = [np.unique(np.concatenate(codes))]
    return np.divmod(codes[0], len(words))


def _measure_overlap(transform: np.ndarray, region: Sequence[float]) -> float:
    """Return the area that the transformed unit square shares with `region`, over the larger of its area and 1."""
    footprint = shapely.polygons(_UNIT_SQUARE @ transform[:2, :2].T + transform[:2, 2])
    return float(shapely.clip_by_rect(footprint, *region).area / max(1, footprint.area))
