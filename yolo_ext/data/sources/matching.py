"""Matches label files, and the file names in them, to images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from yolo_ext.data.names import normalize_name
from yolo_ext.io.directories import parse_split_name
from yolo_ext.io.headers import IMAGE_SUFFIXES

_UPLOAD_PREFIX_PATTERN = re.compile(r"^(?:\d+-)??[0-9a-f]{8}(?:-|__)")  # Label Studio adds it to a file name


class Match(NamedTuple):
    """The images that a name may refer to: one, unless the image is missing or the name ambiguous."""

    images: list[Path]
    rank: tuple[int, ...] = ()  # higher for a closer match, among names of one kind


class ImageIndex:
    """The images of a source by stem, for label files in the same directory or in a parallel tree."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._images = set[Path]()
        self._by_stem: dict[tuple[Path, str], list[Path]] = defaultdict(list)  # the key starts with any ancestor
        self._stems_by_key: dict[str, set[str]] = defaultdict(set)
        self._directory_names: dict[Path, set[str]] = defaultdict(set)  # of the image directories below each one
        self._by_directory_name: dict[tuple[Path, str], dict[str, list[Path]]] = {}
        self._by_path_suffix: dict[tuple[Path, str], dict[tuple[str, ...], list[Path]]] = {}
        for image in images:
            self._images.add(image)
            self._stems_by_key[_normalize_stem(image.stem)].add(image.stem)
            for directory in image.parents:
                self._by_stem[directory, image.stem].append(image)
                self._directory_names[directory].update(image.parts[len(directory.parts) : -1])

    def match_label_file(self, label_file: Path) -> Match:
        """Match a file that labels one image, within the nearest directory above it that holds images.

        `labels/day1/7.txt` belongs to `images/day1/7.jpg` and never to `images/day2/7.jpg`.
        """
        if images := self.find_by_stem(label_file):
            return Match(images, (1,))
        name = PurePosixPath(label_file.stem)
        if name.suffix.lower() in IMAGE_SUFFIXES and (images := self.find_by_stem(label_file, name.stem)):  # x.jpg.xml
            same_name = [image for image in images if normalize_name(image.name) == normalize_name(name.name)]
            return Match(same_name or images, (1,))
        for stems in self._find_original_stems(label_file.stem):
            if images := [image for stem in stems for image in self.find_by_stem(label_file, stem)]:
                return Match(images, (0,))
        return Match([])

    def find_by_stem(self, label_file: Path, stem: str | None = None) -> list[Path]:
        """Return the images in the scope of `label_file` whose stem is exactly `stem`, by default its own."""
        scope, directory_names = self._find_scope(label_file)
        images = self._list_candidates(scope, stem or label_file.stem, directory_names)
        images = [image for image in images if directory_names.issubset(image.parts[len(scope.parts) : -1])]
        return [image for image in images if image.parent == scope] or images

    def match_file_name(self, label_file: Path, file_name: str) -> Match:
        """Match one `file_name` of a COCO file, by the longest common suffix of the paths."""
        name = PurePosixPath(file_name)
        if match := self._match_relative_path(label_file.parents if name.parts[1:] else [label_file.parent], name):
            return match
        match = self._match_in_scope(label_file, name)
        if not match.images or not match.rank[1]:  # `a/labels.json` may also list `D:/old/b/0001.jpg`
            for start in range(1, len(name.parts) - 1):
                if relative_match := self._match_relative_path(label_file.parents, PurePosixPath(*name.parts[start:])):
                    return relative_match
        return match

    def _match_relative_path(self, roots: Iterable[Path], name: PurePosixPath) -> Match | None:
        paths = (Path(os.path.normpath(root / name)) for root in roots)
        return next((Match([path], (True, len(name.parts) - 1, True)) for path in paths if path in self._images), None)

    def _match_in_scope(self, label_file: Path, name: PurePosixPath) -> Match:
        """The rank is (whether the stem is exact, the count of matching directories, whether the suffix matches)."""
        scope, _ = self._find_scope(label_file)
        exact_stems = [[name.stem], [name.name]]
        for index, stems in enumerate([*exact_stems, *self._find_original_stems(name.name)]):
            matches = [self._match_path_suffix(scope, stem, name) for stem in stems if (scope, stem) in self._by_stem]
            if matches:
                depth = max(depth for _, depth in matches)
                images = [image for images, match_depth in matches if match_depth == depth for image in images]
                images = _prefer_subset([i for i in images if i.name == name.name] or images, scope, label_file)
                return Match(images, (index < len(exact_stems), depth, images[0].name == name.name))
        return Match([])

    def find_pair_in_scope(self, label_files: Iterable[Path], images: Iterable[Path]) -> tuple[Path, Path] | None:
        """Return one of `label_files` and one of `images` that would match if their stems were equal, if any."""
        by_scope = defaultdict(list)
        for image in {image.parent: image for image in images}.values():
            for directory in image.parents:
                by_scope[directory].append(image)
        for label_file in {path.parent: path for path in label_files}.values():
            scope, directory_names = self._find_scope(label_file)
            for image in by_scope[scope]:
                if directory_names.issubset(image.parts[len(scope.parts) : -1]):
                    return label_file, image
        return None

    def _find_scope(self, label_file: Path) -> tuple[Path, set[str]]:
        """Return the nearest ancestor that holds images, and the directory names below it that an image must share."""
        scope = next((path for path in label_file.parents if path in self._directory_names), label_file.parent)
        return scope, self._directory_names.get(scope, set()).intersection(label_file.parts[len(scope.parts) : -1])

    def _find_original_stems(self, name: str) -> list[list[str]]:
        """Return the image stems that a labelling tool may have rewritten as `name`: with its prefix, then without."""
        path = PurePosixPath(unquote(name).replace("\\", "/"))
        stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
        keys = map(_normalize_stem, (stem, _UPLOAD_PREFIX_PATTERN.sub("", stem)))
        return [sorted(self._stems_by_key.get(key, ())) for key in keys if key]

    def _list_candidates(self, scope: Path, stem: str, directory_names: Iterable[str]) -> list[Path]:
        """Use a secondary index to avoid a linear scan when thousands of directories each hold a `0001.jpg`."""
        images = self._by_stem.get((scope, stem), [])
        if len(images) < 2:
            return images
        if (scope, stem) not in self._by_directory_name:
            self._by_directory_name[scope, stem] = defaultdict(list)
            for image in images:
                for name in set(image.parts[len(scope.parts) : -1]):
                    self._by_directory_name[scope, stem][name].append(image)
        return min((self._by_directory_name[scope, stem][name] for name in directory_names), key=len, default=images)

    def _match_path_suffix(self, scope: Path, stem: str, name: PurePosixPath) -> tuple[list[Path], int]:
        """Return the images that share the most trailing directories with `name`, and that count."""
        if (scope, stem) not in self._by_path_suffix:
            self._by_path_suffix[scope, stem] = defaultdict(list)
            for image in self._by_stem[scope, stem]:
                for suffix in _list_path_suffixes(image.parts[:-1]):
                    self._by_path_suffix[scope, stem][suffix].append(image)
        by_suffix = self._by_path_suffix[scope, stem]
        longest = next(suffix for suffix in _list_path_suffixes(name.parts[:-1]) if suffix in by_suffix)
        return by_suffix[longest], len(longest)


def _normalize_stem(stem: str) -> str:
    """Remove what a web upload changes: the letter case, the Unicode form, spaces and punctuation."""
    return re.sub(r"[^-\w.]", "", normalize_name(unquote(stem)).replace(" ", "_"))


def _list_path_suffixes(directories: tuple[str, ...]) -> list[tuple[str, ...]]:
    """List the normalized suffixes of `directories`, from the longest to the empty one."""
    normalized = tuple(map(normalize_name, directories))
    return [normalized[start:] for start in range(len(normalized) + 1)]


def _prefer_subset(images: list[Path], scope: Path, label_file: Path) -> list[Path]:
    """Prefer `images/day1/` for `instances_day1.json` or `day1/labels.json`, then the split in the file's name."""
    if len(images) < 2:
        return images
    subsets = {label_file.stem, label_file.stem.partition("_")[2], *label_file.parts[len(scope.parts) : -1]}
    directories = {image: image.parts[len(scope.parts) : -1] for image in images}
    images = [image for image in images if subsets.intersection(directories[image])] or images
    split = parse_split_name([label_file.stem])
    return [image for image in images if parse_split_name(directories[image]) == split] or images
