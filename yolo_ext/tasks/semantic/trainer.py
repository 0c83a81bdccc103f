"""`train` for `BinarySemanticSegment`."""

from ultralytics.nn.tasks import SemanticSegmentationModel

from yolo_ext.tasks.common.full_image_trainer import FullImageTrainer
from yolo_ext.tasks.semantic.validator import MaskValidator


class MaskTrainer(FullImageTrainer):
    model_cls, validator_class = SemanticSegmentationModel, MaskValidator
