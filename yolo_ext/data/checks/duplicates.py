"""Finds images that are equal up to size, compression, brightness or a flip."""

import cv2
import numpy as np

HASH_SIDE = 16  # a perceptual hash has this many DCT frequencies in each direction
_MIN_SIMILARITY = 0.9  # cosine between two hashes
_ROUNDS, _NEIGHBOURS, _KEY_BITS, _BLOCK_SIZE = 24, 4, 48, 8192

_FREQUENCY = np.hypot(*np.mgrid[:HASH_SIDE, :HASH_SIDE]).astype(np.float32)
_ALTERNATING_SIGNS = (-1.0) ** np.arange(HASH_SIDE)
# Flipping an image only changes the sign of its odd frequencies.
_FLIPS = np.array(
    [
        np.outer(y, x).ravel()
        for y in (np.ones(HASH_SIDE), _ALTERNATING_SIGNS)
        for x in (np.ones(HASH_SIDE), _ALTERNATING_SIGNS)
    ]
)


def compute_perceptual_hash(grey: np.ndarray) -> np.ndarray:
    """Return a unit vector that describes a grey image, or zeros if it is featureless.

    Each frequency is weighted by its index, or any two images of sky above ground would be similar.
    """
    resized = cv2.resize(grey, (4 * HASH_SIDE, 4 * HASH_SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    weighted = (cv2.dct(resized)[:HASH_SIDE, :HASH_SIDE] * _FREQUENCY).ravel()
    norm = float(np.linalg.norm(weighted))
    return weighted / norm if norm > 1 else np.zeros_like(weighted)


def find_similar_pairs(hashes: np.ndarray) -> np.ndarray:
    """Return the (m, 2) row pairs, lower row first, of (n, HASH_SIDE**2) hashes that are similar under some flip.

    Each round sorts the hashes by a random locality-sensitive key and compares only neighbours, so the cost is
    n log n. Of a large set of near-duplicates, not every pair is listed, but enough to connect them all.
    """
    count, random = len(hashes), np.random.default_rng(0)
    flips = _FLIPS.astype(np.float32)
    pair_codes = np.zeros(0, np.int64)
    for _ in range(_ROUNDS):
        planes = random.standard_normal((HASH_SIDE * HASH_SIDE, _KEY_BITS), np.float32)
        keys = np.concatenate([(hashes @ (flip[:, None] * planes) > 0) @ (1 << np.arange(_KEY_BITS)) for flip in flips])
        flip_indices, row_indices = np.divmod(np.argsort(keys, kind="stable"), count)
        codes = [pair_codes]
        for start in range(0, len(row_indices), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE + _NEIGHBOURS)
            rows = row_indices[block]
            vectors = hashes[rows] * flips[flip_indices[block]]
            for gap in range(1, _NEIGHBOURS + 1):
                is_similar = (np.einsum("ij,ij->i", vectors[:-gap], vectors[gap:]) >= _MIN_SIMILARITY) & (
                    rows[:-gap] != rows[gap:]
                )
                first, second = rows[:-gap][is_similar], rows[gap:][is_similar]
                codes.append(np.minimum(first, second) * count + np.maximum(first, second))
        pair_codes = np.unique(np.concatenate(codes))
    return np.stack(np.divmod(pair_codes, count), axis=1)
