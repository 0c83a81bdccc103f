from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import shapely
import torch
from ultralytics.engine.results import Boxes

from yolo_ext.errors import InputError
from yolo_ext.inference.geojson import georeference, to_geojson


def write_geotiff(path, crs, origin, pixel_size):
    transform = rasterio.Affine(pixel_size[0], 0, origin[0], 0, pixel_size[1], origin[1])
    with rasterio.open(path, "w", "GTiff", 100, 100, 1, dtype="uint8", crs=crs, transform=transform) as file:
        file.write(np.zeros((1, 100, 100), np.uint8))
    return path


def get_geometries(path, boxes):
    rows = torch.tensor([[*box, 0.9, 0] for box in boxes]).reshape(-1, 6)
    result = SimpleNamespace(path=path, names={0: "car"}, boxes=Boxes(rows, (100, 100)))
    return [shapely.geometry.shape(feature["geometry"]) for feature in to_geojson(result)["features"]]


@pytest.mark.parametrize(
    ("crs", "origin", "reason"),
    [
        ('LOCAL_CS["site grid",UNIT["metre",1]]', (10, 10), "is local"),
        ("EPSG:4326", (500_000, 3_400_000), "out of range"),
        ("EPSG:32650", (1e9, 1e9), "outside its projection"),
    ],
)
def test_coordinates_that_cannot_be_converted_are_refused_before_inference(tmp_path, crs, origin, reason):
    with pytest.raises(InputError, match=rf"a\.tif.*{reason}"):
        georeference(write_geotiff(tmp_path / "a.tif", crs, origin, (0.1, -0.1)))


@pytest.mark.parametrize("pixel_height", [-0.001, 0.001])
@pytest.mark.parametrize(("stored", "expected"), [(267, -93), (-93, -93), (117, 117), (-185, 175)])
def test_longitudes_are_within_180_degrees_and_rings_are_anticlockwise(tmp_path, stored, expected, pixel_height):
    path = write_geotiff(tmp_path / "a.tif", "EPSG:4326", (stored, 46), (0.001, pixel_height))
    (polygon,) = get_geometries(path, [(10, 0, 30, 40)])
    assert polygon.bounds[::2] == pytest.approx((expected + 0.01, expected + 0.03), abs=1e-9)
    assert polygon.exterior.is_ccw and polygon.area == pytest.approx(0.02 * 0.04)
    assert get_geometries(path, []) == []


def test_a_box_across_the_antimeridian_is_split(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", "EPSG:4326", (179.5, -16), (1 / 64, -1 / 64))
    across, west, east = get_geometries(path, [(16, 0, 64, 64), (0, 0, 32, 64), (32, 0, 64, 64)])
    assert [part.bounds for part in across.geoms] == [(179.75, -17, 180, -16), (-180, -17, -179.5, -16)]
    assert all(part.exterior.is_ccw for part in across.geoms)
    assert (west.bounds, east.bounds) == ((179.5, -17, 180, -16), (-180, -17, -179.5, -16))
