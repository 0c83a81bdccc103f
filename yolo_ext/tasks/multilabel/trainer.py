"""`train` for `AttributeClassify`."""

from ultralytics.nn.tasks import ClassificationModel

from yolo_ext.tasks.common.full_image_trainer import FullImageTrainer
from yolo_ext.tasks.multilabel.validator import AttributeValidator


class AttributeTrainer(FullImageTrainer):
    model_cls, validator_class = ClassificationModel, AttributeValidator
