"""Chooses the images that training tiles are cropped from, and bounds how many are held in memory."""

from collections import deque
from collections.abc import Callable

import numpy as np

from yolo_ext.resources import count_loader_workers

_MIN_QUEUE_LENGTH = 4  # whatever the budget: a mosaic has four tiles
_MAX_QUEUE_LENGTH = 64
_BYTES_PER_PIXEL = 3


class ImagePool:
    """Draws image indices with given probabilities, so that about one pixel is decoded for each pixel that is used.

    A dataset that fits the budget is drawn from freely. A larger one passes through a short queue: a new image enters,
    and the oldest leaves, each time an average image's pixel count has been requested.

    Args:
        probabilities: (N,) of drawing each image. They sum to 1.
        areas: (N,) pixel counts.
        budget_bytes: For the decoded images of all the workers of a loader, each of which has its own pool.
    """

    def __init__(self, probabilities: np.ndarray, areas: np.ndarray, budget_bytes: float) -> None:
        self._cumulative_probabilities, self._budget_pixels = probabilities.cumsum(), budget_bytes / _BYTES_PER_PIXEL
        self._total_area, self._max_area, self._mean_area = areas.sum(), areas.max(), float(probabilities @ areas)
        self._requested_pixels = 0.0
        self.queue: deque[int] = deque()  # stays empty if the dataset fits the budget

    def draw_index(self, rng: np.random.Generator, pixel_count: float) -> int:
        """Return the index of the image to crop `pixel_count` pixels from."""
        budget_pixels = self._budget_pixels / count_loader_workers()  # known only in the worker
        if self._total_area <= budget_pixels:
            return self._draw_from_dataset(rng)
        self._requested_pixels += pixel_count
        if len(self.queue) < _MIN_QUEUE_LENGTH or self._requested_pixels >= self._mean_area:
            self._requested_pixels %= self._mean_area
            self.queue.append(self._draw_from_dataset(rng))
            if len(self.queue) > np.clip(budget_pixels / self._max_area, _MIN_QUEUE_LENGTH, _MAX_QUEUE_LENGTH):
                self.queue.popleft()
        return self.queue[rng.integers(len(self.queue))]

    def _draw_from_dataset(self, rng: np.random.Generator) -> int:
        cumulative = self._cumulative_probabilities
        return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))


class ImageCache[Entry]:
    """Keeps the result of `load(index)` for as long as `pool` can draw that index."""

    def __init__(self, pool: ImagePool, load: Callable[[int], Entry]) -> None:
        self._pool, self._load = pool, load
        self._entries: dict[int, Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Entry:
        if index not in self._entries:
            if self._pool.queue:
                self._entries = {key: entry for key, entry in self._entries.items() if key in self._pool.queue}
            self._entries[index] = self._load(index)
        return self._entries[index]
