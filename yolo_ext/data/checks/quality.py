"""Checks each image: whether it is unreadable, a duplicate, blurred or badly exposed."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from yolo_ext.data.annotations import SPLITS, DataWarning, ImageAnnotations, warn_skipped_image
from yolo_ext.data.checks.duplicates import compute_perceptual_hash, find_similar_pairs
from yolo_ext.data.checks.registration import ImageFeatures, extract_features
from yolo_ext.data.splitting.groups import Link, link_equal_keys
from yolo_ext.errors import InputError
from yolo_ext.io.images import read_image, resize_image
from yolo_ext.io.parallel import map_in_threads, reserve_memory
from yolo_ext.io.raster import Raster, open_image

FLAWS = ("duplicates", "blurred", "exposure")
_MAX_SIDE = 1024  # pixels; a larger image is downscaled to this before it is measured
_MIN_SHARPNESS = 0.15  # strongest edges over contrast; sharp images score 0.4 to 1.6, a blur of 2.5 pixels under 0.1
_DARK_LEVEL, _BRIGHT_LEVEL = 50, 250
_WARNING_KINDS = {"duplicates": "duplicate images", "blurred": "blurred images", "exposure": "badly exposed images"}


class _ImageAnalysis(NamedTuple):
    digest: bytes
    perceptual_hash: np.ndarray
    flaws: dict[str, str]  # the reason for each of `FLAWS` that applies
    features: ImageFeatures | None


class QualityReport(NamedTuple):
    records: list[ImageAnnotations]  # those that remain
    duplicates: list[Link]  # by index in `records`
    digests: list[bytes]  # of the pixels of each record
    features: list[ImageFeatures | None]


def check_image_quality(
    records: list[ImageAnnotations],
    discard: Collection[str],
    warnings: list[DataWarning],
    with_features: bool,
    allow_rasters: bool,
) -> QualityReport:
    """Read every image, exclude the unreadable ones and those with a flaw in `discard`, and report the other flaws.

    Args:
        records: The images.
        discard: Any of `FLAWS`.
        warnings: A list that receives the flaws.
        with_features: Also extract the features by which overlapping images are found.
        allow_rasters: Read a TIFF that is too large to decode by window, instead of excluding it.
    """
    readable, analyses = [], []
    analyze = partial(_analyze_image, with_features=with_features, allow_rasters=allow_rasters)
    with map_in_threads(analyze, records, "Checking") as results:
        for record, result in zip(records, results, strict=True):
            if isinstance(result, DataWarning):
                warnings.append(result)
            else:
                readable.append(record)
                analyses.append(result)
    dropped = set()

    def report_flaw(index: int, flaw: str, reason: str) -> None:
        kind = f"{_WARNING_KINDS[flaw]} {'dropped' if flaw in discard else 'kept'}"
        warnings.append(DataWarning(kind, f"{readable[index].image}: {reason}"))
        if flaw in discard:
            dropped.add(index)

    for index, analysis in enumerate(analyses):
        for flaw, reason in analysis.flaws.items():
            report_flaw(index, flaw, reason)
    pairs = _find_duplicate_pairs(analyses)
    for copy, original in _select_originals(readable, [pair for pair in pairs if dropped.isdisjoint(pair)]).items():
        is_identical = analyses[copy].digest == analyses[original].digest
        relation = "identical to" if is_identical else "a near or flipped copy of"
        report_flaw(copy, "duplicates", f"{relation} {readable[original].image}")
    kept = [index for index in range(len(readable)) if index not in dropped]
    digests, features = [analyses[index].digest for index in kept], [analyses[index].features for index in kept]
    return QualityReport([readable[index] for index in kept], _reindex_pairs(pairs, kept), digests, features)


def _analyze_image(record: ImageAnnotations, with_features: bool, allow_rasters: bool) -> _ImageAnalysis | DataWarning:
    (width, height), hasher = record.size_wh, hashlib.sha256()
    scale = min(1, _MAX_SIDE / max(width, height))
    try:
        with reserve_memory(record.size_wh):
            image = open_image(record.image, prefer_decoding=True) if allow_rasters else read_image(record.image)
            if isinstance(image, Raster):
                thumbnail = image.read_downscaled((0, height), (0, width), scale, lambda rows: hasher.update(rows.data))
                grey = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY)
            else:
                hasher.update(image.data)
                grey = resize_image(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), scale)
    except InputError as error:
        return warn_skipped_image(str(error))
    digest, features = hasher.digest() + repr(image.shape).encode(), extract_features(grey) if with_features else None
    return _ImageAnalysis(digest, compute_perceptual_hash(grey), _find_flaws(grey), features)


def _find_flaws(grey: np.ndarray) -> dict[str, str]:
    darkest, median, brightest = _compute_quantiles(grey, 0.01, 0.5, 0.99)
    if brightest < _DARK_LEVEL:
        return {"exposure": f"too dark: 99% of it is below grey level {_DARK_LEVEL}"}
    if median >= _BRIGHT_LEVEL:
        return {"exposure": "too bright: half of it is white"}
    # The strongest edges, not their mean: a sharp cable against an empty sky has very few.
    (edge_strength,) = _compute_quantiles(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S)), 0.999)
    sharpness = edge_strength / max(brightest - darkest, 1)
    return {"blurred": f"sharpness {sharpness:.2f} is below {_MIN_SHARPNESS}"} if sharpness < _MIN_SHARPNESS else {}


def _compute_quantiles(values: np.ndarray, *fractions: float) -> list[int]:
    counts = np.cumsum(cv2.calcHist([values], [0], None, [256], [0, 256]))
    return [int(np.searchsorted(counts, fraction * counts[-1])) for fraction in fractions]


def _find_duplicate_pairs(analyses: list[_ImageAnalysis]) -> list[Link]:
    identical = link_equal_keys(analysis.digest for analysis in analyses)
    indices = sorted(set(range(len(analyses))) - {copy for _, copy in identical})
    if len(indices) < 2:
        return identical
    similar = find_similar_pairs(np.stack([analyses[index].perceptual_hash for index in indices]))
    return identical + [(indices[a], indices[b]) for a, b in similar.tolist()]


def _select_originals(records: list[ImageAnnotations], pairs: list[Link]) -> dict[int, int]:
    """Map each copy to its original: a held-out image, or else the one with the most labels."""
    neighbours = defaultdict(list)
    for a, b in pairs:
        neighbours[a].append(b)
        neighbours[b].append(a)
    originals: dict[int, int] = {}
    for index in sorted(neighbours, key=lambda i: (records[i].split not in SPLITS[1:], -len(records[i].classes), i)):
        if index not in originals:
            originals.update({other: index for other in neighbours[index] if other not in originals})
    return originals


def _reindex_pairs(pairs: list[Link], kept: list[int]) -> list[Link]:
    """Convert the pairs to indices in `kept`. Images that were linked through a dropped one stay linked."""
    new_indices = {index: new_index for new_index, index in enumerate(kept)}
    mapping = dict(new_indices)
    for a, b in pairs:
        for index, other in ((a, b), (b, a)):
            if other in new_indices:
                mapping.setdefault(index, new_indices[other])
    return [(mapping[a], mapping[b]) for a, b in pairs if a in mapping and b in mapping]
