import pytest
from PIL.ExifTags import GPS, Base
from PIL.TiffImagePlugin import IFDRational
from scan.helpers import GPS_TAGS, build_xmp, write_scene

from yolo_ext.io.headers import read_header
from yolo_ext.scan.source.exif import CaptureMetadata, read_capture_metadata

TIME = "2026:01:15 08:30:05"


def write_and_read(path, **metadata):
    write_scene(path, **metadata)
    return read_capture_metadata(path, read_header(path).format)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_every_format_that_carries_exif(tmp_path, suffix):
    actual = write_and_read(tmp_path / f"a{suffix}", time=TIME, gps=GPS_TAGS, tags={Base.OffsetTimeOriginal: "+08:00"})
    assert actual == CaptureMetadata("2026-01-15 08:30:05", "UTC+08:00", 30.5, -114.25, 52.5)


@pytest.mark.parametrize(("reference", "altitude"), [(0, 52.5), (1, -52.5), (2, 52.5), (3, -52.5)])
def test_reference_tags_set_the_signs(tmp_path, reference, altitude):
    gps = GPS_TAGS | {GPS.GPSLatitudeRef: "S", GPS.GPSLongitudeRef: "E", GPS.GPSAltitudeRef: bytes([reference])}
    assert write_and_read(tmp_path / "a.jpg", gps=gps) == CaptureMetadata(None, None, -30.5, 114.25, altitude)


@pytest.mark.parametrize(
    "camera", [{"make": "DJI"}, {"make": "Hasselblad", "xmp": build_xmp('drone-dji:RelativeAltitude="+39.80"')}]
)
def test_dji_coordinates_are_valid_under_status_void(tmp_path, camera):
    gps = GPS_TAGS | {GPS.GPSStatus: "V"}
    assert write_and_read(tmp_path / "a.jpg", gps=gps, **camera) == CaptureMetadata(None, None, 30.5, -114.25, 52.5)


@pytest.mark.parametrize("latitude", [(30.0, 30.0, 0.0), (16777215.0, 16777215.0, 167772.15)])
def test_panasonic_coordinates_are_void_under_status_void(tmp_path, latitude):
    gps = GPS_TAGS | {GPS.GPSStatus: "V", GPS.GPSLatitude: latitude}
    assert write_and_read(tmp_path / "a.jpg", gps=gps, make="Panasonic") == CaptureMetadata()


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize(
    "xmp",
    [
        build_xmp('drone-dji:GpsLatitude="+30.5" drone-dji:GpsLongitude="-114.25" drone-dji:AbsoluteAltitude="-52.5"'),
        build_xmp('drone-dji:GpsLatitude="30.5" drone-dji:GpsLongtitude="-114.25" drone-dji:AbsoluteAltitude="-52.5"'),
        build_xmp('drone-dji:Latitude="30.5" drone-dji:Longitude="-114.25" drone-dji:AbsoluteAltitude="-52.5"'),
        build_xmp(
            'exif:GPSAltitude="105/2" exif:GPSAltitudeRef="1"',
            "<exif:GPSLatitude>30,30.0N</exif:GPSLatitude><exif:GPSLongitude>114,14,60W</exif:GPSLongitude>",
        ),
    ],
    ids=["dji", "dji-misspelt", "dji-short-names", "exif-schema"],
)
def test_position_in_xmp_only(tmp_path, suffix, xmp):
    uninitialized_gps = {GPS.GPSVersionID: bytes(4)}
    expected = CaptureMetadata(None, None, 30.5, -114.25, -52.5)
    assert write_and_read(tmp_path / f"a{suffix}", gps=uninitialized_gps, xmp=xmp) == expected


@pytest.mark.parametrize(
    "xmp",
    [
        build_xmp('drone-dji:GpsLatitude="+0.000" drone-dji:GpsLongitude="+0.000"'),
        build_xmp('drone-dji:GpsLatitude="nan" drone-dji:GpsLongitude="1"'),
        build_xmp('exif:GPSLatitude="1,0N" exif:GPSLongitude="2,0E" exif:GPSStatus="V"'),
        build_xmp(
            "", '<iptc:LocationShown><rdf:li exif:GPSLatitude="1,0N" exif:GPSLongitude="2,0E"/></iptc:LocationShown>'
        ),
        b"<x:xmpmeta",
    ],
    ids=["no-fix", "nan", "void", "nested", "truncated"],
)
def test_invalid_xmp_gives_no_position(tmp_path, xmp):
    assert write_and_read(tmp_path / "a.jpg", xmp=xmp, time=TIME) == CaptureMetadata("2026-01-15 08:30:05")


def test_exif_position_takes_precedence_over_xmp(tmp_path):
    xmp = build_xmp('drone-dji:GpsLatitude="1" drone-dji:GpsLongitude="2" drone-dji:AbsoluteAltitude="3"')
    assert write_and_read(tmp_path / "a.jpg", gps=GPS_TAGS, xmp=xmp) == CaptureMetadata(None, None, 30.5, -114.25, 52.5)


@pytest.mark.parametrize(
    "change",
    [
        {GPS.GPSLatitude: (0.0, 0.0, 0.0), GPS.GPSLongitude: (0.0, 0.0, 0.0)},
        {GPS.GPSStatus: "V"},
        {GPS.GPSLatitude: (IFDRational(0, 0),) * 3},
        {GPS.GPSLatitude: (91.0, 0.0, 0.0)},
        {GPS.GPSLongitudeRef: ""},
    ],
)
def test_a_receiver_without_a_fix_gives_no_position(tmp_path, change):
    assert write_and_read(tmp_path / "a.jpg", time=TIME, gps=GPS_TAGS | change) == CaptureMetadata(
        "2026-01-15 08:30:05"
    )


@pytest.mark.parametrize("time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "=1+1"])
def test_an_unset_clock_gives_no_time(tmp_path, time):
    assert write_and_read(tmp_path / "a.jpg", time=time, gps=GPS_TAGS) == CaptureMetadata(
        None, None, 30.5, -114.25, 52.5
    )


def test_damaged_metadata_gives_nothing(tmp_path):
    path = tmp_path / "a.jpg"
    write_scene(path, time=TIME, gps=GPS_TAGS)
    path.write_bytes(path.read_bytes().replace(b"Exif\0\0MM", b"Exif\0\0??"))
    assert read_capture_metadata(path, "JPEG") == CaptureMetadata()
