"""Identifies the upstream family and scale that a model YAML derives from, by its layers and not by its file name."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

from ultralytics.utils import ROOT, YAML
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from yolo_ext.errors import InputError

type ModelConfig = Mapping[str, Any]


def check_family(config: ModelConfig, source_config: ModelConfig) -> None:
    """Raise `InputError` if pretrained weights with `source_config` are of another family, or of another depth."""
    families, source_families = _find_families(config), _find_families(source_config)
    if families.keys().isdisjoint(source_families):
        raise InputError(
            f"The pretrained weights are of the family {' or '.join(source_families)}, and this model derives from "
            f"{' or '.join(families)}. {recommend_weights(config)}"
        )
    (depth, width), (source_depth, source_width) = _get_multiples(config), _get_multiples(source_config)
    if width == source_width and depth != source_depth and _find_weights(config) and _find_weights(source_config):
        raise InputError(
            f"The pretrained weights are of another scale: their depth multiple is {source_depth}, and this model's "
            f"is {depth}. {recommend_weights(config)}"
        )


def recommend_weights(config: ModelConfig) -> str:
    """Return a sentence that names the COCO weights for a model, if upstream publishes any."""
    names = _find_weights(config)
    if len(names) in (1, 2):  # more means that the backbone is no family's
        return f"Use weights of the same family and scale: {' or '.join(f'pretrained={name}' for name in names)}."
    return "Use weights of the same family and scale, or drop pretrained=."


def _find_weights(config: ModelConfig) -> list[str]:
    """Return the names of upstream's COCO checkpoints with the model's family, depth multiple and width multiple."""
    if "scales" not in config and "width_multiple" not in config:
        return []
    return [
        name
        for family, upstream_configs in _find_families(config).items()
        for upstream in upstream_configs
        for scale, multiples in upstream.get("scales", {}).items()
        if tuple(multiples[:2]) == _get_multiples(config)
        for name in (f"{family}{scale}.pt", f"{family}{scale}u.pt")
        if name in GITHUB_ASSETS_NAMES
    ]


def _find_families(config: ModelConfig) -> dict[str, list[ModelConfig]]:
    """Return the families that share the most layers with a model, in its backbone, in its head or in both."""
    families: dict[str, list[ModelConfig]] = {}
    for parts in (("backbone",), ("backbone", "head"), ("head",)):
        layers = _count_layers(config, parts)
        shared_counts = {
            family: max((layers & _count_layers(upstream, parts)).total() for upstream in upstream_configs)
            for family, upstream_configs in _load_families().items()
        }
        best_count = max(shared_counts.values())
        best_names = [name for name, count in shared_counts.items() if count == best_count]
        if "backbone" in parts or len(best_names) == 1:  # a head of custom layers ties with every family
            families |= {name: _load_families()[name] for name in best_names}
    return families


def _count_layers(config: ModelConfig, parts: tuple[str, ...]) -> Counter[tuple[str, ...]]:
    """Count layers by name and by their arguments after the channels, which released checkpoints store scaled."""
    rows = (row for part in parts for row in config[part] if row[2] not in ("Concat", "nn.Upsample"))
    return Counter((name, *map(str, arguments[1:])) for _, _, name, arguments in rows)


def _get_multiples(config: ModelConfig) -> tuple[float, float]:
    """Return the depth and width multiples, as upstream's parser chooses them."""
    if scales := config.get("scales"):
        depth, width, *_ = scales[config.get("scale") or next(iter(scales))]
        return depth, width
    return config.get("depth_multiple", 1.0), config.get("width_multiple", 1.0)


@cache
def _load_families() -> dict[str, list[ModelConfig]]:
    """Return upstream's plain detection YAMLs by family, such as `yolov8`."""
    families: dict[str, list[ModelConfig]] = {}
    for path in sorted((ROOT / "cfg" / "models").rglob("*.yaml")):
        if match := re.fullmatch(r"(yolov?\d+)[a-z]?", path.stem):
            families.setdefault(match[1], []).append(YAML.load(path))
    return families
