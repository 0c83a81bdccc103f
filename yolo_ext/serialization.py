"""How layers that are not Ultralytics' own are written into a checkpoint.

Ultralytics pip-installs any missing module that a checkpoint names, unless the name starts with `ultralytics.`.
A portable layer is therefore pickled as a call to `ultralytics.yolo_ext.revive`, a module that exists only while
the plugin is on. Without the plugin, loading stops at that name with a message.
"""

import copyreg
from contextlib import suppress
from importlib import import_module
from typing import Any

from yolo_ext.errors import InputError

STORED_MODULE = "ultralytics.yolo_ext"

_portable_classes: dict[tuple[str, str], type] = {}


def portable[Class: type](cls: Class) -> Class:
    """Make instances of `cls` pickle through `revive`."""
    _portable_classes[cls.__module__, cls.__qualname__] = cls
    copyreg.pickle(cls, lambda layer: (revive, (cls.__module__, cls.__qualname__), layer.__getstate__()))
    return cls


def revive(module: str, name: str) -> Any:
    """An empty layer for pickle to fill. Importing a user's module runs the `register` call in it."""
    if (module, name) not in _portable_classes:
        with suppress(ModuleNotFoundError):
            if isinstance(cls := getattr(import_module(module), name, None), type):
                portable(cls)
    return _create_empty_layer(module, name)


def revive_safely(module: str, name: str) -> Any:
    """`revive` for safe loading, where a file must not choose what is imported. The layer must be loaded already."""
    import torch

    layer = _create_empty_layer(module, name)
    torch.serialization.add_safe_globals([type(layer)])
    return layer


def _create_empty_layer(module: str, name: str) -> Any:
    if (module, name) not in _portable_classes:
        raise InputError(
            f"The checkpoint holds the layer {name} from the module '{module}', which is not loaded. "
            f"Define or import the class and call yolo_ext.register({name}) before opening the checkpoint."
        )
    return object.__new__(_portable_classes[module, name])


revive.__module__ = STORED_MODULE
