"""Detections on a georeferenced TIFF as GeoJSON."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from yolo_ext.errors import InputError
from yolo_ext.io.raster import INSTALL_HINT, open_dataset


def georeference(path: str | Path) -> tuple[Any, Any]:
    """Return a TIFF's coordinate system and its pixel-to-map transform.

    Raises:
        InputError: The file has none, or its pixels cannot be converted to longitude and latitude.
    """
    if not find_spec("rasterio"):
        raise InputError(f"GeoJSON needs rasterio: {INSTALL_HINT}")
    if Path(path).suffix.lower() in (".tif", ".tiff"):
        with open_dataset(path) as file:
            if file.crs and not file.transform.is_identity:
                _project_pixels(np.array([[file.width / 2, file.height / 2]]), file.crs, file.transform, path)
                return file.crs, file.transform
    raise InputError(f"{path} is not a georeferenced TIFF, so its boxes have no longitude and latitude.")


def to_geojson(result: Any) -> dict[str, Any]:
    """One image's `Results` as a FeatureCollection of boxes in longitude and latitude (WGS 84)."""
    crs, transform = georeference(result.path)
    boxes = result.boxes.cpu().numpy()
    corners = boxes.xyxy.astype(float)[:, [0, 1, 0, 3, 2, 3, 2, 1]].reshape(-1, 2)
    rings = _project_pixels(corners, crs, transform, result.path).reshape(-1, 4, 2)
    features = [
        {
            "type": "Feature",
            "geometry": _build_geometry(ring),
            "properties": {"class": int(label), "name": result.names[int(label)], "confidence": round(score, 5)},
        }
        for ring, label, score in zip(rings, boxes.cls.tolist(), boxes.conf.tolist(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _project_pixels(points: np.ndarray, crs: Any, transform: Any, path: str | Path) -> np.ndarray:
    """Convert (N, 2) pixel xy to longitude in [-180, 180) and latitude."""
    from rasterio import warp

    message = f"{path}: its coordinates cannot be converted to longitude and latitude, which geojson=True needs"
    east, north = np.reshape(transform, (3, 3))[:2] @ np.vstack([points.T, np.ones(len(points))])
    try:
        longitudes, latitudes = np.array(warp.transform(crs, "EPSG:4326", east, north))
    except Exception as error:  # rasterio does not export the classes of GDAL's errors
        reason = "they are outside its projection" if crs.is_projected else "its coordinate system is local"
        raise InputError(f"{message}: {reason}. Assign the correct coordinate system to the file.") from error
    if not ((np.abs(longitudes) <= 540) & (np.abs(latitudes) <= 90.001)).all():  # as metres that are declared degrees
        raise InputError(f"{message}: they are out of range for {crs}.")
    return np.column_stack([(longitudes + 180) % 360 - 180, latitudes])


def _build_geometry(corners: np.ndarray) -> dict[str, Any]:
    """Return (4, 2) corners as RFC 7946 asks: anticlockwise, and split in two where they cross the antimeridian."""
    polygons = [corners]
    if np.ptp(corners[:, 0]) > 180:
        unwrapped = shapely.Polygon(np.column_stack([corners[:, 0] % 360, corners[:, 1]]))
        parts = {offset: unwrapped & shapely.box(offset / 2, -90, offset / 2 + 180, 90) for offset in (0, 360)}
        polygons = [shapely.get_coordinates(part)[:-1] - (offset, 0) for offset, part in parts.items() if part.area]
    rings = []
    for polygon in polygons:
        x, y = (polygon - polygon[0]).T
        ring = np.vstack([polygon, polygon[0]]).round(9).tolist()
        rings.append([ring if x[:-1] @ y[1:] >= x[1:] @ y[:-1] else ring[::-1]])
    if len(rings) == 1:
        return {"type": "Polygon", "coordinates": rings[0]}
    return {"type": "MultiPolygon", "coordinates": rings}
