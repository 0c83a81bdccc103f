"""Builds YAMLs that name plugin layers, with the stock parser doing all the work on stock rows.

A plugin row needs its inputs' widths, and later rows need its own. Both are measured, by running a blank image
through the rows. The stock parser then builds the whole model in one call (it picks the head's variant from the
rows before it), with an `Index` row, which can declare any width, standing in for each plugin row.
"""

import ast
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from types import ModuleType
from typing import Any

from yolo_ext import layers as layer_table
from yolo_ext.errors import InputError
from yolo_ext.plugin.patching import wrap

Row = list[Any]  # from, repeats, layer, arguments
_BLANK_SIDE = 128


def patch_parser(tasks: ModuleType) -> None:
    wrap(tasks, "parse_model", _parse_model)


def _parse_model(
    stock: Callable[..., Any], d: dict[str, Any], ch: int, verbose: bool = True, *args: Any, **kwargs: Any
) -> tuple[Any, list[int]]:
    from ultralytics.utils import LOGGER

    rows = d["backbone"] + d["head"]
    _check_names(rows)
    if not any(layer_table.is_plugin_layer(row[2], d) for row in rows):
        return stock(d, ch, verbose, *args, **kwargs)

    def parse(some_rows: list[Row], verbose: bool = False) -> Any:
        return stock({**d, "backbone": deepcopy(some_rows), "head": []}, ch, verbose, *args, **kwargs)

    if d.get("scales") and not d.get("scale"):
        d["scale"] = next(iter(d["scales"]))
        LOGGER.warning(f"The model's name gives no scale, so it is built at scale '{d['scale']}'.")
    built, stand_ins, table = _build_plugin_rows(parse, d, ch)

    def show_real_row(record: logging.LogRecord) -> bool:
        record.msg = table.get(str(record.msg)[:3], record.msg)
        return True

    LOGGER.addFilter(show_real_row)
    try:
        model, save = parse([stand_ins.get(i, row) for i, row in enumerate(rows)], verbose)
    finally:
        LOGGER.removeFilter(show_real_row)
    for i, layer in built.items():
        model[i] = layer
        save += [source % i for source in _sources(layer.f) if source != -1 and i]
    return model, sorted(set(save))


def _check_names(rows: list[Row]) -> None:
    from ultralytics.nn import tasks

    for i, (_, _, name, _) in enumerate(rows):
        if (
            name not in layer_table.list_names()
            and not hasattr(tasks, name)
            and not name.startswith(("nn.", "torchvision."))
        ):
            known = {k.lower(): k for k, v in vars(tasks).items() if isinstance(v, type)}
            known |= {k.lower(): k for k in layer_table.list_names()}
            hint = "".join(f"Did you mean {known[k]}? " for k in get_close_matches(name.lower(), known, 1))
            raise InputError(
                f"Row {i} of the model names the unknown layer {name}. {hint}"
                f"For a layer of your own, call yolo_ext.register({name}) before building the model."
            )


def _build_plugin_rows(
    parse: Callable[..., Any], d: dict[str, Any], channels: int
) -> tuple[dict[int, Any], dict[int, Row], dict[str, str]]:
    """Each plugin row's layer and stand-in, by row, and its line of the printed table, by that line's start."""
    import torch

    rows = d["backbone"] + d["head"]
    built, stand_ins, table = {}, {}, {}
    outputs: list[Any] = []

    def inputs(source: int | list[int]) -> Any:
        known = outputs or [torch.zeros(1, channels, _BLANK_SIDE, _BLANK_SIDE)]
        if not all(-len(known) <= j < len(known) for j in _sources(source)):
            raise ValueError("'from' can name earlier rows only")
        return known[source] if isinstance(source, int) else [known[j] for j in source]

    for last in (i for i, row in enumerate(rows) if layer_table.is_plugin_layer(row[2], d)):
        # Rows that have run need no second build. The Conv at the end shows the YAML's activation.
        *layers, probe = parse([*map(_stand_in, outputs), *rows[len(outputs) : last], [-1, 1, "Conv", [8]]])[0]
        for i in range(len(outputs), last + 1):
            source, x = rows[i][0], None
            try:
                x = inputs(source)
                if i == last:
                    layer, repeats, arguments = _construct(d, rows[i], x, probe.act)
                    layers.append(layer)
                with torch.no_grad():
                    outputs.append(layers[i].eval()(x))
            except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(_explain(i, rows[i], x, error)) from error
        cls = layer_table.find_layer(rows[last][2], d).cls
        layer.i, layer.f, layer.type = last, source, f"{cls.__module__}.{cls.__name__}"
        layer.np = sum(p.numel() for p in layer.parameters())
        built[last], stand_ins[last] = layer.train(), _stand_in(outputs[last])
        table[f"{last:>3}"] = f"{last:>3}{source!s:>20}{repeats:>3}{layer.np:>10}  {layer.type:<45}{arguments}"
    return built, stand_ins, table


def _construct(d: dict[str, Any], row: Row, x: Any, activation: Any) -> tuple[Any, int, list[Any]]:
    """A plugin row's layer, with the repeats and constructor arguments that the YAML's scale gives it."""
    from torch import nn
    from ultralytics.nn.modules import Conv
    from ultralytics.utils.ops import make_divisible

    source, repeats, name, arguments = row
    kind = layer_table.find_layer(name, d)
    unscaled = (d.get("depth_multiple", 1.0), d.get("width_multiple", 1.0), float("inf"))
    depth, gain, widest = d["scales"][d["scale"]] if d.get("scales") else unscaled
    repeats = max(round(repeats * depth), 1) if repeats > 1 else repeats
    arguments = list(map(partial(_value, d), arguments))
    widths = [x.shape[1] if isinstance(source, int) else [each.shape[1] for each in x]] * kind.takes_input_width
    if kind.scales_width:
        if not arguments:
            raise ValueError("its first argument must be its width, as in [256]")
        widths.append(make_divisible(min(arguments.pop(0), widest) * gain, 8))
    arguments = [repeats] * kind.takes_repeats + arguments

    default, Conv.default_act = Conv.default_act, activation
    try:
        layer = kind.cls(*widths, *arguments)
        if repeats > 1 and not kind.takes_repeats:
            later = widths[-1:] * len(widths)  # a repeat reads what the one before it wrote
            layer = nn.Sequential(layer, *(kind.cls(*later, *arguments) for _ in range(repeats - 1)))
    finally:
        Conv.default_act = default
    return layer, repeats, widths + arguments


def _value(d: dict[str, Any], argument: Any) -> Any:
    if argument in ("nc", "kpt_shape"):
        return d[argument]
    with suppress(SyntaxError, ValueError):
        return ast.literal_eval(argument) if isinstance(argument, str) else argument
    return argument


def _sources(source: int | Sequence[int]) -> Sequence[int]:
    return [source] if isinstance(source, int) else source


def _stand_in(output: Any) -> Row:
    return [-1, 1, "Index", [output.shape[1] if hasattr(output, "shape") else 0]]


def _explain(i: int, row: Row, x: Any, error: Exception) -> str:
    maps = [each for each in (x if isinstance(x, list) else [x]) if getattr(each, "ndim", 0) == 4]
    given = ", ".join(f"{each.shape[1]} channels at stride {_BLANK_SIDE // each.shape[2]}" for each in maps)
    return f"Row {i} of the model, {row}, cannot be built: {error}." + (
        f" It is given {given}. Check the row's 'from' and arguments." if given else ""
    )
