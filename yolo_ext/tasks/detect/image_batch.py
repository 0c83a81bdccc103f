from typing import NamedTuple

from yolo_ext.io.raster import ImageSource


class ImageBatch(NamedTuple):
    """Images at their own size, where Ultralytics' loops pass on a tensor. They read only its `shape`."""

    images: list[ImageSource]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        height, width = self.images[0].shape[:2]
        return len(self.images), 3, height, width
