"""`predict` and `track` on tiles: Ultralytics' loop, with a `Detector` in place of its network."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from ultralytics.engine.results import Results

from yolo_ext.config import Config
from yolo_ext.errors import InputError
from yolo_ext.inference.detector import Detector
from yolo_ext.inference.geojson import georeference, to_geojson
from yolo_ext.io.output import write_file
from yolo_ext.io.raster import ImageSource, Raster
from yolo_ext.structures import Detections
from yolo_ext.tasks.common.predictor import OptimizedPredictor
from yolo_ext.tasks.common.sources import to_image_list
from yolo_ext.tasks.detect.image_batch import ImageBatch
from yolo_ext.tasks.detect.raster_results import RasterResults


class TiledPredictor(OptimizedPredictor):
    """Not a `DetectionPredictor`, on whose raw output a tracker may run NMS again."""

    task, streams_lists = "detect", True

    def load_runtime(self, config: Config) -> None:
        self.detector = Detector(self.model, config)
        self.config, self.runtime = self.detector.config, self.detector.runtime
        self.model.base_model = True  # or Ultralytics drops `augment` for an export

    def apply_config(self, config: Config) -> None:
        self.detector.configure(config)
        self.config, self.done_warmup = self.detector.config, True

    def setup_source(self, source: Any, stride: int | None = None) -> None:
        super().setup_source(source, stride)
        self._geojson_names: set[str] = set()
        if self.config.geojson:  # refuse before any work is done
            for path in getattr(self.dataset, "files", ["A source that is not a file"]):
                georeference(path)

    def preprocess(self, im: Tensor | list[ImageSource]) -> ImageBatch:
        tracker: Any = self.trackers[0].args if self.args.mode == "track" else None
        # Ultralytics' own tracker also describes an object by its colors, which need no feature map.
        if getattr(tracker, "with_reid", False) and tracker.tracker_type != "ultralytics-tracker":
            raise InputError(
                f"with_reid of {self.args.tracker} reads the feature maps of one full-image pass, which tile= does "
                "not have. Set with_reid: False, or drop tracker=."
            )
        return ImageBatch(to_image_list(im))

    def inference(self, im: ImageBatch, *args: Any, **kwargs: Any) -> list[Detections]:  # type: ignore[override]
        return list(self.detector.detect(im.images))

    def postprocess(self, preds: list[Detections], img: ImageBatch, orig_imgs: Any, **kwargs: Any) -> list[Results]:
        results = []
        for detections, image, path in zip(preds, img.images, self.batch[0], strict=True):
            rows = torch.from_numpy(detections.to_rows()).to(self.device)
            results.append(
                (RasterResults if isinstance(image, Raster) else Results)(image, path, self.model.names, rows)
            )
            if self.config.geojson:
                self._write_geojson(results[-1])
        return results

    def _write_geojson(self, result: Results) -> None:
        name = stem = Path(result.path).stem
        while name in self._geojson_names:
            name = f"{stem}-{len(self._geojson_names) + 1}" if name == stem else f"{name}-2"
        self._geojson_names.add(name)
        write_file(self.save_dir / f"{name}.geojson", json.dumps(to_geojson(result), ensure_ascii=False))
