"""Reads sources of images and masks, in the directory layouts of the public segmentation datasets."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_ext.data.annotations import DataWarning, ImageAnnotations, warn_skipped_image
from yolo_ext.data.dataset import read_class_names, read_yaml
from yolo_ext.data.names import assign_class_ids
from yolo_ext.data.sources.listing import SourceListing, collect_warnings, format_causes
from yolo_ext.data.sources.loading import LabelsNotFoundError, LoadedSources, ProbeScore, SourceRequest
from yolo_ext.data.sources.matching import ImageIndex
from yolo_ext.errors import InputError
from yolo_ext.io.parallel import map_in_threads, reserve_memory
from yolo_ext.tasks.semantic.masks import read_mask

FORMATS = ("masks",)
_MASK_DIRECTORY_PATTERN = re.compile(
    r"(.*[-_ ])?(masks?|ground[-_ ]?truths?)([-_ ].*)?"
    r"|((train|val|test)[a-z]*[-_ ])?(gts?|annotations?|labels?|segmentation(s|class)?)",
    re.IGNORECASE,
)
_MASK_SUFFIX_PATTERN = re.compile(r"[-_ ](mask|segmentation|seg|gt)([-_ ]\w+|\d*)$")


def probe_sources(request: SourceRequest) -> ProbeScore:
    """Masks are never certain: detection datasets often include them, and boxes are first in the registry."""
    return ProbeScore.UNSUPPORTED if request.table_path else ProbeScore.POSSIBLE


def read_sources(request: SourceRequest) -> LoadedSources:
    """Read the images that have a valid mask. The first source names the foreground class."""
    listings = request.list_sources(include_masks=True)
    warnings = collect_warnings(listings)
    annotations = [item for listing in listings for item in _read_source(listing, warnings, request.resplit)]
    if request.drop:
        raise InputError("drop= cannot apply to masks, which have one class.")
    _, names = assign_class_ids([_read_foreground_name(listings[0])], request.rename, ())
    return LoadedSources(annotations, names, ["mask"], warnings)


def _read_source(listing: SourceListing, warnings: list[DataWarning], resplit: bool) -> list[ImageAnnotations]:
    masks_by_image = _pair_masks(listing.images, warnings)
    if not any(masks_by_image.values()):
        raise LabelsNotFoundError(f"No image in {listing.root} has a mask with its stem.{format_causes(warnings)}")
    warnings += [warn_skipped_image(f"{image}: it has no mask") for image, masks in masks_by_image.items() if not masks]
    unlabelled = listing.build_empty_annotations(filter(masks_by_image.get, masks_by_image), warnings, resplit)
    candidates = [replace(item, masks=tuple(masks_by_image[item.image])) for item in unlabelled]
    annotations = []
    with map_in_threads(_validate_masks, candidates, "Reading masks") as results:
        for item, mask_warnings in results:
            annotations += [item] if item else []
            warnings += mask_warnings
    return annotations


def _read_foreground_name(listing: SourceListing) -> str:
    """Return the class of the first YAML that has `names`, if it has exactly one."""
    path = next((path for path in listing.yamls if "names" in read_yaml(path)), None)
    names = read_class_names(read_yaml(path), path) if path else []
    return names[0] if len(names) == 1 else "foreground"


def _pair_masks(paths: list[Path], warnings: list[DataWarning]) -> dict[Path, list[Path]]:
    """Partition the image files `paths` into images and masks, and return the masks of each image."""
    root_depth = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    stems = {path.stem.casefold() for path in paths}

    def is_mask(path: Path) -> bool:
        base_stem = _strip_mask_suffix(path.stem)
        has_mask_suffix = base_stem != path.stem.casefold() and base_stem in stems
        return has_mask_suffix or any(map(_MASK_DIRECTORY_PATTERN.fullmatch, path.parts[root_depth:-1]))

    masks, images = [path for path in paths if is_mask(path)], [path for path in paths if not is_mask(path)]
    masks_by_image = _match_by_key(images, masks, _strip_mask_suffix)
    if not any(masks_by_image.values()):  # as in 7.tif and p7.tif, or image_7.png and mask_7.png
        masks_by_image = _match_by_key(images, masks, lambda stem: re.sub(r"^\D+(?=\d)", "", _strip_mask_suffix(stem)))
    matched_masks = {mask for group in masks_by_image.values() for mask in group}
    warnings += [DataWarning("masks without an image", str(mask)) for mask in masks if mask not in matched_masks]
    return masks_by_image


def _strip_mask_suffix(stem: str) -> str:
    return _MASK_SUFFIX_PATTERN.sub("", stem.casefold())


def _match_by_key(images: list[Path], masks: list[Path], get_key: Callable[[str], str]) -> dict[Path, list[Path]]:
    """Assign each mask to all images of one directory that have its key: a frame may be both a TIFF and a PNG."""
    by_key_path = defaultdict(list)
    for image in images:
        by_key_path[image.with_name(f"{get_key(image.stem)}.png")].append(image)
    index, masks_by_image = ImageIndex(by_key_path), {image: list[Path]() for image in images}
    for mask in masks if images else ():
        groups = [by_key_path[path] for path in index.find_by_stem(mask.with_name(f"{get_key(mask.stem)}.png"))]
        if len(groups) > 1:
            raise InputError(f"{mask} could be the mask of {groups[0][0]} or of {groups[1][0]}.")
        candidates = groups[0] if groups else []
        for image in [image for image in candidates if image.stem == mask.stem] or candidates:
            masks_by_image[image].append(mask)
    return masks_by_image


def _validate_masks(annotations: ImageAnnotations) -> tuple[ImageAnnotations | None, list[DataWarning]]:
    """Return `annotations` with `classes` set to [0] if there is a foreground, or None if a mask is invalid."""
    warnings: list[DataWarning] = []
    try:
        if len(directories := sorted({str(mask.parent) for mask in annotations.masks})) > 1:
            raise InputError(f"{annotations.image}: it has masks in both {directories[0]} and {directories[1]}")
        with reserve_memory(annotations.size_wh):
            has_foreground = read_mask(annotations.masks, annotations.size_wh, warnings).any()
    except InputError as error:
        return None, [warn_skipped_image(str(error))]
    return replace(annotations, classes=np.zeros(int(has_foreground), np.int64)), warnings
