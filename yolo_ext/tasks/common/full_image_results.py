"""The base of `Results` subclasses."""

from typing import Any

from ultralytics.engine.results import Results


class FullImageResults(Results):
    def new(self) -> Any:
        """Preserve the subclass through `cpu()`, `numpy()` and indexing, which all call this method."""
        result = super().new()
        result.__class__ = type(self)
        return result
