from typing import Any

from ultralytics.engine.results import Results

from yolo_ext.io.raster import make_thumbnail

PLOT_SIDE = 4096
_MAX_LABELS = 1000  # more would hide the image, and take longer to draw than to detect


class RasterResults(Results):
    """The `Results` of an image that is read by window. Boxes are in its own pixels; plots are of a thumbnail."""

    def new(self) -> RasterResults:
        result = RasterResults(self.orig_img, self.path, self.names, speed=self.speed)
        result.save_dir = self.save_dir
        return result

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("img") is not None:
            return super().plot(*args, **kwargs)
        if len(self) > _MAX_LABELS:
            kwargs |= {"labels": False, "conf": False, "line_width": kwargs.get("line_width") or 1}
        thumbnail = make_thumbnail(self.orig_img, PLOT_SIDE)
        result = Results(thumbnail, self.path, self.names)
        if self.boxes is not None:
            rows = self.boxes.data * 1
            rows[:, :4] *= max(thumbnail.shape[:2]) / max(self.orig_shape)
            result.update(rows)
        return result.plot(*args, **kwargs)
