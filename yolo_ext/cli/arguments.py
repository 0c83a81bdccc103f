"""The `key=value` grammar. A function's signature gives the keys and their types, and its docstring the help."""

import ast
import difflib
import inspect
import os
import re
import textwrap
import typing
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from yolo_ext.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WIDTH = 100


def parse_arguments(command: str, function: Callable[..., object], words: Sequence[str]) -> dict[str, Any]:
    """Turn typed words into the keyword arguments of `function`. A bare key switches a True/False one on."""
    parameters, hints = _named_keys(function), typing.get_type_hints(function)
    open_ended = len(parameters) < len(inspect.signature(function).parameters)  # its **keys go on to `yolo`
    values: dict[str, Any] = {}
    for word in _join_spaced(words):
        key, equals, text = word.partition("=")
        if key not in parameters and not (open_ended and text and key.isidentifier()):
            hint = suggestion(key.lstrip("-").replace("-", "_"), parameters, "keys", "=")
            grammar = "" if equals else " Write key=value, and put quotes around a value with spaces."
            raise InputError(f"'{key}' is not a key of `yolo-ext {command}`. {hint}{grammar}")
        if key in values:
            raise InputError(f"{key}= is given twice. Give it once; a list takes commas.")
        if key not in parameters:
            values[key] = _stock_value(text)
            continue
        types = set(typing.get_args(hints[key]) or [hints[key]])
        values[key] = True if not equals and bool in types else _convert(key, text, types)
    missing = [f"{key}=" for key, item in parameters.items() if item.default is item.empty and key not in values]
    if missing:
        raise InputError(f"`yolo-ext {command}` needs {' and '.join(missing)}. See `yolo-ext {command} --help`.")
    return values


def suggestion(word: str, choices: Collection[str], kind: str, suffix: str = "") -> str:
    """Name the choice that was probably meant, or else all of them."""
    close = difflib.get_close_matches(word.lower(), list(choices), 1)
    return f"Did you mean '{close[0]}{suffix}'?" if close else f"The {kind} are: {', '.join(choices)}."


def describe(command: str, function: Callable[..., object]) -> str:
    """Return the help of a subcommand from the Google-style docstring of its function."""
    about, *sections = re.split(r"\n+([A-Z]\w+):\n", inspect.getdoc(function) or "")
    block = dict(zip(sections[::2], sections[1::2], strict=True)).get("Args", "")
    meanings = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", block, re.MULTILINE))
    parameters = _named_keys(function)
    required = [f"{key}=..." for key, item in parameters.items() if item.default is item.empty]
    lines = [" ".join(["usage: yolo-ext", command, *required, "[key=value ...]"]), ""]
    for paragraph in about.split("\n\n"):
        lines += [textwrap.fill(paragraph, _WIDTH), ""]
    for key, item in parameters.items():
        head = f"  {key}={'' if item.default in (item.empty, None) else item.default}".ljust(18) + " "
        meaning = " ".join(meanings.get(key, "").split())
        lines.append(textwrap.fill(meaning, _WIDTH, initial_indent=head, subsequent_indent=" " * 19) or head)
    return "\n".join(lines)


def _named_keys(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {key: item for key, item in parameters.items() if item.kind is not item.VAR_KEYWORD}


def _stock_value(text: str) -> object:
    """A value as `yolo` would read it: a Python literal in any letter case, or else text."""
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except SyntaxError, ValueError:
        return text


def _join_spaced(words: Sequence[str]) -> list[str]:
    """Mend `key = value` and `a, b`, which the shell hands over in pieces."""
    joined: list[str] = []
    for word in words:
        if joined and (word.startswith("=") or (joined[-1].endswith(("=", ",")) and "=" not in word)):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _convert(key: str, text: str, types: set[object]) -> object:
    if not text:
        raise InputError(f"{key}= needs a value.")
    if str in types or Path in types:
        return os.path.expanduser(text) if Path in types else text
    try:
        return _BOOLEANS[text.lower()] if bool in types else float(text) if float in types else int(text)
    except KeyError, ValueError:
        expected = "True or False" if bool in types else "a number, such as 0.5" if float in types else "a whole number"
        raise InputError(f"{key}={text} must be {expected}.") from None
