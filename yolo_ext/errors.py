"""The error that every mistake of the user's raises."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A bad file, key or value. The message says what is wrong and, where it can, how to mend it."""


def optional_module(name: str, purpose: str, package: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs another package: pip install {package}") from error
