"""What a TIFF declares about its bands. A full decode and a windowed read both convert their pixels through it."""

from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np

from yolo_ext.io.pixels import Levels, estimate_levels, to_bgr8

_BGR_NAMES = ("blue", "green", "red")
_GEOREFERENCE_TAGS = ("ModelTiepointTag", "ModelTransformationTag")
_MAX_MASK_PAGE_INDEX = 32  # only overviews precede a mask, whereas a stack of frames may have thousands of pages


class TiffBands(NamedTuple):
    """The meaning of a TIFF's bands. Its methods take HxWxC pixels with every band, as stored."""

    colour_indices: list[int]  # of blue, green and red, or of the one grey or palette band
    palette: np.ndarray | None  # (N, 3) uint8 BGR
    is_inverted: bool  # zero is white
    nodata: float | None
    alpha_index: int | None  # only in a GeoTIFF, where transparency marks the area without data
    mask_page_index: int | None  # GDAL's internal mask

    @classmethod
    def from_tiff(cls, tiff: Any) -> Self | None:
        """Read the tags of a `tifffile.TiffFile`. Return None for a colour space that needs conversion, as CMYK."""
        from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

        page = tiff.pages.first
        is_rgb = page.photometric == PHOTOMETRIC.RGB or (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG  # the codec returns RGB
        )
        palette = None
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = (page.colormap.T[:, ::-1] >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        elif not is_rgb and page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            return None
        elif not is_rgb and page.bitspersample < 8:
            palette = np.linspace([0] * 3, 255, 2**page.bitspersample).round().astype(np.uint8)
        colour_indices = _find_colour_indices(page, is_rgb) if palette is None and page.samplesperpixel >= 3 else [0]
        is_georeferenced = any(tag in page.tags for tag in _GEOREFERENCE_TAGS)
        first_extra_index = page.samplesperpixel - len(page.extrasamples)
        alpha_indices = [
            index
            for index, kind in enumerate(page.extrasamples, first_extra_index)
            if is_georeferenced and kind != EXTRASAMPLE.UNSPECIFIED and index not in colour_indices
        ]
        mask_indices = (
            index
            for index, other in enumerate(islice(tiff.pages, _MAX_MASK_PAGE_INDEX))
            if other.keyframe.is_mask and other.shape == (page.imagelength, page.imagewidth)
        )
        nodata = page.tags.valueof("GDAL_NODATA")
        return cls(
            colour_indices,
            palette,
            page.photometric == PHOTOMETRIC.MINISWHITE,
            float(nodata.replace(",", ".")) if nodata else None,
            next(iter(alpha_indices), None),
            next(mask_indices, None),
        )

    def find_nodata(self, pixels: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Return an HxW mask: every band equals `nodata`, or alpha or the file's HxW internal `mask` is 0."""
        is_nodata = np.full(pixels.shape[:2], self.nodata is not None)
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                for index in set(range(pixels.shape[2])) - {self.alpha_index}:
                    is_nodata &= pixels[..., index] == self.nodata
        if self.alpha_index is not None:
            is_nodata |= pixels[..., self.alpha_index] == 0
        return is_nodata if mask is None else is_nodata | (mask == 0)

    def estimate_levels(self, sample: np.ndarray, mask: np.ndarray | None) -> Levels:
        """Return the levels of the file, from its pixels and its internal mask at `get_sample_stride`."""
        return estimate_levels(sample[~self.find_nodata(sample, mask)][:, self.colour_indices])

    def convert_pixels(self, pixels: np.ndarray, mask: np.ndarray | None, levels: Levels | None) -> np.ndarray:
        """Return uint8 HxWx3 BGR in which no-data is black."""
        if self.palette is None:
            image = to_bgr8(np.dstack([pixels[..., index] for index in self.colour_indices]), levels)
        else:
            image = self.palette.take(pixels[..., 0], axis=0, mode="clip")
        if self.is_inverted:
            image = 255 - image
        if (is_nodata := self.find_nodata(pixels, mask)).any():
            np.copyto(image, 0, where=is_nodata[..., None])
        return image


def _find_colour_indices(page: Any, is_rgb: bool) -> list[int]:
    """Return the indices of blue, green and red: by GDAL's colour interpretation, else by band name, else as RGB."""
    items = []
    with suppress(ElementTree.ParseError):
        items = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA", "")).findall("Item[@sample]")
    for role in ("colorinterp", "description"):
        names = {int(item.attrib["sample"]): (item.text or "").lower() for item in items if item.get("role") == role}
        if names and is_rgb and role == "colorinterp":  # GDAL omits what the photometric tag implies
            names = dict(enumerate(_BGR_NAMES[::-1])) | names
        indices = {name: index for index, name in names.items() if index in range(page.samplesperpixel)}
        if indices.keys() >= set(_BGR_NAMES):
            return [indices[name] for name in _BGR_NAMES]
    return [2, 1, 0]
