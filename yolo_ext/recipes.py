"""Reads the file of arguments that `cfg=` names."""

from pathlib import Path
from typing import Any

from yolo_ext.errors import InputError


def read_recipe(name: str | Path | None) -> dict[str, Any]:
    """Return the arguments of a recipe, packaged or the user's own, as Ultralytics reads them; none without `name`."""
    from ultralytics.utils import YAML, checks

    try:
        return dict(YAML.load(checks.check_yaml(str(name)))) if name else {}
    except ValueError as error:
        raise InputError(f"cfg={name} must hold `key: value` lines. {error}") from None
