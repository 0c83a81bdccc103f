"""The `yolo` command: it accepts this package's arguments, and reports a usage error without a traceback."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from yolo_ext import host
from yolo_ext.errors import InputError
from yolo_ext.plugin.error_messages import explain_error
from yolo_ext.plugin.patching import wrap
from yolo_ext.plugin.routing import list_own_keys


def patch_command(cfg: ModuleType) -> None:
    wrap(cfg, "check_dict_alignment", _check_arguments)
    wrap(cfg, "entrypoint", _run_command)


def _check_arguments(
    upstream: Callable[..., None], base: dict[str, Any], custom: dict[str, Any], *args: Any, **kwargs: Any
) -> None:
    """Accept this package's arguments on the command line only, where `dispatch` then sees them."""
    if "copy-cfg" not in base:  # only that check lists the commands
        return upstream(base, custom, *args, **kwargs)
    own_keys = list_own_keys()
    if bare := [key for key in own_keys if custom.get(key) == ""]:
        raise InputError(f"{bare[0]} needs a value, as in threads=4 or fast=True.")
    if "" in custom.values():  # a bare word
        return upstream(base, custom, *args, **kwargs)
    if custom.get("half") is False and custom.get("mode") in ("predict", "track"):
        custom.setdefault("quantize", 32)  # the check would rewrite it as quantize=None, the default precision
    upstream({**dict.fromkeys(own_keys), **base}, custom, *args, **kwargs)
    if custom.get("mode") in ("train", None) and custom.get("data") is None and not custom.get("resume"):
        _fill_in_data(custom)


def _fill_in_data(arguments: dict[str, Any]) -> None:
    """This is the last moment before the command fills in coco8, after which that looks like a typed value."""
    from ultralytics.nn.tasks import load_checkpoint, yaml_model_load

    from yolo_ext.plugin.dispatch import find_default_data

    model, data = Path(str(arguments.get("model"))), None
    if model.suffix.lower() in (".yaml", ".yml"):
        data = find_default_data(yaml_model_load(model))
    elif model.suffix.lower() == ".pt" and model.is_file():
        trained = load_checkpoint(model)[0]
        data = find_default_data(getattr(trained, "yaml", None), trained.args.get("data"))
    if data:
        arguments["data"] = data


def _run_command(upstream: Callable[..., None], debug: str = "", *args: Any, **kwargs: Any) -> None:
    if not debug:
        host.claim_process()
    try:
        upstream(debug, *args, **kwargs)
    except Exception as error:
        if message := explain_error(error, debug.split() or sys.argv):
            raise SystemExit(f"yolo: {message}") from None
        raise
