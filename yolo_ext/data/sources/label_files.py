"""Reads a source's label files and assigns each annotation to its image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from yolo_ext.data.annotations import DataWarning, warn_skipped_image
from yolo_ext.data.dataset import count_keypoint_columns
from yolo_ext.data.prepared import SIDECARS, get_label_path
from yolo_ext.data.readers.annotation import Annotation
from yolo_ext.data.readers.recognise import FORMAT_SUFFIXES, read_label_file
from yolo_ext.data.sources.listing import SourceListing
from yolo_ext.data.sources.loading import LabelsNotFoundError
from yolo_ext.data.sources.matching import ImageIndex
from yolo_ext.errors import InputError

_COCO_KEY_PATTERN = re.compile(rb'"(image_id|file_name)"')


class _Candidate(NamedTuple):
    annotation: Annotation
    rank: tuple[int, ...]


def assign_annotations(
    listing: SourceListing, format: str | None, warnings: list[DataWarning]
) -> dict[Path, list[Annotation]]:
    """Return the annotations of each image. An image whose labels cannot be read is skipped, not a background.

    Raises:
        InputError: Labels match no image while images have no labels, so those may not be backgrounds.
    """
    index = ImageIndex(listing.images)
    candidates: dict[Path, list[_Candidate]] = {image: [] for image in listing.images}
    skipped: dict[Path, str] = {}
    unmatched = []
    for annotation in _read_annotations(listing, index, format, skipped, warnings):
        path, name = annotation.file, annotation.image_name
        images, rank = index.match_label_file(path) if name is None else index.match_file_name(path, name)
        if len(images) > 1:
            skipped |= dict.fromkeys(images, f"{_describe_annotation(annotation)} could belong to {len(images)} images")
        elif images:
            candidates[images[0]].append(_Candidate(annotation, rank))
        else:
            unmatched.append(annotation)
    labels = {}
    for image, image_candidates in candidates.items():
        try:
            labels[image] = _select_closest_annotations(image_candidates, unmatched)
        except InputError as error:
            skipped[image] = str(error)
    if {annotation.format for group in labels.values() for annotation in group} == {"coco"}:  # COCO lists backgrounds
        skipped = {image: "no COCO file lists it" for image, group in labels.items() if not group} | skipped
    labels = {image: group for image, group in labels.items() if image not in skipped}
    unmatched = [annotation for annotation in unmatched if annotation.shapes]
    _check_unmatched_labels(listing, index, unmatched, labels)
    warnings += [warn_skipped_image(f"{image}: {reason}") for image, reason in skipped.items()]
    warnings += [DataWarning("labels without an image", _describe_annotation(annotation)) for annotation in unmatched]
    return labels


def _read_annotations(
    listing: SourceListing, index: ImageIndex, format: str | None, skipped: dict[Path, str], warnings: list[DataWarning]
) -> Iterator[Annotation]:
    """Yield the annotations of `format`, and add to `skipped` each image whose label file is unreadable."""
    suffixes = {FORMAT_SUFFIXES[format]} if format else set(FORMAT_SUFFIXES.values())
    labelled = [image for image in listing.images if get_label_path(image).is_file()]
    sidecars = {get_label_path(image, kind) for image in labelled for kind in SIDECARS}
    keypoint_columns = max(map(count_keypoint_columns, listing.yamls), default=0)
    for path in (path for path in listing.files if path.suffix.lower() in suffixes and path not in sidecars):
        try:
            annotations = read_label_file(path, warnings, keypoint_columns)
        except InputError as error:
            images = index.match_label_file(path).images
            if not images and path.suffix.lower() == ".json" and _COCO_KEY_PATTERN.search(path.read_bytes()):
                raise  # a corrupt COCO file: the images that it labels are unknown
            if not images and path.suffix.lower() != ".txt":
                warnings.append(DataWarning("unreadable files", str(error)))
            skipped |= dict.fromkeys(images, str(error))
        else:
            yield from (annotation for annotation in annotations if format in (None, annotation.format))


def _select_closest_annotations(candidates: list[_Candidate], unmatched: list[Annotation]) -> list[Annotation]:
    """Select one image's annotations, and append the others to `unmatched`.

    Different names in one COCO file, or in one directory of label files, mean different images. The closest match wins.
    """
    groups = defaultdict(list)
    for candidate in candidates:
        path, is_coco = candidate.annotation.file, candidate.annotation.image_name is not None
        groups[path if is_coco else (path.parent, path.suffix)].append(candidate)
    selected = []
    for group in groups.values():
        best_rank = max(rank for _, rank in group)
        closest = {_describe_annotation(annotation) for annotation, rank in group if rank == best_rank}
        if len(closest) > 1 and best_rank != (1,):  # x.xml and x.jpg.xml both name x.jpg exactly
            raise InputError(f"both {' and '.join(sorted(closest)[:2])} could label it")
        selected += [annotation for annotation, rank in group if rank == best_rank]
        unmatched += [annotation for annotation, rank in group if rank != best_rank]
    return selected


def _check_unmatched_labels(
    listing: SourceListing, index: ImageIndex, unmatched: list[Annotation], labels: dict[Path, list[Annotation]]
) -> None:
    # The label file of an image in an unsupported format, such as x.heic, belongs to no other image.
    label_suffixes = set(FORMAT_SUFFIXES.values())
    other_files = set(listing.files).difference(listing.images) if unmatched else ()
    other_stems = {path.stem for path in other_files if path.suffix.lower() not in label_suffixes}
    unmatched = [annotation for annotation in unmatched if annotation.file.stem not in other_stems]
    unlabelled = [image for image, annotations in labels.items() if not annotations]
    if pair := index.find_pair_in_scope((annotation.file for annotation in unmatched), unlabelled):
        example = next(annotation for annotation in unmatched if annotation.file == pair[0])
        raise (InputError if any(labels.values()) else LabelsNotFoundError)(
            f"Labels that match no image: {len(unmatched)}, such as {_describe_annotation(example)}. "
            f"Images with no labels: {len(unlabelled)}, such as {pair[1]}. They would be trained on as background. "
            "Give each label file the stem of its image, or remove the labels of images that were deleted."
        )


def _describe_annotation(annotation: Annotation) -> str:
    return str(annotation.file) if annotation.image_name is None else f"{annotation.file}: {annotation.image_name}"
