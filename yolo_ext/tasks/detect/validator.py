"""`val` on full images: Ultralytics' validator, which here checks the classes and follows the pixel rule."""

from typing import Any

from ultralytics.models.yolo.detect import DetectionValidator

from yolo_ext.data.names import normalize_name
from yolo_ext.errors import InputError
from yolo_ext.metrics.detections import format_names
from yolo_ext.tasks.common.validator import OptimizedValidator
from yolo_ext.tasks.detect.datasets import ResizedImageDataset, build_dataset


class Validator(OptimizedValidator, DetectionValidator):
    def build_dataset(self, img_path: str, mode: str = "val", batch: int | None = None) -> Any:
        return build_dataset(ResizedImageDataset, self.args, self.data, img_path, "val", batch, self.stride)

    def init_metrics(self, model: Any) -> None:
        model_names, data_names = (
            [normalize_name(name) for name in names.values()] for names in (model.names, self.data["names"])
        )
        has_names = not model_names[0].isdecimal() and not self.args.single_cls
        if has_names and len(model_names) != len(data_names) and set(model_names).isdisjoint(data_names):
            raise InputError(
                f"The model finds {format_names(model_names, 3)}, but {self.args.data} labels "
                f"{format_names(data_names, 3)}. Pass another data=, or make the names agree with rename= of "
                "`yolo-ext prepare`."
            )
        for class_id, name in enumerate(model_names if has_names else ()):
            # Ultralytics would score it against another class.
            if name in data_names and data_names[class_id : class_id + 1] != [name]:
                raise InputError(
                    f"{name} is class {class_id} of the model, but {data_names.index(name)} of {self.args.data}, and "
                    "val matches classes by id. `yolo-ext score` and `yolo-ext benchmark` match classes by name."
                )
        super().init_metrics(model)
