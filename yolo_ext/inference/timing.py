"""The time that each stage of inference takes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

STAGES = ("decode", "plan", "crop", "forward", "merge")


@dataclass
class StageTimer:
    """Totals since the timer was created. `merge` includes NMS, and `forward` the wait for the device."""

    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    input_counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # network inputs by (height, width)

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - start
