"""Registration of two images: whether they show the same scene, as frames of a video or a flight do, and where."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from yolo_ext.io.images import resize_image

_SIDE = 400  # pixels; keypoints are detected at no more than this size
_THUMBNAIL_SCALE = 0.25
_MAX_KEYPOINTS = 500
_MAX_HAMMING_DISTANCE = 64  # of a descriptor's 256 bits
_MIN_INLIERS = 12
_MAX_SCALE_RATIO = 2.5
_INLIER_DISTANCE, _PARALLAX_DISTANCE = 5, 30  # pixels
_BLACK_LEVEL = 12
_MIN_STATIC_AGREEMENT = 0.4  # with no motion, every caption and overlay of the camera agrees


class ImageFeatures(NamedTuple):
    size_wh: tuple[int, int]  # of the resized image
    points: np.ndarray  # (n, 2) ORB keypoints, in its pixels
    descriptors: np.ndarray  # (n, 32)
    thumbnail: np.ndarray


def extract_features(grey: np.ndarray) -> ImageFeatures | None:
    """Return the features of a grey image, or None if it has too few keypoints to be registered."""
    resized = resize_image(grey, min(1, _SIDE / max(grey.shape)))
    if min(resized.shape) < 64:
        return None
    detector = cv2.ORB.create(_MAX_KEYPOINTS, nlevels=3, edgeThreshold=16, fastThreshold=10)
    keypoints, descriptors = detector.detectAndCompute(resized, None)
    if len(keypoints) < _MIN_INLIERS:
        return None
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32)
    return ImageFeatures(resized.shape[::-1], points, descriptors, resize_image(resized, _THUMBNAIL_SCALE))


def estimate_transform(source: ImageFeatures, target: ImageFeatures, min_agreement: float) -> np.ndarray | None:
    """Return the 3x3 affine map from normalized coordinates of `source` to those of `target`, if they overlap.

    Keypoints also match on a burnt-in caption, an endoscope's border or one object pasted on two backgrounds, so
    `min_agreement` of the overlapping region must correlate too.
    """
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source.descriptors, target.descriptors)
    matches = [match for match in matches if match.distance < _MAX_HAMMING_DISTANCE]
    starts = source.points[[match.queryIdx for match in matches]]
    ends = target.points[[match.trainIdx for match in matches]]
    transform = _fit_transform(source, target, starts, ends, min_agreement)
    moving = np.linalg.norm(starts - ends, axis=1) > _INLIER_DISTANCE
    if transform is None and np.count_nonzero(~moving) >= _MIN_INLIERS:  # a caption can outvote the scene
        transform = _fit_transform(source, target, starts[moving], ends[moving], min_agreement)
    return None if transform is None else _scale_transform(transform, source.size_wh, 1 / np.array(target.size_wh))


def _fit_transform(
    source: ImageFeatures, target: ImageFeatures, starts: np.ndarray, ends: np.ndarray, min_agreement: float
) -> np.ndarray | None:
    """Return the 3x3 similarity transform in pixels from `starts` to `ends`, if the thumbnails confirm it."""
    if len(starts) < _MIN_INLIERS:
        return None
    affine, inliers = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=_INLIER_DISTANCE, maxIters=1000)
    if (
        affine is None
        or inliers.sum() < _MIN_INLIERS
        or not 1 / _MAX_SCALE_RATIO < np.hypot(*affine[0, :2]) < _MAX_SCALE_RATIO
    ):
        return None
    if np.median(np.linalg.norm(starts - ends, axis=1)[inliers[:, 0] > 0]) < _INLIER_DISTANCE:
        min_agreement = max(min_agreement, _MIN_STATIC_AGREEMENT)
    similarity = np.vstack([affine, [0, 0, 1]])
    if _measure_agreement(source, target, similarity) >= min_agreement:
        return similarity
    # Oblique views align only under a homography. The similarity is still returned: it is stable when composed.
    near = np.linalg.norm(starts @ affine[:, :2].T + affine[:, 2] - ends, axis=1) < _PARALLAX_DISTANCE
    homography, _ = cv2.findHomography(starts[near], ends[near], cv2.RANSAC, 3, maxIters=300)
    confirmed = homography is not None and _measure_agreement(source, target, homography) >= min_agreement
    return similarity if confirmed else None


def _measure_agreement(source: ImageFeatures, target: ImageFeatures, transform: np.ndarray) -> float:
    """Return the fraction of the textured, non-black overlap whose local correlation is above 0.5."""
    matrix = _scale_transform(transform, (1 / _THUMBNAIL_SCALE,) * 2, (_THUMBNAIL_SCALE,) * 2)
    warped = cv2.warpPerspective(source.thumbnail, matrix, target.thumbnail.shape[::-1])
    visible = (np.minimum(warped, target.thumbnail) > _BLACK_LEVEL).astype(np.uint8)
    overlap = cv2.erode(visible, np.ones((7, 7), np.uint8), borderValue=(0,))
    a, b = (image - cv2.blur(image.astype(np.float32), (5, 5)) for image in (warped, target.thumbnail))
    variance_a, variance_b, covariance = (cv2.blur(product * overlap, (9, 9)) for product in (a * a, b * b, a * b))
    textured = (overlap > 0) & (np.maximum(variance_a, variance_b) > 2)
    correlated = textured & (covariance > 0.5 * np.sqrt(np.maximum(variance_a * variance_b, 1e-6)))
    # The lower bounds keep a logo on a plain sky, or a thin overlap, from deciding.
    return float(correlated.sum() / max(textured.sum(), 0.5 * overlap.sum(), 0.1 * overlap.size))


def _scale_transform(transform: np.ndarray, input_scale: ArrayLike, output_scale: ArrayLike) -> np.ndarray:
    return np.asarray(np.append(output_scale, 1)[:, None] * transform * np.append(input_scale, 1))
