"""The metadata that a source declares: its predefined splits, and the names of its class ids."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from yolo_ext.data.annotations import SPLITS, DataWarning
from yolo_ext.data.dataset import list_split_images, read_class_names, read_yaml
from yolo_ext.data.readers.annotation import Annotation, read_text
from yolo_ext.errors import InputError
from yolo_ext.io.directories import parse_split_name

type AnnotationsByImage = Mapping[Path, Sequence[Annotation]]
type ImagesBySplit = dict[str, set[Path]]
CLASS_NAME_FILES = ("classes.txt", "labels.txt", "predefined_classes.txt")
_SPLIT_LIST_FILES = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt")
_DATASET_KEY_PATTERN = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:names|nc)[ \t]*:", re.MULTILINE)


def find_dataset_yamls(files: list[Path]) -> list[Path]:
    """Return the `files` that are dataset YAMLs. One that cannot be parsed raises `InputError`."""
    yamls = []
    for path in (path for path in files if path.suffix.lower() in (".yaml", ".yml")):
        try:
            document = read_yaml(path)
        except InputError:
            if path.stem.lower() in ("data", "dataset") or _DATASET_KEY_PATTERN.search(path.read_bytes()):
                raise
            continue
        train = document.get("train")
        has_train_path = isinstance(train, str | list) and str(train).lower() not in ("true", "false")
        if "names" in document or (has_train_path and document.keys() & {"nc", "val", "test"}):
            yamls.append(path)
    return yamls


class ClassNameIndex:
    """Maps each YOLO label file to the class names of the nearest YAML or names file."""

    def __init__(self, files: list[Path], yamls: list[Path]) -> None:
        self._by_parent: dict[Path, list[Path]] = defaultdict(list)
        self._by_ancestor: dict[Path, list[Path]] = defaultdict(list)
        name_files = [path for path in files if path.name.lower() in CLASS_NAME_FILES or path.suffix == ".names"]
        keys = {"names"} if name_files else {"names", "nc"}
        for path in [*(path for path in yamls if keys & read_yaml(path).keys()), *name_files]:
            self._by_parent[path.parent].append(path)
            for directory in path.parents:
                self._by_ancestor[directory].append(path)
        self._yamls = set(yamls)
        self._cache: dict[Path, tuple[str, ...]] = {}

    def get_names(self, label_file: Path) -> tuple[str, ...]:
        """Return the names by class id, or () if the source declares none. An empty line gives an empty name."""
        if label_file.parent not in self._cache:
            self._cache[label_file.parent] = self._resolve_names(label_file)
        return self._cache[label_file.parent]

    def _resolve_names(self, label_file: Path) -> tuple[str, ...]:
        indexes = (self._by_parent, self._by_ancestor)
        groups = (index[directory] for index in indexes for directory in label_file.parents if directory in index)
        nearest: list[Path] = next(groups, [])
        nearest = [path for path in nearest if path in self._yamls] or nearest
        path_by_names = {self._read_names(path): path for path in nearest}
        if len(path_by_names) > 1:
            paths = " and ".join(map(str, path_by_names.values()))
            raise InputError(f"{paths} list different classes; keep one of them")
        return next(iter(path_by_names), ())

    def _read_names(self, path: Path) -> tuple[str, ...]:
        names = read_class_names(read_yaml(path), path) if path in self._yamls else read_text(path).splitlines()
        while names and not names[-1].strip():
            names.pop()
        return tuple(name.strip() for name in names)


def read_predefined_splits(
    root: Path, files: list[Path], yamls: list[Path], labels: AnnotationsByImage, warnings: list[DataWarning]
) -> dict[Path, str]:
    """Return the split of each image of `labels` that has one.

    The precedence is: dataset YAMLs, lists such as `ImageSets/Main/val.txt`, COCO file names, directory names.
    """
    images = list(labels)
    by_split = (
        _read_yaml_splits(yamls, images, warnings) or _read_list_splits(files, images) or _infer_splits(root, labels)
    )
    is_train_missing = "train" not in by_split and set(images).difference(*by_split.values())
    if is_train_missing and (path := next((path for path in yamls if "train" in read_yaml(path)), None)):
        raise InputError(f"{path}: `train` lists no image of {root}; correct it, or pass resplit=True")
    if by_split.get("train") == by_split.get("val") and "test" not in by_split:  # `val` equals `train`: no split
        return {}
    splits: dict[Path, str] = {}
    for split in reversed(SPLITS):
        for image in sorted(by_split.get(split, ())):
            if splits.setdefault(image, split) != split:
                warnings.append(DataWarning("images listed in two splits", f"{image}: kept in {splits[image]} only"))
    return splits


def _read_yaml_splits(yamls: list[Path], images: list[Path], warnings: list[DataWarning]) -> ImagesBySplit:
    """A split whose path does not exist is an error, unless the other splits contain all `images`."""
    by_path = {os.path.abspath(image): image for image in images}
    by_split: ImagesBySplit = defaultdict(set)
    errors = []
    for path in yamls:
        document = read_yaml(path)
        for split in filter(document.get, SPLITS):
            try:
                members = map(os.path.abspath, list_split_images(document, path, split))
                by_split[split].update(by_path[member] for member in members if member in by_path)
            except InputError as error:
                errors.append(error)
    if errors and set(images).difference(*by_split.values()):
        raise InputError(f"{errors[0]}, or pass resplit=True for a new split") from errors[0]
    warnings += [DataWarning("splits not found", str(error)) for error in errors]
    return {split: members for split, members in by_split.items() if members}


def _read_list_splits(files: list[Path], images: list[Path]) -> ImagesBySplit:
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.stem].append(image)
    by_split: ImagesBySplit = defaultdict(set)
    for path in files:
        if path.name.lower() not in _SPLIT_LIST_FILES:
            continue
        if "ImageSets" in path.parts and path.parent.name not in ("ImageSets", "Main"):
            continue  # the lists of VOC's other tasks
        for line in read_text(path).splitlines():
            entry = Path(line.strip().replace("\\", "/"))
            matches = by_stem.get(entry.name) or by_stem.get(entry.stem, [])
            if len(matches) > 1:
                matches = [image for image in matches if image.parent.name == entry.parent.name]
            by_split[str(parse_split_name([path.stem]))].update(matches)
    return {split: members for split, members in by_split.items() if members}


def _infer_splits(root: Path, labels: AnnotationsByImage) -> ImagesBySplit:
    """Infer each image's split from the name of its COCO file, or else from its directories."""
    by_split: ImagesBySplit = defaultdict(set)
    for image, annotations in labels.items():
        coco_splits = {parse_split_name([item.file.stem]) for item in annotations if item.format == "coco"} - {None}
        for split in coco_splits or {parse_split_name(image.parts[len(root.parts) - 1 : -1])}:
            if split:
                by_split[split].add(image)
    return dict(by_split)
