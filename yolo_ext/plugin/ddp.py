"""Carries the plugin and the user's registered layers into the processes that Ultralytics starts for DDP."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from yolo_ext import layers
from yolo_ext.plugin.hook import activate
from yolo_ext.plugin.patching import wrap
from yolo_ext.plugin.registration import register


def patch_launcher(dist: ModuleType) -> None:
    wrap(dist, "generate_ddp_file", _write_rank_script)


def _write_rank_script(upstream: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    import cloudpickle

    script = Path(upstream(*args, **kwargs))
    preamble = (
        f"import sys\nsys.path = {sys.path!r}\n"
        f"from {__name__} import enter_rank\nenter_rank({cloudpickle.dumps(layers.registered)!r})\n"
    )
    script.write_text(preamble + script.read_text(encoding="utf-8"), encoding="utf-8")
    return str(script)


def enter_rank(pickled_layers: bytes) -> None:
    import ultralytics  # noqa: F401 (it sets the thread defaults, and must do so before torch loads)

    # isort: split
    from torch import nn

    activate()
    for name, layer in pickle.loads(pickled_layers).items():
        register(layer.cls, name, scale_width=layer.scales_width)
    _publish_script_classes(nn.Module)


def _publish_script_classes(base: Any) -> None:
    """Classes from the user's script arrive by value. Saving a checkpoint looks for them in `__main__`."""
    for cls in base.__subclasses__():
        if cls.__module__ == "__main__":
            setattr(sys.modules["__main__"], cls.__name__, cls)
        _publish_script_classes(cls)
