"""Gets the patches in: each is applied as soon as the Ultralytics module that it changes has been imported.

`yolo_ext.pth` runs `watch` at every Python start, so this file imports only what Python has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The Ultralytics module, and the "file:function"s of this package that patch it.
PATCHES = {
    "ultralytics": ["checkpoints:provide_stored_module"],
    "ultralytics.cfg": ["command:patch_command"],
    "ultralytics.data.utils": ["files:patch_check_dataset"],
    "ultralytics.engine.model": ["dispatch:patch_modes"],
    "ultralytics.nn.tasks": [
        "checkpoints:allow_safe_loading",
        "checkpoints:patch_loading",
        "parser:patch_parser",
        "models:patch_models",
    ],
    "ultralytics.utils.checks": ["files:patch_check_file"],
    "ultralytics.utils.dist": ["ddp:patch_launcher"],
    "ultralytics.utils.events": ["events:patch_events"],
    "ultralytics.utils.torch_utils": ["checkpoints:patch_stripping"],
}
_patched: set[str] = set()


def watch() -> None:
    """Patch Ultralytics when it is imported, unless YOLO_EXT_DISABLE is set."""
    if not _disabled() and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def activate() -> None:
    """Turn the plugin on by hand, before or after Ultralytics is imported. Calling it again does nothing.

    An ordinary install needs no call. `pip install --target` and PYTHONPATH do, since Python reads no `.pth` there.
    """
    if _disabled():
        return
    watch()
    for name in PATCHES:
        if name in sys.modules:
            _patch(sys.modules[name])


def _disabled() -> bool:
    return os.environ.get("YOLO_EXT_DISABLE", "").lower() not in ("", "0", "false", "no", "off")


def _patch(module: ModuleType) -> None:
    from contextlib import suppress
    from importlib import import_module

    if module.__name__ in _patched:
        return
    _patched.add(module.__name__)
    for patch in PATCHES[module.__name__]:
        file, function = patch.split(":")
        # Another release of Ultralytics must still import. `compat` names what is missing when a feature needs it.
        with suppress(AttributeError):
            getattr(import_module(f"yolo_ext.plugin.{file}"), function)(module)


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in PATCHES or _disabled():
            return None
        others = [finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # some loaders serve many modules
                    _patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
