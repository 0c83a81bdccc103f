"""Reads sources of images and box labels, in any supported format and directory layout."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from yolo_ext.data.annotations import DataWarning, ImageAnnotations, check_object_count, warn_skipped_image
from yolo_ext.data.names import assign_class_ids, make_sort_key
from yolo_ext.data.prepared import attach_polygons, get_label_path, read_ignored
from yolo_ext.data.readers.annotation import Annotation, Shape, skipped_row
from yolo_ext.data.readers.recognise import FORMAT_SUFFIXES, LOOKED_FOR
from yolo_ext.data.readers.yolo import check_polygons
from yolo_ext.data.sources.declarations import ClassNameIndex
from yolo_ext.data.sources.label_files import assign_annotations
from yolo_ext.data.sources.listing import SourceListing, collect_warnings, format_causes
from yolo_ext.data.sources.loading import LabelsNotFoundError, LoadedSources, ProbeScore, SourceRequest
from yolo_ext.data.sources.transforms import build_annotations, fit_to_image
from yolo_ext.errors import InputError
from yolo_ext.io.headers import Header

FORMATS = tuple(FORMAT_SUFFIXES)


class _LabelledImage(NamedTuple):
    """An image and its shapes in pixels, labelled with class names, since ids depend on all sources."""

    image: Path
    size_wh: tuple[int, int]
    shapes: list[Shape]
    split: str | None
    visdrone_file: Path | None


class _Source(NamedTuple):
    images: list[_LabelledImage]
    declared_names: list[str]  # in order; the shapes may use other names too
    formats: list[str]


def probe_sources(request: SourceRequest) -> ProbeScore:
    """Any source may have box labels, but they are never in a table."""
    return ProbeScore.UNSUPPORTED if request.table_path else ProbeScore.POSSIBLE


def read_sources(request: SourceRequest) -> LoadedSources:
    """Read the boxes of all sources, and merge their classes by case-insensitive name.

    Declared classes keep their order; the others follow in alphabetical order.
    """
    listings = request.list_sources()
    warnings = collect_warnings(listings)
    sources = [_read_source(listing, request, warnings) for listing in listings]
    class_ids, names = assign_class_ids(_collect_class_names(sources), request.rename, request.drop)
    annotations = [_convert_image(item, class_ids, warnings) for source in sources for item in source.images]
    formats = list(dict.fromkeys(name for source in sources for name in source.formats))
    return LoadedSources(annotations, names, formats, warnings)


def _collect_class_names(sources: Sequence[_Source]) -> list[str]:
    """List the declared names, then the used ones. Of two spellings of a used name, the more frequent is first."""
    shapes = (shape for source in sources for item in source.images for shape in item.shapes)
    counts = Counter(str(shape.label) for shape in shapes if shape.label is not None)
    used_names = sorted(counts, key=lambda name: (make_sort_key(name), -counts[name]))
    return [name for source in sources for name in source.declared_names] + used_names


def _convert_image(item: _LabelledImage, class_ids: dict[str, int], warnings: list[DataWarning]) -> ImageAnnotations:
    """Replace class names by ids, and remove the shapes of dropped classes. Ignored regions are kept."""
    shapes = [
        shape if shape.label is None else shape._replace(label=class_ids[str(shape.label)])
        for shape in item.shapes
        if shape.label is None or shape.label in class_ids
    ]
    annotations = build_annotations(item.image, item.size_wh, shapes, warnings)
    return replace(annotations, split=item.split, visdrone_file=item.visdrone_file)


def _read_source(listing: SourceListing, request: SourceRequest, warnings: list[DataWarning]) -> _Source:
    first_warning_index = len(warnings)
    labels = assign_annotations(listing, request.format, warnings)
    annotations = [annotation for group in labels.values() for annotation in group]
    yolo_annotations = [annotation for annotation in annotations if annotation.format == "yolo" and annotation.shapes]
    check_polygons([shape for annotation in yolo_annotations for shape in annotation.shapes])
    _resolve_class_ids(yolo_annotations, ClassNameIndex(listing.files, listing.yamls))
    images = list(_load_images(listing, labels, warnings, request.resplit))
    if not any(shape.label is not None for item in images for shape in item.shapes):
        raise LabelsNotFoundError(_explain_missing_labels(listing.root, images, warnings[first_warning_index:]))
    name_lists = {id(annotation.names): annotation.names for annotation in annotations}.values()
    formats = sorted({annotation.format for annotation in annotations if annotation.shapes})
    return _Source(images, [name for names in name_lists for name in names], formats)


def _explain_missing_labels(root: Path, images: list[_LabelledImage], warnings: list[DataWarning]) -> str:
    if any(item.shapes for item in images):
        return f"Every object in {root} is an ignored region, such as one with iscrowd=1 in COCO."
    if warnings:
        return f"No label in {root} is usable:{format_causes(warnings)}"
    return (
        f"No labels found in {root}. Looked for {LOOKED_FOR}, then for masks with the stem of an image. "
        "Pass a table of attributes as labels=TABLE."
    )


def _resolve_class_ids(annotations: list[Annotation], name_index: ClassNameIndex) -> None:
    """Replace YOLO class ids by names in place: `class_0`, `class_1`... where a name is undeclared or empty."""
    groups = defaultdict(list)
    for annotation in annotations:
        groups[name_index.get_names(annotation.file)].append(annotation)
    for declared_names, group in groups.items():
        locations = {int(shape.label or 0): shape.where for annotation in group for shape in annotation.shapes}
        unnamed_ids = [class_id for class_id, name in enumerate(declared_names) if not name and class_id in locations]
        if unnamed_ids and max(locations) < len(declared_names) - declared_names.count(""):
            raise InputError(
                f"{locations[unnamed_ids[0]]}: class {unnamed_ids[0]} is an empty line in the list of class names. "
                "Name that class, or delete the line if the id refers to the next name."
            )
        names = tuple(name or f"class_{i}" for i, name in enumerate(declared_names or [""] * (max(locations) + 1)))
        for annotation in group:
            shapes, annotation.shapes, annotation.names = annotation.shapes, [], names
            for shape in shapes:
                if (class_id := int(shape.label or 0)) < len(names):
                    annotation.shapes.append(shape._replace(label=names[class_id]))
                else:
                    reason = f"class id {class_id} is out of range for {len(names)} names"
                    annotation.warnings.append(skipped_row(shape.where, reason))


def _load_images(
    listing: SourceListing, labels: dict[Path, list[Annotation]], warnings: list[DataWarning], resplit: bool
) -> Iterator[_LabelledImage]:
    for image, header, split in listing.read_headers(labels, warnings, resplit):
        formats = dict.fromkeys(annotation.format for annotation in labels[image] if annotation.shapes)
        if len(formats) > 1:
            raise InputError(
                f"{image} is labelled in several formats. Choose one: format={' or format='.join(formats)}"
            )
        try:
            yield _load_image(image, header, labels[image], split, warnings)
        except InputError as error:
            warnings.append(warn_skipped_image(str(error) if str(image) in str(error) else f"{image}: {error}"))


def _load_image(
    image: Path, header: Header, annotations: list[Annotation], split: str | None, warnings: list[DataWarning]
) -> _LabelledImage:
    shapes, visdrone_file = [], None
    for annotation in annotations:
        warnings += annotation.warnings
        file_shapes = fit_to_image(annotation, header, warnings)
        if annotation.format == "visdrone":
            visdrone_file = annotation.file
        elif annotation.file == get_label_path(image):  # a prepared dataset may have sidecar files
            file_shapes = attach_polygons(image, header.size_wh, file_shapes)
            ignored_regions = read_ignored(image, header.size_wh).tolist()
            file_shapes += [Shape(None, str(image), tuple(box)) for box in ignored_regions]
            visdrone_file = path if (path := get_label_path(image, "visdrone")).is_file() else None
        shapes += file_shapes
    check_object_count(len(shapes), image)
    if not shapes and (row_warnings := [warning for annotation in annotations for warning in annotation.warnings]):
        raise InputError(f"every row of its labels is invalid; the first is {row_warnings[0].message}")
    return _LabelledImage(image, header.size_wh, shapes, split, visdrone_file)
