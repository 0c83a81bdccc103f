"""Finds the model, data set and recipe YAMLs that ship with the package."""

import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
CFG = _PACKAGE / "cfg" if (_PACKAGE / "cfg").is_dir() else _PACKAGE.parent / "cfg"  # the second: an editable install
_SCALED = re.compile(r"(?P<yolo>yolov?\d+)(?P<letter>[nsmlx])|(?P<unet>dcss-unet)(?P<small>-n(?=[-.]))?")


def find(request: str | Path) -> Path | None:
    """The file meant by a path that does not exist but has the name of a packaged YAML, at any scale.

    One file serves every scale of a model. A user's own copy in the requested folder wins over the packaged one.
    """
    request = Path(request)
    packaged = _by_family().get(family(request.name))
    if packaged is None or request.exists():
        return None
    for name in (family(request.name), packaged.name):
        if request.with_name(name).is_file():
            return request.with_name(name)
    folder = request.parent.parts
    return packaged if not folder or packaged.parent.parts[-len(folder) :] == folder else None


def nearest(request: str) -> str | None:
    """The packaged YAML whose name is nearly that of a path which does not exist."""
    close = (
        []
        if Path(request).exists() or find(request)
        else get_close_matches(family(Path(request).name), _by_family(), 1, 0.9)
    )
    return _by_family()[close[0]].name if close else None


def family(name: str) -> str:
    """A model's file name without its scale."""
    return _SCALED.sub(r"\g<yolo>\g<unet>", name)


def scale_of(name: str) -> str | None:
    """The scale in a model's file name. DCSS-UNet's is the paper's, s, unless the name says -n."""
    match = _SCALED.search(name)
    return match and (match["letter"] or ("n" if match["small"] else "s"))


def at_scale(name: str, scale: str) -> str | None:
    """A model's file name at another scale, if it has that scale."""
    match = _SCALED.search(name)
    if not match or (match["unet"] and scale not in "ns"):
        return None
    return _SCALED.sub(f"{match['yolo']}{scale}" if match["yolo"] else match["unet"] + "-n" * (scale == "n"), name, 1)


@cache
def _by_family() -> dict[str, Path]:
    return {family(file.name): file for file in CFG.rglob("*.yaml")}
