"""Runs a job over many images on every core, in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from tqdm import tqdm

from yolo_ext.host import set_environment

_LARGE_PIXELS = 64_000_000
_large_image_lock = threading.Lock()


@cache
def count_cores() -> int:
    """Return the number of cores that this process may use, by its affinity mask and its container's quota."""
    with set_environment({"KMP_INIT_AT_FORK": "FALSE"}):  # importing joblib would leave it set
        import joblib

    return int(joblib.cpu_count())


def reserve_memory(size_wh: tuple[int, int]) -> AbstractContextManager[object]:
    """Hold this while an image is decoded, so that only one very large image is in memory at a time."""
    return _large_image_lock if size_wh[0] * size_wh[1] > _LARGE_PIXELS else nullcontext()


@contextmanager
def map_in_threads[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of `job(item)`, in order, with a progress bar. No job is still running after the block.

    Threads are enough, since OpenCV and file writes release the GIL, and they need no fork.
    """
    worker_count = count_cores()
    pool = ThreadPoolExecutor(worker_count)

    def iterate_results() -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(job, item))
            if len(pending) > 4 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        with tqdm(iterate_results(), title, len(items), unit="image", disable=None, leave=False) as bar:
            yield iter(bar)
    finally:
        pool.shutdown(cancel_futures=True)
