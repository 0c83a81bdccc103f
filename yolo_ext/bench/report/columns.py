"""The columns of the summary table, which the charts and a study's means also use."""

from collections.abc import Sequence
from typing import Protocol

from yolo_ext.bench.evaluators import list_evaluator_classes
from yolo_ext.tasks.common.evaluation import Column

SIZE_COLUMNS = (Column("Params (M)", "parameters", unit=1e6), Column("GFLOPs", "gflops"))
MEMORY_COLUMN = Column("Peak memory (MB)", "peak_memory_mb", digits=0)
MODEL_FPS_COLUMN = Column("FPS, model", "model_fps", digits=1)
FPS_COLUMN = Column("FPS, end to end", "fps", digits=1)


class ResultRow(Protocol):
    """A row of a benchmark or of a study."""

    @property
    def name(self) -> str: ...

    def get_metric(self, path: str) -> float | None: ...


def list_columns() -> list[Column]:
    accuracy_columns = [column for evaluator in list_evaluator_classes() for column in evaluator.columns]
    return [*accuracy_columns, *SIZE_COLUMNS, MEMORY_COLUMN, MODEL_FPS_COLUMN, FPS_COLUMN]


def list_filled_columns(rows: Sequence[ResultRow]) -> list[Column]:
    """Return the columns in which at least one row has a value."""
    return [column for column in list_columns() if any(row.get_metric(column.path) is not None for row in rows)]
