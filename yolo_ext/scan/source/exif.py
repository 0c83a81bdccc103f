"""Reads an image's capture time and GPS position from its EXIF and XMP metadata."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base

from yolo_ext.io.headers import open_with_pillow
from yolo_ext.scan.source.xmp import (
    Properties,
    parse_altitude,
    parse_coordinate,
    parse_dji_coordinates,
    parse_properties,
)

Tags = Mapping[int, Any]
_NEGATIVE_ALTITUDE_REFS = (1, 3, b"\1", b"\3")  # Exif 3.0 added 2 and 3


class CaptureMetadata(NamedTuple):
    """Each field is None when the file lacks it or holds an invalid value."""

    time: str | None = None  # the camera's own clock, as YYYY-MM-DD HH:MM:SS
    zone: str | None = None  # such as UTC+08:00
    latitude: float | None = None
    longitude: float | None = None
    altitude: float | None = None  # metres


def read_capture_metadata(path: Path, image_format: str) -> CaptureMetadata:
    """Read the metadata of an image whose `Header.format` is known. Damaged metadata raises no exception."""
    info = _call_or_none(lambda: _read_info(path, image_format)) or {}
    tags, gps = _call_or_none(lambda: _read_tags(path, image_format, info)) or ({}, {})
    xmp = _call_or_none(lambda: parse_properties(info.get("xmp") or tags[Base.XMLPacket])) or {}
    is_dji = str(tags.get(Base.Make)).upper().startswith("DJI") or any(name.startswith("dji:") for name in xmp)
    return CaptureMetadata(
        _call_or_none(lambda: _parse_time(tags)),
        _call_or_none(lambda: datetime.strptime(tags[Base.OffsetTimeOriginal].strip("\0 "), "%z").tzname()),
        *_select_position(gps, xmp, is_dji),
    )


def _call_or_none[Value](read: Callable[[], Value]) -> Value | None:
    try:
        return read()
    except Exception:  # a tag may be absent, or hold anything of any type
        return None


def _read_info(path: Path, image_format: str) -> Mapping[Any, Any]:
    """Return Pillow's `Image.info`. A TIFF has its metadata in tags, and may have a pixel format that Pillow lacks."""
    if image_format == "TIFF":
        return {}
    with path.open("rb") as file:
        return dict(open_with_pillow(file).info)


def _read_tags(path: Path, image_format: str, info: Mapping[Any, Any]) -> tuple[Tags, Tags]:
    """Return the main and Exif IFDs merged, and the GPS IFD."""
    exif = Image.Exif()
    with path.open("rb") as file:
        if image_format == "TIFF":
            exif.load_from_fp(file)
        else:
            exif.load(info.get("exif") or b"")
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}, exif.get_ifd(ExifTags.IFD.GPSInfo)


def _parse_time(tags: Tags) -> str:
    text = tags.get(Base.DateTimeOriginal) or tags.get(Base.DateTimeDigitized) or tags[Base.DateTime]
    return datetime.strptime(text[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S").isoformat(" ")


def _select_position(gps: Tags, xmp: Properties, is_dji: bool) -> tuple[float | None, float | None, float | None]:
    """Return the first valid (latitude, longitude, altitude) of EXIF, DJI's XMP and XMP's EXIF schema.

    `GPSStatus=V` marks a measurement as void, except that DJI's cameras write it beside valid coordinates.
    """
    xmp_gps = _call_or_none(lambda: _convert_to_gps_tags(xmp)) or {}
    dji_altitude = _call_or_none(lambda: float(xmp["dji:absolutealtitude"]))
    candidates = [
        (_call_or_none(lambda: _parse_coordinates(gps, is_dji)), _call_or_none(lambda: _parse_altitude(gps))),
        (_call_or_none(lambda: parse_dji_coordinates(xmp)), dji_altitude),
        (_call_or_none(lambda: _parse_coordinates(xmp_gps, is_dji)), _call_or_none(lambda: _parse_altitude(xmp_gps))),
    ]
    for coordinates, altitude in candidates:
        if coordinates and any(coordinates) and abs(coordinates[0]) <= 90 and abs(coordinates[1]) <= 180:
            altitude = dji_altitude if altitude is None else altitude
            altitude = round(altitude, 2) if altitude is not None and abs(altitude) < 100_000 else None
            return round(coordinates[0], 7), round(coordinates[1], 7), altitude
    return None, None, None


def _convert_to_gps_tags(xmp: Properties) -> Tags:
    gps: dict[int, Any] = {GPS.GPSStatus: xmp.get("exif:gpsstatus")}
    gps[GPS.GPSLatitude], gps[GPS.GPSLatitudeRef] = parse_coordinate(xmp["exif:gpslatitude"])
    gps[GPS.GPSLongitude], gps[GPS.GPSLongitudeRef] = parse_coordinate(xmp["exif:gpslongitude"])
    gps[GPS.GPSAltitude], gps[GPS.GPSAltitudeRef] = _call_or_none(lambda: parse_altitude(xmp)) or (None, None)
    return gps


def _parse_coordinates(gps: Tags, ignore_status: bool) -> tuple[float, float] | None:
    if str(gps.get(GPS.GPSStatus)).startswith("V") and not ignore_status:
        return None
    latitude = _convert_to_degrees(gps[GPS.GPSLatitude]) * {"N": 1, "S": -1}[gps[GPS.GPSLatitudeRef][0].upper()]
    longitude = _convert_to_degrees(gps[GPS.GPSLongitude]) * {"E": 1, "W": -1}[gps[GPS.GPSLongitudeRef][0].upper()]
    return latitude, longitude


def _convert_to_degrees(components: Iterable[Any]) -> float:
    return sum(float(component) / 60**index for index, component in enumerate(components))


def _parse_altitude(gps: Tags) -> float:
    metres = float(gps[GPS.GPSAltitude])
    return -abs(metres) if gps.get(GPS.GPSAltitudeRef) in _NEGATIVE_ALTITUDE_REFS else metres
