"""Groups the images that must be in one split."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from yolo_ext.data.annotations import DataWarning
from yolo_ext.errors import InputError

# Tiles written by `yolo-ext tile`, and the augmented copies in a Roboflow export, carry their source image's name.
_DERIVED_NAME_PATTERN = re.compile(r"(.+?)(?:__x\d+_y\d+|__whole|\.rf\.[0-9a-f]{32}$)")

type Link = tuple[int, int]  # the indices of two images


def check_group(group: str | None) -> None:
    """Refuse a `group=` that is neither `folder` nor a regular expression."""
    try:
        re.compile(group or "")
    except re.error as error:
        raise InputError(f"group={group} is neither `folder` nor a regular expression: {error}") from error


def link_derived_images(images: Sequence[Path]) -> list[Link]:
    """Link the tiles, and the augmented copies, that carry the name of one source image."""
    return link_equal_keys(_get_sequence_name(_DERIVED_NAME_PATTERN.match(image.stem)) for image in images)


def link_sequences(images: Sequence[Path], group: str | None, warnings: list[DataWarning]) -> list[Link]:
    """Link the frames of each sequence that `group` names.

    Args:
        images: The image files.
        group: `folder`, or a regular expression that finds a sequence's name in a file's stem: its first group, or
            the whole match.
        warnings: A list that receives the images which the expression does not match.
    """
    if group is None:
        return []
    if group == "folder":
        return link_equal_keys(image.parent for image in images)
    sequences = [_get_sequence_name(re.search(group, image.stem)) for image in images]
    if not any(sequences):
        raise InputError(f"group={group} matches no file name, such as '{images[0].stem}'.")
    unmatched = (image for image, sequence in zip(images, sequences, strict=True) if not sequence)
    warnings += [
        DataWarning("images in no sequence", f"{image}: group= does not match its name") for image in unmatched
    ]
    return link_equal_keys(sequences)


def link_equal_keys(keys: Iterable[Hashable]) -> list[Link]:
    """Link the index of each repeated key to that of its first occurrence. An empty key links nothing."""
    first: dict[Hashable, int] = {}
    return [(first[key], index) for index, key in enumerate(keys) if key and first.setdefault(key, index) != index]


def find_connected_groups(count: int, links: Iterable[Link]) -> list[list[int]]:
    """Return the connected components of the indices below `count`, each sorted, in the order of their first index."""
    components: dict[int, list[int]] = {}
    if edges := list(links):
        import networkx  # slow to import

        for component in map(sorted, networkx.connected_components(networkx.from_edgelist(edges))):
            components |= dict.fromkeys(component, component)
    return [group for index in range(count) if (group := components.get(index, [index]))[0] == index]


def _get_sequence_name(match: re.Match[str] | None) -> str | None:
    return match and match[1 if match.re.groups else 0]
