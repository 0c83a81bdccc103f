"""The one set of `yolo train` arguments that every run of a study gets."""

from pathlib import Path
from typing import Any

from ultralytics.cfg import get_cfg, smart_value
from ultralytics.utils import LOGGER

from yolo_ext.arguments import KEYS_BY_MODE, check_types
from yolo_ext.errors import InputError
from yolo_ext.recipes import read_recipe

_PER_RUN_KEYS = ("model", "data", "task", "mode", "project", "name", "save_dir", "exist_ok", "resume", "split")


def resolve_recipe(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merge and validate sets of arguments. A later set overrides an earlier one, and each its own `cfg` file."""
    recipe: dict[str, Any] = {}
    for layer in layers:
        if reserved := [key for key in layer if key in _PER_RUN_KEYS]:
            raise InputError(f"{reserved[0]}= cannot be part of a recipe: `yolo-ext ablate` sets it for each run.")
        recipe |= _read_cfg(layer.get("cfg")) | {key: value for key, value in layer.items() if key != "cfg"}
    # Strings are parsed as `yolo` parses them, because YAML reads 1e-3 and None as strings.
    recipe = {key: smart_value(str(value)) if isinstance(value, str | Path) else value for key, value in recipe.items()}
    if recipe.get("fast") is None:  # either value gives upstream models this package's trainer and tiler too
        recipe["fast"] = True
    if recipe.get("single_cls") or recipe.get("classes") is not None:
        raise InputError(
            "single_cls= and classes= would train on other classes than are scored. "
            "Make such a dataset with rename= or drop= of `yolo-ext prepare`."
        )
    check_types(recipe)
    upstream = {key: value for key, value in recipe.items() if key not in KEYS_BY_MODE["train"]}
    level = LOGGER.level
    try:
        LOGGER.setLevel("WARNING")  # or Ultralytics prints its whole help before the error
        validated = vars(get_cfg(overrides=dict(upstream)))
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"The recipe is not valid: {str(error).strip().splitlines()[0]}") from None
    finally:
        LOGGER.setLevel(level)
    return recipe | {key: validated[key] for key in upstream if key in validated}


def _read_cfg(cfg: str | None) -> dict[str, Any]:
    """Read a recipe file, or a run's `args.yaml` without its per-run arguments."""
    return {key: value for key, value in read_recipe(cfg).items() if key not in (*_PER_RUN_KEYS, "cfg")}
