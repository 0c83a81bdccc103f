"""Normalizes class and attribute names, and applies `rename=` and `drop=` to them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from yolo_ext.errors import InputError


def normalize_name(name: str) -> str:
    """Return the form in which names are compared."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def make_sort_key(name: str) -> str:
    """Return a sort key that puts class_2 before class_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), normalize_name(name))


def assign_class_ids(
    source_names: list[str], rename: Mapping[str, str], drop: Sequence[str]
) -> tuple[dict[str, int], list[str]]:
    """Return the class id of each of `source_names` that is not dropped, and the output names by class id."""
    _check_known("rename", rename, source_names)
    _check_known("drop", drop, [*source_names, *rename.values()])
    renamed, dropped = {normalize_name(old): new for old, new in rename.items()}, set(map(normalize_name, drop))
    spelling = {normalize_name(new): new for new in rename.values()}
    order: dict[str, int] = {}
    class_ids = {}
    for name in source_names:
        key = normalize_name(renamed.get(normalize_name(name), name))
        if not dropped & {key, normalize_name(name)}:
            spelling.setdefault(key, name)
            class_ids[name] = order.setdefault(key, len(order))
    return class_ids, [spelling[key] for key in order]


def _check_known(key: str, requested_names: Iterable[str], names: list[str]) -> None:
    known = list(dict.fromkeys(map(normalize_name, names)))
    for name in requested_names:
        if normalize_name(name) not in known:
            close = difflib.get_close_matches(normalize_name(name), known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The classes are: {', '.join(known)}."
            raise InputError(f"{key}= names the class '{name}', which no source has. {hint}")
