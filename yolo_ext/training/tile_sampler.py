"""Samples the geometry of training tiles: the image, the position, the scale and the labels. It reads no pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.data.polygons import PolygonShape, make_shapes
from yolo_ext.tiling import policy
from yolo_ext.tiling.boxes import compute_box_areas
from yolo_ext.tiling.clipping import ClippedLabels, clip_boxes, clip_labels
from yolo_ext.tiling.metadata import TilingMetadata
from yolo_ext.training.image_cache import ImageCache, ImagePool


class ImageSummary(NamedTuple):
    """What the sampler must know of every image before it reads any annotation file."""

    size_wh: tuple[int, int]
    classes: np.ndarray  # (N,) int
    object_lengths: np.ndarray  # (N,) the longer side of each box, in image pixels


class TileSample(NamedTuple):
    """One tile of a training input. All boxes are xyxy."""

    image_index: int
    tile: np.ndarray  # (4,) in image pixels
    scale: float  # network pixels per image pixel
    destination: np.ndarray  # (4,) in the input; the scaled tile is cropped to its size
    boxes: np.ndarray  # (N, 4) in network pixels from the destination's top left corner
    classes: np.ndarray  # (N,)
    masked_regions: np.ndarray  # (M, 4) like `boxes`: ignored regions, and objects without a label


class _SourceImage(NamedTuple):
    annotations: ImageAnnotations
    shapes: dict[int, PolygonShape]
    max_scales: np.ndarray  # (N,) at which a small tile holds each object; infinite for one that is learnt in parts


class TileSampler:
    """Positions most tiles on an object, with a bias to rare classes. `tiling.policy` has its constants.

    Args:
        images: The summary of each image.
        load_annotations: Returns the annotations of the image with a given index.
        class_count: Of the dataset.
        tile_size: The side of a training input, in network pixels.
        base_scale: Network pixels per image pixel.
        scale_range: Of the random factor on `base_scale`.
        cache_bytes: The budget of decoded images, which limits the images that successive tiles come from.

    Attributes:
        epoch_length: The number of inputs that would cover every image once.
        metadata: The tiling that a model learns from these samples.
        pool: Holds the indices of the images that the next tiles can come from.
    """

    def __init__(
        self,
        images: Sequence[ImageSummary],
        load_annotations: Callable[[int], ImageAnnotations],
        class_count: int,
        tile_size: int,
        base_scale: float,
        scale_range: tuple[float, float],
        cache_bytes: float,
    ) -> None:
        self._load_annotations, self._scale_range = load_annotations, scale_range
        areas = np.array([image.size_wh for image in images], float).prod(1)
        self.epoch_length = int(np.maximum(areas * (base_scale / tile_size) ** 2, 1).sum().round())

        lengths = np.concatenate([image.object_lengths for image in images])
        large_count = np.count_nonzero(lengths * base_scale > policy.LARGE_OBJECT_LENGTH * tile_size)
        has_many_large = large_count > policy.MIN_LARGE_OBJECT_FRACTION * len(lengths)
        self.metadata = TilingMetadata(tile_size, base_scale, bool(has_many_large and scale_range[0] <= 0.5))

        class_counts = np.bincount(np.concatenate([image.classes for image in images]), minlength=class_count)
        self._class_weights = np.maximum(class_counts, 1) ** policy.CLASS_WEIGHT_EXPONENT
        weights = np.array([self._class_weights[image.classes].sum() for image in images])
        object_probabilities = policy.OBJECT_TILE_FRACTION * weights / max(weights.sum(), 1e-12)
        probabilities = object_probabilities + (1 - object_probabilities.sum()) * areas / areas.sum()
        self._object_probabilities = object_probabilities / probabilities  # given the image
        self.pool = ImagePool(probabilities, areas, cache_bytes)
        self._sources = ImageCache(self.pool, self._load_source)

    def sample_regions(self, rng: np.random.Generator, mosaic_probability: float) -> np.ndarray:
        """Return the xyxy regions of an input that each get a tile: all of it, or the four of a mosaic."""
        side = self.metadata.tile_size
        if rng.random() >= mosaic_probability:
            return np.array([(0, 0, side, side)])
        low, high = (quarters * side // 4 for quarters in policy.MOSAIC_CENTER_QUARTERS)
        x, y = rng.integers(low, high, 2)
        return np.array([(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)])

    def sample_tile(self, rng: np.random.Generator, region: np.ndarray) -> TileSample:
        """Return a tile that fills the xyxy `region` of an input, or lies inside it if the image is too small."""
        region_wh, base_scale = region[2:] - region[:2], self.metadata.scale
        scale = base_scale * rng.uniform(*self._scale_range)
        image_index = self.pool.draw_index(rng, region_wh.prod() / scale**2)
        annotations, shapes, max_scales = self._sources[image_index]
        object_index = self._sample_object(rng, annotations, self._object_probabilities[image_index])
        if object_index is not None and scale > max_scales[object_index]:
            scale = max_scales[object_index] * rng.uniform(*policy.FITTED_SCALE_RANGE)
            scale = max(scale, base_scale * policy.MIN_FITTED_SCALE)
        tile_wh = (region_wh / scale).astype(int).clip(1, annotations.size_wh)
        origin = self._sample_origin(rng, annotations, object_index, tile_wh)
        tile = np.concatenate([origin, origin + tile_wh])

        scaled_wh = np.array([round(side * scale) for side in tile_wh.tolist()]).clip(1, region_wh)
        offset = region[:2] + rng.integers(region_wh - scaled_wh + 1)
        labels = clip_labels(annotations.boxes, shapes, tile)
        if self.metadata.is_small:
            labels = _drop_truncated_labels(labels, annotations.boxes, max_scales < scale)
        masked_regions = np.concatenate([labels.unlabelled_regions, clip_boxes(annotations.ignored, tile)])
        gain, destination = np.tile(scaled_wh / tile_wh, 2), np.concatenate([offset, offset + scaled_wh])
        classes = annotations.classes[labels.indices]
        return TileSample(image_index, tile, scale, destination, labels.boxes * gain, classes, masked_regions * gain)

    def _sample_object(self, rng: np.random.Generator, annotations: ImageAnnotations, probability: float) -> int | None:
        """With `probability`, return the index of an object to position the tile on."""
        weights = self._get_object_weights(annotations)
        if not len(weights) or rng.random() >= probability:
            return None
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def _sample_origin(
        self, rng: np.random.Generator, annotations: ImageAnnotations, object_index: int | None, tile_wh: np.ndarray
    ) -> np.ndarray:
        """Return a tile's top left corner: uniform, or such that the tile holds as much of the object as it can."""
        max_origin = annotations.size_wh - tile_wh
        if object_index is None:
            return rng.integers(max_origin + 1)
        low, high = annotations.boxes[object_index].reshape(2, 2)
        if object_index in annotations.polygons and (high - low > tile_wh).any():  # most of a cable's box is background
            point = annotations.polygons[object_index].boundary.interpolate(rng.random(), normalized=True)
            low = high = np.array(point.coords[0])
        fractions = rng.random((policy.POSITION_CANDIDATES, 1, 2))
        origins = (high - tile_wh + fractions * (low - high + tile_wh)).round().clip(0, max_origin)
        centers = (annotations.boxes[:, :2] + annotations.boxes[:, 2:]) / 2
        is_inside = ((centers > origins) & (centers < origins + tile_wh)).all(2)
        return np.asarray(origins[(is_inside @ self._get_object_weights(annotations)).argmax(), 0], int)

    def _get_object_weights(self, annotations: ImageAnnotations) -> np.ndarray:
        return self._class_weights[annotations.classes]

    def _load_source(self, image_index: int) -> _SourceImage:
        annotations, metadata = self._load_annotations(image_index), self.metadata
        lengths = (annotations.boxes[:, 2:] - annotations.boxes[:, :2]).max(1).clip(1)
        max_scales = policy.MAX_FITTED_LENGTH * metadata.tile_size / lengths
        max_scales[list(annotations.polygons)] = np.inf  # a thin cable would vanish at a lower scale
        is_fitted = metadata.is_small & (max_scales >= metadata.scale * policy.MIN_FITTED_SCALE)
        return _SourceImage(annotations, make_shapes(annotations.polygons), np.where(is_fitted, max_scales, np.inf))


def _drop_truncated_labels(labels: ClippedLabels, boxes: np.ndarray, is_oversized: np.ndarray) -> ClippedLabels:
    """Drop the truncated boxes of the objects that a lower scale shows complete, and mask no unlabelled region.

    As labels, they teach a model to draw boxes over any roof. Masked, they take much of a small tile's context.
    """
    visible_areas, areas = compute_box_areas(labels.boxes), compute_box_areas(boxes[labels.indices])
    keep = ~is_oversized[labels.indices] | (visible_areas >= policy.MIN_FITTED_VISIBLE * areas)
    return ClippedLabels(labels.indices[keep], labels.boxes[keep], labels.unlabelled_regions[:0])
