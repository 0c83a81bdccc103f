"""Digests of the user's code behind a model, so that a study never scores old weights with changed code.

Each class is hashed with what it reaches: its bases, and the functions, classes and constants that its methods name.
Bytecode is hashed, not files: it is what runs, notebooks have it too, and it does not change with a comment or with
the `ablate` call in the same script.
"""

import base64
import dis
import hashlib
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn
from ultralytics.utils import loss

KEY_PREFIX = "the code of "
_EDITED_MODULES = ("ultralytics.nn", "ultralytics.utils.loss", "ultralytics.utils.metrics")
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"torch", "torchvision", "numpy", "yolo_ext"}


def compute_code_digests(model: nn.Module) -> dict[str, str]:
    """Return a digest for each layer class or loss function with user code. Built-in ones get no entry."""
    roots = [value for layer in model.modules() for value in (type(layer), *vars(layer).values())]
    roots += vars(loss).values()  # where tutorials replace `BboxLoss.forward` or `bbox_iou`
    digests: dict[str, Any] = {}
    for root in dict.fromkeys(root for root in roots if isinstance(root, type | FunctionType)):
        serializer = _CodeSerializer()
        text = repr(serializer.serialize(root))
        if serializer.has_user_code:
            package = "ultralytics." if root.__module__.startswith("ultralytics.") else ""
            digests.setdefault(f"{KEY_PREFIX}{package}{root.__name__}", hashlib.sha256()).update(text.encode())
    return {key: digest.hexdigest() for key, digest in digests.items()}


class _CodeSerializer:
    """Converts objects to nested lists whose `repr` is the same in every process. Library code is only named."""

    def __init__(self) -> None:
        self.has_user_code = False
        self._visited: dict[int, Any] = {}  # holds the objects, so that their ids stay unique

    def serialize(self, value: Any) -> Any:
        match value:
            case None | int() | float() | str() | bytes():
                return value
            case Tensor() | np.ndarray():
                return value.tolist()
            case tuple():
                return [self.serialize(item) for item in value]
            case set() | frozenset():
                return sorted(repr(_CodeSerializer().serialize(item)) for item in value)
            case CodeType():
                return self._serialize_bytecode(value)
        if id(value) in self._visited:
            return getattr(value, "__qualname__", type(value).__name__)
        self._visited[id(value)] = value
        return self.serialize(tuple(self._list_parts(value)))

    def _list_parts(self, value: Any) -> Iterator[Any]:
        match value:
            case type():
                yield from self._list_class_parts(value)
            case FunctionType() if _is_user_function(value):
                self.has_user_code = True
                yield from _list_function_parts(value)
            case _ if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, staticmethod | classmethod):
                yield value.__wrapped__  # a library's decorator, such as `cache` or `no_grad`
            case FunctionType() | ModuleType():
                yield value.__name__
            case MethodType():
                yield from (value.__func__, value.__self__)
            case property():
                yield value.fget
            case cached_property():
                yield value.func
            case partial():
                yield from (value.func, value.args, value.keywords)
            case list():
                yield from (item for item in value if not isinstance(item, Tensor))  # tensors here are a runtime cache
            case Mapping():
                yield from (item for item in value.items() if not isinstance(item[1], Tensor))
            case _ if isinstance(value, SimpleNamespace | Namespace) or _is_user_module(type(value).__module__):
                yield from (type(value), getattr(value, "__dict__", None))
            case _:
                yield type(value).__name__ if " at 0x" in repr(value) else repr(value)

    def _list_class_parts(self, cls: type) -> Iterator[Any]:
        is_user_class = _is_user_module(cls.__module__)
        self.has_user_code |= is_user_class
        yield from (cls.__name__, cls.__bases__)
        for name, member in sorted(vars(cls).items()):
            is_attribute = is_user_class and not name.startswith("__")
            is_method = isinstance(member, FunctionType) and (is_user_class or _is_user_function(member))
            if is_attribute or (is_method and not name.startswith("__annotate")):
                yield name, member  # of a library's class, only the methods that the user replaced

    def _serialize_bytecode(self, code: CodeType) -> list[Any]:
        argument_count = code.co_argcount + code.co_kwonlyargcount
        instructions = [(each.opname, self.serialize(each.argval)) for each in dis.get_instructions(code)]
        return [code.co_varnames[:argument_count], instructions]


def _list_function_parts(function: FunctionType) -> Iterator[Any]:
    """Yield a function's code, defaults and closure, and the globals and attributes of user modules that it names."""
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is unbound
            yield cell.cell_contents
    instructions = list(_walk_instructions(function.__code__))

    def list_names(*opnames: str) -> list[str]:
        return [each.argval for each in instructions if each.opname in opnames]

    variables = list_names("STORE_GLOBAL")  # runtime state, not constants
    names = [name for name in list_names("LOAD_GLOBAL", "LOAD_NAME") if name not in variables]
    pending = [function.__globals__.get(name) for name in names]
    package = function.__globals__.get("__package__")
    for name in list_names("IMPORT_NAME"):
        pending.append(sys.modules.get(f"{package}.{name}".rstrip(".")) or sys.modules.get(name))
    modules = set()
    for value in pending:
        if not isinstance(value, ModuleType):
            yield value
        elif _is_user_module(value.__name__) and value not in modules:
            modules.add(value)
            pending += [vars(value).get(name) for name in list_names("LOAD_ATTR", "IMPORT_FROM")]


def _walk_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _walk_instructions(instruction.argval)


def _is_user_function(function: FunctionType) -> bool:
    return _is_user_module(function.__globals__.get("__name__", ""))  # `functools.wraps` overwrites `__module__`


def _is_user_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "ultralytics":  # tutorials paste layers and losses into its files
        return name.startswith(_EDITED_MODULES) and not _matches_release(name)
    return package not in _LIBRARIES


@cache
def _read_release_files() -> list[metadata.PackagePath]:
    return metadata.files("ultralytics") or []


@cache
def _matches_release(module_name: str) -> bool:
    """Return whether a module of Ultralytics has the hash that its installation recorded."""
    path = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    for file in _read_release_files():
        if file.hash and path.parts[-len(file.parts) :] == file.parts:
            digest = hashlib.new(file.hash.mode, path.read_bytes()).digest()
            return base64.urlsafe_b64encode(digest).decode().rstrip("=") == file.hash.value
    return False
