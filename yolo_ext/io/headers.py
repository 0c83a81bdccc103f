"""Reads an image's header without decoding its pixels."""

import re
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from yolo_ext.errors import InputError, optional_module

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jp2", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)
_ORIENTATION_TAG = 274  # in EXIF and TIFF alike
_PILLOW_READERS = {  # by a regular expression for the first bytes of the file
    rb"\xff\xd8": "PIL.JpegImagePlugin.JpegImageFile",
    rb"\x89PNG": "PIL.PngImagePlugin.PngImageFile",
    rb"BM": "PIL.BmpImagePlugin.BmpImageFile",
    rb"RIFF": "PIL.WebPImagePlugin.WebPImageFile",
    rb"....jP  |\xff\x4f\xff\x51": "PIL.Jpeg2KImagePlugin.Jpeg2KImageFile",
    rb"....ftyp(....)*avi[fs]": "PIL.AvifImagePlugin.AvifImageFile",
    rb"....ftyp(he[iv].|m[is]f1)": "pillow_heif.HeifImageFile",
}


class Header(NamedTuple):
    """The metadata that decides how an image is decoded."""

    format: str  # "JPEG", "PNG", "BMP", "WEBP", "JPEG2000", "AVIF", "HEIF" or "TIFF", by content and not by suffix
    stored_wh: tuple[int, int]
    orientation: int  # EXIF code, 1 to 8
    scan_offset: int = 0  # in a JPEG, the offset of the compressed pixels
    chroma_step: tuple[int, int] = (1, 1)  # in a JPEG, the pixels across and down that share one colour sample
    band_count: int = 3  # in a JPEG, 1 for grey and 4 for CMYK

    @property
    def size_wh(self) -> tuple[int, int]:
        """The size of the image after its EXIF rotation."""
        return self.stored_wh[::-1] if self.orientation > 4 else self.stored_wh


def read_header(path: str | Path) -> Header:
    """Read the header of an image, or raise `InputError`."""
    try:
        with open(path, "rb") as file:
            is_tiff = file.peek(2)[:2] in (b"II", b"MM")
            header = _read_tiff_header(file) if is_tiff else _read_pillow_header(file)
        if min(header.stored_wh) < 1:
            raise ValueError("it has no pixels")
    except Exception as error:  # the parsers raise errors of every kind for a damaged file
        raise InputError(f"{path}: unreadable image: {getattr(error, 'strerror', None) or error}") from error
    return header if header.orientation in range(1, 9) else header._replace(orientation=1)


def open_with_pillow(file: BinaryIO) -> Any:
    """Open any format but TIFF, without decoding its pixels.

    `Image.open` refuses more than 179 megapixels, and Ultralytics patches it to pip-install on a bad file.
    """
    signature = file.read(32)
    file.seek(0)
    for pattern, reader in _PILLOW_READERS.items():
        if re.match(pattern, signature, re.DOTALL):
            module_name, _, class_name = reader.rpartition(".")
            package = "pillow-heif" if module_name == "pillow_heif" else "pillow"
            module = optional_module(module_name, class_name.removesuffix("ImageFile").upper(), package)
            return getattr(module, class_name)(file)
    raise ValueError("it is not a JPEG, PNG, BMP, WebP, TIFF, JPEG 2000, AVIF or HEIF file")


def _read_pillow_header(file: BinaryIO) -> Header:
    image = open_with_pillow(file)
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif") or b"")
        orientation = exif.get(_ORIENTATION_TAG, 1)
    except SyntaxError, struct.error:  # damaged metadata does not affect the pixels
        orientation = 1
    chroma_step = image.layer[0][1:3] if image.format == "JPEG" else (1, 1)
    return Header(image.format, image.size, orientation, file.tell(), chroma_step, len(image.getbands()))


def _read_tiff_header(file: BinaryIO) -> Header:
    import tifffile  # slow to import, and most datasets hold no TIFF

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.is_dng:  # its first page is a thumbnail, or sensor data that is not demosaiced
            raise ValueError("DNG holds raw sensor data, which is not supported. Export it as JPEG or TIFF")
        return Header(
            "TIFF", (int(page.imagewidth), int(page.imagelength)), int(page.tags.valueof(_ORIENTATION_TAG, 1))
        )
