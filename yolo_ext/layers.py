"""The layers that a YAML may name beyond Ultralytics' own, and how a row's arguments reach their constructors."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from yolo_ext import packaged

BUILT_IN = (
    *("ASPP", "BiFPN", "C3STR", "MDIM", "SAFU", "Sum"),
    *("BinarySemanticSegment", "Normalize", "PatchEmbed", "PatchMerge", "SFA", "TFAM", "VSS"),
    *("AttributeClassify", "NestedNode"),
)
_WIDTH_NAMES = {"c2", "c_out", "cout", "ch_out", "out_ch", "out_channels", "out_dim"}


@dataclass(frozen=True)
class Layer:
    """A layer's class, and which leading arguments of its constructor the parser fills."""

    cls: type
    takes_input_width: bool
    scales_width: bool
    takes_repeats: bool

    @classmethod
    def of(cls, layer: type, scale_width: bool | None = None) -> Layer:
        parameters = inspect.signature(layer).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if scale_width is None:
            scale_width = bool(_WIDTH_NAMES.intersection(names[1:2]))
        return cls(layer, bool(names), scale_width, names[1 + scale_width : 2 + scale_width] == ["n"])


registered: dict[str, Layer] = {}


def list_names() -> list[str]:
    return [*BUILT_IN, *registered]


def is_plugin_layer(name: str, yaml: Mapping[str, Any]) -> bool:
    """Whether the plugin builds the rows of a YAML that name this layer.

    A class that the user has put into `ultralytics.nn.tasks` hides a built-in layer, except in the packaged YAMLs.
    """
    if name in BUILT_IN and name not in registered:
        return not hasattr(sys.modules.get("ultralytics.nn.tasks"), name) or _is_packaged(yaml)
    return name in registered


def find_layer(name: str, yaml: Mapping[str, Any]) -> Layer:
    """The layer that a model's YAML means by `name`."""
    if name in BUILT_IN and (name not in registered or _is_packaged(yaml)):
        return Layer.of(getattr(import_module("yolo_ext.nn"), name))
    return registered[name]


def is_own_architecture(yaml: Any) -> bool:
    """Whether a model's YAML is one of this package's, or names a layer that needs it."""
    if not isinstance(yaml, Mapping):
        return False
    rows = [*yaml.get("backbone", ()), *yaml.get("head", ())]
    return "yolo_ext" in yaml or any(is_plugin_layer(row[2], yaml) for row in rows)


def _is_packaged(yaml: Mapping[str, Any]) -> bool:
    file = str(yaml.get("yaml_file", "."))
    return (packaged.find(file) or Path(file)).resolve().is_relative_to(packaged.CFG)
