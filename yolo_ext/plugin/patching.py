"""The one way in which a function of Ultralytics is wrapped."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replace `owner.name` by a function that calls `around(upstream, *args, **kwargs)`.

    Ultralytics modules that have already imported the function by name get the new one too. `around` must pass on
    the arguments that it does not know, so that a later Ultralytics with more parameters keeps working.
    """
    upstream = getattr(owner, name)

    @wraps(upstream)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(upstream, *args, **kwargs)

    setattr(owner, name, wrapper)
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == "ultralytics" and getattr(module, "__dict__", {}).get(name) is upstream:
            setattr(module, name, wrapper)
