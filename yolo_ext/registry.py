"""The table of tasks. A row names its parts by their paths under `yolo_ext.tasks`, which are imported on first use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple


class Adapters(NamedTuple):
    """The subclasses of Ultralytics' trainer, validator and predictor that serve a model."""

    trainer: str
    validator: str
    predictor: str


@dataclass(frozen=True)
class Task:
    name: str  # of its directory
    upstream_task: str  # Ultralytics' `task=`
    upstream_model: str  # its class in `ultralytics.nn.tasks`
    label_kind: str  # as a prepared dataset's data.yaml names its labels
    example_model: str
    reader: str  # the module that reads a source directory
    labels: str  # the module that writes, summarizes and draws the labels
    metrics: str  # the `Evaluator` that runs a model on a dataset and scores it
    adapters: Adapters | None  # for a model with Ultralytics' head, on full images
    tiled_adapters: Adapters | None = None
    own_head: str | None = None  # a head layer of this package, which Ultralytics' classes cannot serve
    own_head_adapters: Adapters | None = None
    own_head_loss: str | None = None  # a function from the model to its criterion
    needs_prepared_dataset: bool = False
    has_boxes: bool = False  # whether `conf`, NMS and a `Detector` apply

    def select_adapters(self, is_tiled: bool, has_own_head: bool) -> Adapters | None:
        if is_tiled:
            return self.tiled_adapters
        return self.own_head_adapters if has_own_head else self.adapters


TASKS = (
    Task(
        name="detect",
        upstream_task="detect",
        upstream_model="DetectionModel",
        label_kind="boxes",
        example_model="ms-p2-yolov8s.yaml",
        reader="detect.reader",
        labels="detect.labels",
        metrics="detect.metrics:BoxEvaluator",
        adapters=Adapters("detect.trainer:Trainer", "detect.validator:Validator", "detect.predictor:Predictor"),
        tiled_adapters=Adapters(
            "detect.tiled_trainer:TiledTrainer",
            "detect.tiled_validator:TiledValidator",
            "detect.tiled_predictor:TiledPredictor",
        ),
        has_boxes=True,
    ),
    Task(
        name="semantic",
        upstream_task="semantic",
        upstream_model="SemanticSegmentationModel",
        label_kind="masks",
        example_model="dcss-unet.yaml",
        reader="semantic.reader",
        labels="semantic.labels",
        metrics="semantic.evaluation:MaskEvaluator",
        adapters=Adapters(
            "semantic.upstream_head:SemanticTrainer",
            "semantic.upstream_head:SemanticValidator",
            "semantic.upstream_head:SemanticPredictor",
        ),
        own_head="BinarySemanticSegment",
        own_head_adapters=Adapters(
            "semantic.trainer:MaskTrainer",
            "semantic.validator:MaskValidator",
            "semantic.predictor:MaskPredictor",
        ),
        own_head_loss="semantic.loss:build_criterion",
    ),
    Task(
        name="multilabel",
        upstream_task="classify",
        upstream_model="ClassificationModel",
        label_kind="attributes",
        example_model="dsa-unetpp.yaml",
        reader="multilabel.reader",
        labels="multilabel.labels",
        metrics="multilabel.evaluation:AttributeEvaluator",
        adapters=None,
        own_head="AttributeClassify",
        own_head_adapters=Adapters(
            "multilabel.trainer:AttributeTrainer",
            "multilabel.validator:AttributeValidator",
            "multilabel.predictor:AttributePredictor",
        ),
        own_head_loss="multilabel.loss:build_criterion",
        needs_prepared_dataset=True,
    ),
)


def find_task(**fields: Any) -> Task | None:
    """Return the first task with these values, as in `find_task(label_kind="masks")`. None matches nothing."""
    rows = (task for task in TASKS if all(getattr(task, key) == value is not None for key, value in fields.items()))
    return next(rows, None)


def load_part(path: str) -> Any:
    """Import the module, class or function that a row names."""
    module, _, attribute = path.partition(":")
    return resolve_name(f"yolo_ext.tasks.{module}:{attribute}")  # without the colon, it would hide an ImportError
