"""The polygons of objects as Shapely geometries, and their adapter to the label rules of `tiling.clipping`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from yolo_ext.tiling.policy import MASK_STRIP_LENGTH, POLYLINE_WIDTH

type ObjectPolygon = BaseGeometry
"""The area that an object covers, in image pixels: a valid polygon or multipolygon."""


def make_polygon(points: np.ndarray | Sequence[Sequence[float]], closed: bool = True) -> ObjectPolygon:
    """Build it from the (K, 2) xy vertices of a polygon, which may intersect itself, or of a polyline."""
    if closed and len(points) > 2:
        polygon = shapely.make_valid(shapely.Polygon(points))
        if polygon.area > 0:
            return polygon.buffer(0)  # drops the line segments that `make_valid` leaves
    return shapely.LineString(points).buffer(POLYLINE_WIDTH / 2, cap_style="flat", join_style="bevel")


class PolygonShape(NamedTuple):
    """Implements `tiling.clipping.PolygonGeometry`."""

    polygon: ObjectPolygon

    @property
    def area(self) -> float:
        return float(self.polygon.area)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return self.polygon.bounds

    def clip(self, tile: np.ndarray) -> PolygonShape:
        return PolygonShape(self.polygon.intersection(shapely.box(*tile.tolist())).buffer(0))  # drops lines and points

    def compute_diameter(self) -> float:
        return 2 * shapely.minimum_bounding_radius(self.polygon)

    def cover_with_boxes(self) -> np.ndarray:
        left, top, right, bottom = self.bounds
        if right - left >= bottom - top:
            starts = np.arange(left, right, MASK_STRIP_LENGTH)
            strips = shapely.box(starts, top, starts + MASK_STRIP_LENGTH, bottom)
        else:
            starts = np.arange(top, bottom, MASK_STRIP_LENGTH)
            strips = shapely.box(left, starts, right, starts + MASK_STRIP_LENGTH)
        parts = shapely.get_parts(shapely.intersection(self.polygon, strips))
        return np.asarray(shapely.bounds(parts[shapely.area(parts) > 0]), np.float32)


def make_shapes(polygons: Mapping[int, ObjectPolygon]) -> dict[int, PolygonShape]:
    return {index: PolygonShape(polygon) for index, polygon in polygons.items()}
