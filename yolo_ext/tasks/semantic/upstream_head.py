"""The adapters for the semantic head of Ultralytics. They apply `Config`, as those of DCSS-UNet do."""

from ultralytics.models.yolo import semantic

from yolo_ext.tasks.common.predictor import OptimizedPredictor
from yolo_ext.tasks.common.trainer import OptimizedTrainer
from yolo_ext.tasks.common.validator import OptimizedValidator


class SemanticValidator(OptimizedValidator, semantic.SemanticSegmentationValidator):
    pass


class SemanticTrainer(OptimizedTrainer, semantic.SemanticSegmentationTrainer):
    validator_class = SemanticValidator


class SemanticPredictor(OptimizedPredictor, semantic.SemanticSegmentationPredictor):
    pass
