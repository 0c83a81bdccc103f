"""The `yolo-ext` entry point: one table of subcommands, each a thin shell over one documented function."""

import gc
import importlib
import io
import sys
from collections.abc import Sequence

from yolo_ext import __version__, activate, host
from yolo_ext.cli.arguments import describe, parse_arguments, suggestion
from yolo_ext.errors import InputError
from yolo_ext.telemetry import disable_telemetry

# name: (module:function, summary). A module is imported only when its subcommand runs.
COMMANDS = {
    "demo": ("yolo_ext.demo:demo", "train a small detector on synthetic aerial scenes"),
    "prepare": ("yolo_ext.data.prepare:prepare", "turn directories of labelled images into a dataset for `yolo train`"),
    "tile": ("yolo_ext.data.tile:tile", "cut a data set or a folder of images into overlapping tiles"),
    "score": ("yolo_ext.metrics.score:score", "score detections by the official VisDrone rules or by COCO's"),
    "benchmark": ("yolo_ext.bench.benchmark:benchmark", "compare the accuracy and speed of several models"),
    "ablate": ("yolo_ext.bench.ablate:ablate", "train and benchmark every row of an ablation study"),
    "scan": ("yolo_ext.scan.scan:scan", "run a detector over a directory of images and report where to look"),
}
_HELP = {"-h", "--help", "help"}
_STOCK_MODES = {"train", "val", "predict", "track", "export"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `yolo-ext` and return its exit status: 1 for a mistake in the input, 130 for Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not crash a console that lacks its script
    if argv is None:
        gc.set_threshold(50_000)  # searching the libraries' objects for garbage as they load takes half a second
        host.claim_process()
        disable_telemetry()
    try:
        outcome = _run(list(sys.argv[1:] if argv is None else argv))
    except (InputError, OSError) as error:
        print(f"yolo-ext: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("yolo-ext: interrupted. Run the same command again to finish.", file=sys.stderr)
        return 130
    return getattr(outcome, "exit_status", 0)


def _run(words: list[str]) -> object:
    wants_help = not _HELP.isdisjoint(words)
    name, *arguments = [word for word in words if word not in _HELP] or [""]
    if not name:
        print(_overview())
    elif name in ("version", "--version"):
        print(__version__)
    elif name not in COMMANDS:
        hint = f"Did you mean `yolo {name}`?" if name in _STOCK_MODES else suggestion(name, COMMANDS, "subcommands")
        raise InputError(f"'{name}' is not a subcommand. {hint}")
    else:
        activate()  # for an install whose .pth Python does not read
        module, _, attribute = COMMANDS[name][0].partition(":")
        function = getattr(importlib.import_module(module), attribute)
        if wants_help:
            print(describe(name, function))
        else:
            return function(**parse_arguments(name, function, arguments))
    return None


def _overview() -> str:
    rows = [f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items()]
    footer = "`yolo-ext SUBCOMMAND --help` lists its keys. Train, validate, predict and export with `yolo` itself."
    return "\n".join(["usage: yolo-ext SUBCOMMAND key=value ...", "", *rows, "", footer])
