"""Lists the files of one source, and reads the header and the predefined split of each image."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolo_ext.data.annotations import MIN_IMAGE_SIDE, DataWarning, ImageAnnotations, warn_skipped_image
from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepared import find_mask, get_label_path
from yolo_ext.data.readers.annotation import Annotation
from yolo_ext.data.sources.declarations import CLASS_NAME_FILES, find_dataset_yamls, read_predefined_splits
from yolo_ext.errors import InputError
from yolo_ext.io.directories import MARKER, walk_files
from yolo_ext.io.headers import IMAGE_SUFFIXES, Header, read_header

_UNSUPPORTED_IMAGE_SUFFIXES = (".dng", ".gif", ".dcm")
_MAX_CAUSES = 5


@dataclass(frozen=True)
class SourceListing:
    """The files of a source, and the images and dataset YAMLs among them."""

    root: Path
    files: list[Path]
    images: list[Path]
    yamls: list[Path]
    warnings: list[DataWarning]  # about the files that are skipped

    def read_headers(
        self, labels: Mapping[Path, Sequence[Annotation]], warnings: list[DataWarning], resplit: bool
    ) -> Iterator[tuple[Path, Header, str | None]]:
        """Yield (image, header, predefined split) for each valid image of `labels`. No pixels are decoded.

        The split is None if `resplit`, or if the source assigns none.
        """
        splits = {} if resplit else read_predefined_splits(self.root, self.files, self.yamls, labels, warnings)
        has_train_split = "train" in splits.values()
        for image in labels:
            try:
                if has_train_split and image not in splits:
                    raise InputError(f"{image}: it is in none of the source's splits; resplit=True would use it")
                header = read_header(image)
                if min(header.size_wh) < MIN_IMAGE_SIDE:
                    raise InputError(f"{image}: a side is under {MIN_IMAGE_SIDE} pixels")
            except InputError as error:
                warnings.append(warn_skipped_image(str(error)))
            else:
                yield image, header, splits.get(image)

    def build_empty_annotations(
        self, images: Iterable[Path], warnings: list[DataWarning], resplit: bool
    ) -> list[ImageAnnotations]:
        """Return annotations with a size and a split, but no labels, for each valid image of `images`."""
        headers = self.read_headers(dict.fromkeys(images, ()), warnings, resplit)
        return [ImageAnnotations(image, header.size_wh, split=split) for image, header, split in headers]


def list_source(source: Path, excluded_directory: Path | None = None, include_masks: bool = False) -> SourceListing:
    """List a directory, or the dataset that a YAML describes.

    Args:
        source: The directory or YAML.
        excluded_directory: A directory that is not searched.
        include_masks: Whether to list the mask directories too.
    """
    path = Path(os.path.abspath(source))
    if path.is_dir():
        root, files = path, list(walk_files(path, excluded_directory, include_masks))
        yamls = find_dataset_yamls(files)
    elif path.suffix.lower() in (".yaml", ".yml") and path.exists():
        paths = (Path(os.path.abspath(image)) for split in read_dataset(path).splits.values() for image in split)
        root, files, yamls = path.parent, list(dict.fromkeys(paths)), [path]
        files += [mask for mask in map(find_mask, files) if mask] if include_masks else _list_label_files(files)
    else:
        raise InputError(f"source={source} is not a directory or a dataset YAML.")
    warnings = list(_warn_skipped_files(files))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        suffixes = ", ".join(sorted(IMAGE_SUFFIXES))
        raise InputError(f"No images found in {source}. Looked for {suffixes} files.{format_causes(warnings)}")
    return SourceListing(root, files, images, yamls, warnings)


def collect_warnings(listings: Iterable[SourceListing]) -> list[DataWarning]:
    """Return a new list of the warnings of all `listings`, to which a reader appends its own."""
    return [warning for listing in listings for warning in listing.warnings]


def format_causes(warnings: list[DataWarning]) -> str:
    """Format the first `warnings` as indented lines, to append to an error message."""
    return "".join(f"\n  {warning.message}" for warning in warnings[:_MAX_CAUSES])


def _list_label_files(images: list[Path]) -> list[Path]:
    """List the label files of `images`, and those in the same directories that have the stem of no other file."""
    files = [path for path in map(get_label_path, images) if path.is_file()]
    for directory in dict.fromkeys(image.parent for image in images):
        stems = {path.stem for path in directory.glob("*") if path.suffix != ".txt"}
        label_files = sorted(get_label_path(directory / "image.jpg").parent.glob("[!.]*.txt"))
        files += [path for path in label_files if path.stem not in stems and path.name.lower() not in CLASS_NAME_FILES]
    return list(dict.fromkeys(files))


def _warn_skipped_files(files: list[Path]) -> Iterator[DataWarning]:
    for path in files:
        if path.name == MARKER:
            yield DataWarning("earlier outputs skipped", f"{path.parent}: to use it, pass it as a separate source")
        elif path.suffix.lower() in _UNSUPPORTED_IMAGE_SUFFIXES:
            yield warn_skipped_image(f"{path}: convert it to JPEG or PNG")
