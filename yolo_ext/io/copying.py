"""Copies an image into a dataset, in a form that Ultralytics decodes to the same pixels as `read_image`."""

import shutil
from pathlib import Path

from yolo_ext.io.headers import read_header
from yolo_ext.io.images import JPEG_END_MARKER, write_image
from yolo_ext.io.raster import Raster, open_image

_PNG_DEPTH_OFFSET = 24
_TIFF_BLOCK_SIDE = 512


def copy_image(source: Path, directory: Path, stem: str) -> Path:
    """Copy or convert `source` into `directory`, and return the new path."""
    header = read_header(source)
    with source.open("rb") as file:
        is_16_bit = header.format == "PNG" and file.read(_PNG_DEPTH_OFFSET + 1)[_PNG_DEPTH_OFFSET] > 8
        file.seek(-2, 2)
        last_bytes = file.read()
    is_plain = header.format in ("PNG", "BMP", "WEBP") and not is_16_bit and header.orientation == 1
    if header.format == "JPEG" or is_plain:
        target = directory / f"{stem}.{'jpg' if header.format == 'JPEG' else header.format.lower()}"
        shutil.copyfile(source, target)
        if header.format == "JPEG" and last_bytes != JPEG_END_MARKER:
            with target.open("ab") as copy:  # cameras append data; Ultralytics recompresses a JPEG that ends otherwise
                copy.write(JPEG_END_MARKER)
    elif isinstance(image := open_image(source, header, prefer_decoding=True), Raster):
        _write_tiled_tiff(target := directory / f"{stem}.tif", image)
    else:
        write_image(target := directory / f"{stem}.png", image)
    return target


def _write_tiled_tiff(path: Path, raster: Raster) -> None:
    """Write lossless 8-bit RGB one block at a time. Any window of the copy is then cheap to read."""
    import tifffile

    side = _TIFF_BLOCK_SIDE
    blocks = (
        raster[top : top + side, left : left + side][..., ::-1]
        for top in range(0, raster.shape[0], side)
        for left in range(0, raster.shape[1], side)
    )
    tifffile.imwrite(
        path,
        blocks,
        shape=raster.shape,
        dtype=raster.dtype,
        tile=(side, side),
        photometric="rgb",
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        bigtiff=True,
        maxworkers=1,  # with more, tifffile buffers 512 MB of blocks
    )
