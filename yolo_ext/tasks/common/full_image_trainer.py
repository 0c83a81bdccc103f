"""The base of trainers on a `FullImageDataset`. It inherits the loaders and `multi_scale=` from `DetectionTrainer`."""

from typing import Any

import torch
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import LOCAL_RANK
from ultralytics.utils.torch_utils import torch_distributed_zero_first

from yolo_ext.errors import InputError
from yolo_ext.tasks.common.resnet_weights import is_resnet_source, load_resnet
from yolo_ext.tasks.common.trainer import OptimizedTrainer

_UNSUPPORTED_ARGUMENTS = (
    *("mosaic", "mixup", "cutmix", "copy_paste", "perspective", "bgr"),
    *("rect", "single_cls", "classes", "cls_pw"),
)


class FullImageTrainer(OptimizedTrainer, DetectionTrainer):
    """A subclass sets `model_cls` and `validator_class`."""

    def get_dataset(self) -> dict[str, Any]:
        if self.resume:
            self.args.cls_pw = 0.0  # version 1 stored it in a run and ignored it
        for key in _UNSUPPORTED_ARGUMENTS:
            if value := getattr(self.args, key):
                raise InputError(f"{key}={value} does not apply to this model. Remove the argument.")
        if self.args.cache == "disk":
            raise InputError("cache=disk does not apply to this model. Use cache=ram, or remove the argument.")
        self.args.close_mosaic = 0
        return {**super().get_dataset(), "channels": 3}  # the pixel rule gives three channels

    def setup_model(self) -> Any:
        pretrained = self.args.pretrained
        loads_resnet = not self.resume and is_resnet_source(pretrained)
        if loads_resnet:
            self.args.pretrained = True  # Ultralytics would open a string as a checkpoint
        checkpoint = super().setup_model()
        self.args.pretrained = pretrained
        if loads_resnet:
            with torch_distributed_zero_first(LOCAL_RANK):
                load_resnet(self.model, str(pretrained))
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = self.args.dropout
        return checkpoint

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Any:
        return self.validator_class.dataset_class(img_path, self.data, self.args, is_training=mode == "train")

    def plot_training_labels(self) -> None:
        """Skip Ultralytics' plot, which needs boxes. `yolo-ext prepare` draws the labels in its contact sheet."""
