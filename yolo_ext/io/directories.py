"""Lists the files of a directory tree, and parses split names from its directory names."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from yolo_ext.io.headers import IMAGE_SUFFIXES

MARKER = ".yolo-ext"  # a file in every directory that this package wrote
CONTACT_SHEET = "contact-sheet.jpg"
_MASK_DIRECTORY_PATTERN = re.compile(r"masks?|Segmentation(Class|Object)\w*", re.IGNORECASE)
_SPLIT_PATTERN = re.compile(
    r"(?:.*[-_ ])?(train|val|test)(?:ing|id|idation|-dev)?(?:\d{4})?(?:[-_ ]?(?:set|data|dataset|images|labels))?",
    re.IGNORECASE,
)


def walk_files(root: Path, skip: Path | None = None, masks: bool = False) -> Iterator[Path]:
    """Yield the files under `root` in a fixed order.

    Hidden files, contact sheets and the directory `skip` are excluded, and so are mask directories beside an image
    directory, unless `masks`. Earlier outputs below `root` repeat the other images; each yields only its `MARKER` file.
    """
    visited = {skip.resolve()} if skip else set()
    for directory, subdirectories, names in os.walk(root, onerror=_raise_error, followlinks=True):
        real_path = Path(directory).resolve()
        if real_path in visited:
            subdirectories.clear()
        elif MARKER in names and Path(directory) != root:
            subdirectories.clear()
            yield Path(directory, MARKER)
        else:
            visited.add(real_path)
            subdirectories[:] = _filter_names(subdirectories, masks)
            yield from (Path(directory, name) for name in _filter_names(names, masks))


def find_images(root: Path, skip: Path | None = None) -> list[Path]:
    """List the images under a directory."""
    return [path for path in walk_files(root, skip) if path.suffix.lower() in IMAGE_SUFFIXES]


def parse_split_name(names: Iterable[str]) -> str | None:
    """Return the last split among `names`, which may be spelt as `valid`, `train2017` or `VisDrone2019-DET-val`."""
    splits = [match[1].lower() for name in names if (match := _SPLIT_PATTERN.fullmatch(name))]
    return splits[-1] if splits else None


def make_unique_stems(images: list[Path]) -> list[str]:
    """Return stems that are unique in any letter case. Only a repeated stem changes: it gets a numeric suffix."""
    reserved = {image.stem.casefold() for image in images}
    counts: dict[str, int] = {}
    stems = []
    for image in images:
        key = image.stem.casefold()
        counts[key] = counts.get(key, 0) + 1
        while counts[key] > 1 and f"{key}-{counts[key]}" in reserved:
            counts[key] += 1
        stems.append(image.stem if counts[key] == 1 else f"{image.stem}-{counts[key]}")
    return stems


def _filter_names(names: list[str], masks: bool) -> list[str]:
    if not masks and ("images" in names or "JPEGImages" in names):
        names = [name for name in names if not _MASK_DIRECTORY_PATTERN.fullmatch(name)]
    return sorted(name for name in names if not name.startswith(".") and name not in ("__MACOSX", CONTACT_SHEET))


def _raise_error(error: OSError) -> None:
    raise error
