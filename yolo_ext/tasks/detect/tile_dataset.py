"""Training inputs that are cropped from the full-resolution images: the pixel work for `TileSampler`'s geometry."""

from copy import copy
from typing import Any

import numpy as np
from ultralytics.utils.instance import Instances

from yolo_ext.io.images import PADDING_VALUE, blank_regions
from yolo_ext.io.raster import ImageSource, crop_tile, open_image
from yolo_ext.resources import get_cache_budget
from yolo_ext.tasks.detect.datasets import FullResolutionDataset
from yolo_ext.training.augment import parse_scale_range
from yolo_ext.training.image_cache import ImageCache
from yolo_ext.training.tile_sampler import ImageSummary, TileSample, TileSampler

CACHE_BYTES = 2 * 2**30  # of decoded images, shared among a loader's workers


class TileDataset(FullResolutionDataset):
    """Each item is a new random input, whatever its index.

    The sampler replaces Ultralytics' `scale`, `translate` and `mosaic`. Those crop after labelling, so they would clip
    a diagonal cable's box instead of its polygon, and keep truncated boxes that the label rules drop.
    """

    first_epoch = 0  # part of the seed, so that a resumed run does not repeat the tiles of its first epoch

    def __init__(self, *args: Any, hyp: Any, **kwargs: Any) -> None:
        super().__init__(*args, hyp=hyp, **kwargs)
        self.sampler = TileSampler(
            [_summarize_label(label) for label in self.labels],
            self.get_annotations,
            self.data["nc"],
            self.imgsz,
            hyp.tile_scale,
            parse_scale_range(hyp.scale),
            get_cache_budget() if hyp.cache else CACHE_BYTES,
        )
        self.metadata = self.sampler.metadata
        self.image_cache = ImageCache(self.sampler.pool, self._open_image)

    def __len__(self) -> int:
        return self.sampler.epoch_length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(self.transforms(self.get_image_and_label(index)))

    def build_transforms(self, hyp: Any) -> Any:
        """Ultralytics calls it again, with `mosaic` set to 0, for `close_mosaic`."""
        self.mosaic_probability = hyp.mosaic
        upstream_hyp = copy(hyp)
        upstream_hyp.mosaic = upstream_hyp.scale = upstream_hyp.translate = 0.0
        transforms = super().build_transforms(upstream_hyp)
        if not (hyp.degrees or hyp.shear or hyp.perspective):
            transforms[0].transforms.clear()  # even an identity warp drops boxes that are very small or very thin
        return transforms

    def get_image_and_label(self, index: int, full: bool = False) -> dict[str, Any]:
        rng = np.random.default_rng([np.random.randint(2**31), self.first_epoch])  # Ultralytics seeds `np.random`
        shape = (self.imgsz, self.imgsz)
        canvas, samples = np.full((*shape, 3), PADDING_VALUE, np.uint8), []
        for region in self.sampler.sample_regions(rng, self.mosaic_probability):
            samples.append(self.sampler.sample_tile(rng, region))
            self._paste_tile(canvas, samples[-1])  # before the next draw can evict its image
        boxes = np.concatenate([sample.boxes + sample.destination[[0, 1, 0, 1]] for sample in samples])
        no_segments = np.zeros((0, 1000, 2), np.float32)
        return {
            "im_file": self.im_files[samples[0].image_index],
            "img": canvas,
            "ori_shape": shape,
            "resized_shape": shape,
            "ratio_pad": (1.0, 1.0),
            "cls": np.concatenate([sample.classes for sample in samples]).astype(np.float32)[:, None],
            "instances": Instances(boxes.astype(np.float32), no_segments, bbox_format="xyxy", normalized=False),
        }

    def _paste_tile(self, canvas: np.ndarray, sample: TileSample) -> None:
        left, top, right, bottom = sample.destination
        crop = crop_tile(self.image_cache[sample.image_index], sample.tile, sample.scale)
        destination = canvas[top:bottom, left:right]
        destination[:] = crop[: bottom - top, : right - left]
        blank_regions(destination, sample.masked_regions, sample.boxes)

    def _open_image(self, index: int) -> ImageSource:
        return open_image(self.im_files[index])


def _summarize_label(label: dict[str, Any]) -> ImageSummary:
    """Convert an entry of `YOLODataset.labels`, whose boxes are normalized xywh."""
    size_wh = label["shape"][::-1]
    return ImageSummary(size_wh, label["cls"].astype(int).ravel(), (label["bboxes"][:, 2:] * size_wh).max(1))
