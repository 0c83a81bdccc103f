import numpy as np
import pytest

from yolo_ext.training import image_cache
from yolo_ext.training.image_cache import ImageCache, ImagePool


def draw_images(budget_bytes):
    """Return the cache, the drawn indices and the loaded ones, for 100 images of 3,000 bytes."""
    loaded, rng = [], np.random.default_rng(0)
    pool = ImagePool(np.repeat([0.015, 0.005], 50), np.full(100, 1000.0), budget_bytes)
    cache = ImageCache(pool, lambda index: loaded.append(index) or index)
    return cache, np.array([cache[pool.draw_index(rng, 100)] for _ in range(30_000)]), loaded


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_large_dataset_keeps_its_probabilities_and_decodes_one_pixel_for_each_used(worker_count, monkeypatch):
    monkeypatch.setattr(image_cache, "count_loader_workers", lambda: worker_count)
    cache, drawn, loaded = draw_images(30_000 * worker_count)
    assert 5 < len(cache) <= 10 and 2000 < len(loaded) < 3010
    assert (drawn < 50).mean() == pytest.approx(0.75, abs=0.03)


def test_a_dataset_within_the_budget_is_decoded_once():
    _, drawn, loaded = draw_images(300_000)
    assert sorted(loaded) == list(range(100))
    assert (drawn < 50).mean() == pytest.approx(0.75, abs=0.01)
