"""Synthetic source directories, and readers of what a scan writes."""

import csv

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from yolo_ext.data.synthetic import draw_scene

OUTPUTS = ("images.csv", "detections.csv", "positions.geojson", "report.html")
# 30.5 N, 114.25 W, 52.5 m
GPS_TAGS = {
    GPS.GPSLatitudeRef: "N",
    GPS.GPSLatitude: (30.0, 30.0, 0.0),
    GPS.GPSLongitudeRef: "W",
    GPS.GPSLongitude: (114.0, 14.0, 60.0),
    GPS.GPSAltitude: 52.5,
}


def write_scene(path, seed=0, size_wh=(160, 128), time=None, gps=None, tags=None, make=None, xmp=None):
    """Write a synthetic scene, and return its ground-truth boxes."""
    pixels, boxes, _ = draw_scene(np.random.default_rng(seed), size_wh)
    exif = Image.Exif()
    if time or tags:
        exif[IFD.Exif] = ({Base.DateTimeOriginal: time} if time else {}) | (tags or {})
    if gps:
        exif[IFD.GPSInfo] = gps
    if make:
        exif[Base.Make] = make
    if xmp and path.suffix == ".tif":
        exif[Base.XMLPacket] = xmp
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., ::-1]).save(path, exif=exif.tobytes(), quality=95, **({"xmp": xmp} if xmp else {}))
    return boxes


def build_xmp(attributes="", elements=""):
    return f"""<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
        <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
        <rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
        xmlns:iptc="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" {attributes}>{elements}</rdf:Description>
        </rdf:RDF></x:xmpmeta><?xpacket end="w"?>\0""".encode()


def build_command(arguments):
    return ["scan", *(f"{key}={value}" for key, value in arguments.items())]


def fill_source(directory, count):
    for seed in range(count):
        write_scene(directory / f"cam{seed % 2}" / f"{seed:02d}.jpg", seed)
    return directory


def read_table(out, name="images.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_statuses(out):
    rows = read_table(out)
    assert len({row["path"] for row in rows}) == len(rows)
    return {row["path"]: row["status"] for row in rows}


def read_tables(out):
    return [(out / name).read_bytes() for name in OUTPUTS[:3]]


def take_snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
