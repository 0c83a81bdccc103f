"""Parses the GPS position in an XMP packet: DJI's properties, or those of XMP's EXIF schema."""

from collections.abc import Mapping
from xml.etree import ElementTree

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_PREFIXES = {"{http://www.dji.com/drone-dji/1.0/": "dji", "{http://ns.adobe.com/exif/1.0/": "exif"}
Properties = Mapping[str, str]


def parse_properties(packet: bytes) -> Properties:
    """Return the top-level properties of those two schemas by lower-case name, such as `dji:gpslatitude`.

    A nested property is skipped: in IPTC's `LocationShown`, for example, it is not the camera's position.
    """
    properties = {}
    for rdf in ElementTree.fromstring(packet.strip(b"\0 \r\n")).iter(f"{_RDF}RDF"):
        for description in rdf:
            for tag, value in [*description.items(), *((child.tag, child.text or "") for child in description)]:
                namespace, _, name = tag.partition("}")
                if namespace in _PREFIXES:
                    properties[f"{_PREFIXES[namespace]}:{name.lower()}"] = value.strip()
    return properties


def parse_dji_coordinates(xmp: Properties) -> tuple[float, float]:
    """Return (latitude, longitude) in degrees. The names vary by model, and `GpsLongtitude` is DJI's spelling."""
    latitude = xmp.get("dji:gpslatitude") or xmp["dji:latitude"]
    longitude = xmp.get("dji:gpslongitude") or xmp.get("dji:gpslongtitude") or xmp["dji:longitude"]
    return float(latitude), float(longitude)


def parse_coordinate(text: str) -> tuple[list[str], str]:
    """Split `51,13.64N` or `51,13,38N` into its sexagesimal components and its hemisphere."""
    return text[:-1].split(","), text[-1]


def parse_altitude(xmp: Properties) -> tuple[float, int]:
    """Return the values of `GPSAltitude`, a rational such as `1542/13`, and `GPSAltitudeRef`."""
    numerator, _, denominator = xmp["exif:gpsaltitude"].partition("/")
    return float(numerator) / float(denominator or 1), int(xmp.get("exif:gpsaltituderef", 0))
