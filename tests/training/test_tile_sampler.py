"""The sampler on annotations alone: none of these images exists."""

from pathlib import Path

import numpy as np
import pytest

from yolo_ext.data.annotations import ImageAnnotations
from yolo_ext.training.tile_sampler import ImageSummary, TileSampler

BOXES = np.float32([[100, 100, 120, 116], [400, 300, 424, 310]])
LARGE_IMAGE = ImageAnnotations(Path("large.jpg"), (900, 600), BOXES, np.int64([0, 1]))
SMALL_IMAGE = ImageAnnotations(Path("small.jpg"), (40, 30), np.float32([[5, 5, 25, 20]]), np.int64([0]))


def make_sampler(images, base_scale=1.0, scale_range=(0.5, 1.5)):
    summaries = [
        ImageSummary(image.size_wh, image.classes, (image.boxes[:, 2:] - image.boxes[:, :2]).max(1)) for image in images
    ]
    return TileSampler(summaries, images.__getitem__, 2, 128, base_scale, scale_range, 10**9)


@pytest.mark.parametrize("mosaic_probability", [0, 1])
def test_tiles_lie_in_their_image_and_region_and_their_labels_map_back(mosaic_probability):
    images, rng = [LARGE_IMAGE, SMALL_IMAGE], np.random.default_rng(0)
    sampler, label_count = make_sampler(images, base_scale=0.8), 0
    for _ in range(100):
        regions = sampler.sample_regions(rng, mosaic_probability)
        assert len(regions) == 1 + 3 * mosaic_probability
        assert (regions[:, 2:] - regions[:, :2]).prod(1).sum() == 128**2
        for region in regions:
            sample = sampler.sample_tile(rng, region)
            image, tile, destination = images[sample.image_index], sample.tile, sample.destination
            assert 0.4 <= sample.scale <= 1.2
            assert tile.min() >= 0 and (tile[2:] <= image.size_wh).all()
            assert (destination[:2] >= region[:2]).all() and (destination[2:] <= region[2:]).all()
            assert destination[2:] - destination[:2] == pytest.approx((tile[2:] - tile[:2]) * sample.scale, abs=0.5)
            for box, class_id in zip(sample.boxes, sample.classes, strict=True):
                expected = image.boxes[class_id].clip(tile[[0, 1, 0, 1]], tile[[2, 3, 2, 3]]) - tile[[0, 1, 0, 1]]
                assert box == pytest.approx(expected * sample.scale, abs=0.51)
                label_count += 1
    assert label_count > 80


def test_an_epoch_covers_each_image_once_and_has_at_least_one_tile_for_each():
    assert make_sampler([LARGE_IMAGE, SMALL_IMAGE], base_scale=2).epoch_length == round(1800 * 1200 / 128**2 + 1)


def test_images_without_objects_are_sampled_by_area():
    images = [ImageAnnotations(Path("a.jpg"), (300, 300)), ImageAnnotations(Path("b.jpg"), (900, 300))]
    sampler, rng = make_sampler(images), np.random.default_rng(0)
    indices = [sampler.sample_tile(rng, np.array([0, 0, 128, 128])).image_index for _ in range(1000)]
    assert np.mean(indices) == pytest.approx(0.75, abs=0.04)
