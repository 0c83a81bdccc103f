"""Reads sources of images with binary attributes: from a table, label directories or a prepared dataset."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_ext.data.annotations import UNKNOWN, DataWarning, warn_skipped_image
from yolo_ext.data.dataset import read_class_names, read_label_kind, read_yaml
from yolo_ext.data.names import assign_class_ids, normalize_name
from yolo_ext.data.readers.yolo import read_yolo
from yolo_ext.data.sources.listing import SourceListing, collect_warnings
from yolo_ext.data.sources.loading import LoadedSources, ProbeScore, SourceRequest
from yolo_ext.data.sources.matching import ImageIndex
from yolo_ext.errors import InputError
from yolo_ext.io.directories import parse_split_name
from yolo_ext.tasks.multilabel.labels import read_attributes
from yolo_ext.tasks.multilabel.table import TableRow, read_table

FORMATS = ("attributes",)
_LABEL_DIRECTORY_PATTERN = re.compile(r"(.+)[-_ ]labels", re.IGNORECASE)
_PAPER_ATTRIBUTES = {"boundary", "calcification", "direction", "shape"}  # of the DSA-U++ dataset


def probe_sources(request: SourceRequest) -> ProbeScore:
    """A directory such as `day1_labels` may hold boxes, so one not named after a known attribute needs `format=`."""
    is_certain = request.table_path or request.format or any(map(_has_attributes, request.list_sources()))
    return ProbeScore.CERTAIN if is_certain else ProbeScore.UNSUPPORTED


def read_sources(request: SourceRequest) -> LoadedSources:
    """Read the images that have a table row or a label file."""
    listings, table_path = request.list_sources(), request.table_path
    warnings = collect_warnings(listings)
    if table_path:
        images = [image for listing in listings for image in listing.images]
        rows = read_table(table_path, images, set(map(normalize_name, request.drop)), warnings)
    else:
        rows = [row for listing in listings for row in _read_label_rows(listing, warnings)]
    source_names = list(dict.fromkeys(name for row in rows for name in row.values))
    attribute_ids, names = assign_class_ids(source_names, request.rename, request.drop)
    values = _merge_rows(rows, attribute_ids, names)
    splits, skipped_images = ({}, set()) if request.resplit else _collect_splits(rows, warnings)
    reason = f"no row of {table_path} names it" if table_path else "it has no label file"
    annotations = []
    for listing in listings:
        warnings += [warn_skipped_image(f"{image}: {reason}") for image in listing.images if image not in values]
        images = [image for image in listing.images if image in values and image not in skipped_images]
        for item in listing.build_empty_annotations(images, warnings, request.resplit or bool(splits)):
            attributes, split = values[item.image], splits.get(item.image, item.split)
            # The split is stratified by (attribute, value).
            strata = (2 * np.arange(len(attributes)) + attributes)[attributes != UNKNOWN]
            annotations.append(replace(item, attributes=attributes, classes=strata, split=split))
    return LoadedSources(annotations, names, ["attribute"], warnings)


def _has_attributes(listing: SourceListing) -> bool:
    is_prepared = bool(_find_prepared_yamls(listing))
    return is_prepared or any(normalize_name(name) in _PAPER_ATTRIBUTES for name in _group_label_files(listing))


def _find_prepared_yamls(listing: SourceListing) -> list[Path]:
    return [path for path in listing.yamls if read_label_kind(path) == "attributes"]


def _collect_splits(rows: list[TableRow], warnings: list[DataWarning]) -> tuple[dict[Path, str], set[Path]]:
    """Return the split of each image that has one, and the images that are skipped for an invalid split cell.

    In a table that marks only the held-out images, an empty cell is valid, and its image is left to the seeded split.
    """
    splits: dict[Path, str] = {}
    for row in rows:
        if row.split and splits.setdefault(image := row.images[0], row.split) != row.split:
            raise InputError(f"{row.location}: {image.name} is in both {splits[image]} and {row.split}.")
    has_train_split = "train" in splits.values()
    invalid_rows = {row.images[0]: row for row in rows if row.images[0] not in splits and row.split_cell is not None}
    skipped_images = {image for image, row in invalid_rows.items() if has_train_split or row.split_cell}
    for image, row in invalid_rows.items():
        message = f"{row.location}: the split of {image.name} is {row.split_cell!r}, not train, val or test"
        warnings.append(
            warn_skipped_image(message) if image in skipped_images else DataWarning("rows without a split", message)
        )
    return splits, skipped_images


def _merge_rows(rows: list[TableRow], attribute_ids: dict[str, int], names: list[str]) -> dict[Path, np.ndarray]:
    """Return each image's attributes as 0, 1 or `UNKNOWN`. Rows that conflict raise `InputError`."""
    values: dict[Path, np.ndarray] = defaultdict(lambda: np.full(len(names), UNKNOWN))
    for row in rows:
        if len(row.images) > 1:
            raise InputError(f"{row.location} matches both {row.images[0]} and {row.images[1]}. Add the directory.")
        attributes = values[row.images[0]]
        for name, value in row.values.items():
            if (index := attribute_ids.get(name)) is not None and value != UNKNOWN:
                if attributes[index] not in (UNKNOWN, value):
                    raise InputError(f"{row.location}: {row.images[0].name} has {names[index]} as both 0 and 1.")
                attributes[index] = value
    return dict(values)


def _group_label_files(listing: SourceListing) -> dict[str, list[Path]]:
    """Return the text files under each directory such as `shape_labels`, by attribute name."""
    files = defaultdict(list)
    for path in (path for path in listing.files if path.suffix.lower() == ".txt"):
        matches = filter(None, map(_LABEL_DIRECTORY_PATTERN.fullmatch, path.parts[len(listing.root.parts) : -1]))
        if names := [match[1] for match in matches if not parse_split_name([match[1]])]:
            files[names[-1]].append(path)
    return dict(sorted(files.items()))


def _read_label_rows(listing: SourceListing, warnings: list[DataWarning]) -> Iterator[TableRow]:
    """Convert the label files of a prepared dataset, or of label directories, to table rows."""
    for path in _find_prepared_yamls(listing):
        names = read_class_names(read_yaml(path), path)
        for image in listing.images:
            yield TableRow(str(image), [image], dict(zip(names, read_attributes(image, len(names)), strict=True)))
    index = ImageIndex(listing.images)
    for name, files in _group_label_files(listing).items():
        for path in files:
            if images := index.match_label_file(path).images:
                yield TableRow(str(path), images, {name: _read_attribute_value(path, warnings)})
            elif path.stem != "classes":
                warnings.append(DataWarning("labels without an image", str(path)))


def _read_attribute_value(path: Path, warnings: list[DataWarning]) -> int:
    """Return the maximum class id of a YOLO file with one box per lesion, or `UNKNOWN` if it has no box."""
    annotation = read_yolo(path)
    warnings += annotation.warnings
    for shape in annotation.shapes:
        if shape.label not in (0, 1):
            raise InputError(f"{shape.where}: the class id of an attribute must be 0 or 1, got {shape.label}.")
    return max((int(shape.label or 0) for shape in annotation.shapes), default=UNKNOWN)
