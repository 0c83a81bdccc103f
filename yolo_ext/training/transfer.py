"""Moves pretrained weights between different architectures by what each row does, not by its number."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C3, Conv, Detect
from ultralytics.utils import LOGGER

from yolo_ext import compat
from yolo_ext.errors import InputError
from yolo_ext.training.families import check_family, recommend_weights

_SIDE = 128
Role = tuple[str, str, int, str, int]  # part, kind of layer, output stride, what feeds it, place among its like


def transfer(model: Any, source: Any, verbose: bool = True) -> float:
    """Fill `model` from `source` wherever role and shape match. Returns the share of its parameters filled."""
    if source.is_fused():
        raise InputError("The pretrained model is fused for inference. Use the checkpoint that training wrote.")
    check_family(model.yaml, source.yaml)
    rows, source_rows = _rows_by_role(model), _rows_by_role(source.float())
    _check_channels(model, rows, source_rows)
    pairs = [(f"model.{row.i}", row, source_rows.get(role)) for role, row in rows.items()]
    pairs += _head_pairs(model.model[-1], source.model[-1])

    state: dict[str, Tensor] = {}
    for prefix, ours, theirs in pairs:
        if theirs is not None:
            state.update(_matching_units(prefix, ours, theirs))
    if not any(int(name.split(".")[1]) < len(model.yaml["backbone"]) for name in state):
        raise InputError(
            f"The pretrained weights fit no part of this model's backbone. {recommend_weights(model.yaml)}"
        )
    own = model.state_dict()
    offered = set(state)
    compat.transfer_class_outputs(model, state, source, verbose)
    moved = offered - set(state)
    state = {name: value for name, value in state.items() if value.shape == own[name].shape}

    sizes = {name: p.numel() for name, p in model.named_parameters()}
    filled, total = sum(sizes.get(name, 0) for name in moved | set(state)), sum(sizes.values())
    model.load_state_dict(state, strict=False)
    if verbose:
        LOGGER.info(f"Transferred {filled / total:.1%} of the parameters ({filled:,} of {total:,}), matched by role")
    return filled / total


def _check_channels(model: Any, rows: dict[Role, Any], source_rows: dict[Role, Any]) -> None:
    """Reject another width. The built layers decide, since a YAML may state its channels without a scale."""
    shared_roles = [role for role in rows if role in source_rows and role[0] == "backbone"]
    equal_count = sum(_get_channels(rows[role]) == _get_channels(source_rows[role]) for role in shared_roles)
    if 2 * equal_count < len(shared_roles):
        raise InputError(
            f"The pretrained weights are of another scale: {len(shared_roles) - equal_count} of {len(shared_roles)} "
            f"backbone layers have other channel counts. {recommend_weights(model.yaml)}"
        )


def _get_channels(row: nn.Module) -> int:
    """Return the output channels of a layer's first weight matrix."""
    return next((len(weight) for weight in row.parameters() if weight.ndim > 1), 0)


def _rows_by_role(model: Any) -> dict[Role, Any]:
    """Every row with parameters, the head aside."""
    backbone = len(model.yaml["backbone"])
    strides = _strides(model)
    feeds: list[set[str]] = []  # for each row, what a row that reads it is fed by
    seen: Counter[tuple[str, str, int, str]] = Counter()
    rows = {}
    for i, row in enumerate(model.model[:-1]):
        sources = [row.f] if isinstance(row.f, int) else row.f
        fed = set().union(*(feeds[j] for j in sources)) if i else set()
        weighted = next(row.parameters(), None) is not None
        if i < backbone:
            feeds.append({"backbone"})
        elif strides[i] > max(strides[j % i] for j in sources):
            feeds.append({"below"})
        else:
            feeds.append({"neck"} if weighted and len(sources) == 1 else fed)
        if weighted:
            # A block is on the way up or down, whatever joins it. A lateral Conv differs by the side that it reads.
            feed = "below" if "below" in fed else "neck" if "neck" in fed and isinstance(row, Conv) else "other"
            like = ("backbone" if i < backbone else "neck", _kind(row), strides[i], feed)
            rows[(*like, seen[like])] = row
            seen[like] += 1
    return rows


def _kind(row: nn.Module) -> str:
    if isinstance(row, Conv):
        return f"Conv {row.conv.kernel_size} {row.conv.stride}"
    return "C3" if isinstance(row, C3) else type(row).__name__


def _strides(model: Any) -> list[int]:
    weight = next(model.parameters())
    x: Any = weight.new_zeros(1, model.yaml.get("channels", 3), _SIDE, _SIDE)
    outputs: list[Any] = []
    was_training = model.training
    with torch.no_grad():
        for row in model.eval().model[:-1]:
            if row.f != -1:
                x = outputs[row.f] if isinstance(row.f, int) else [outputs[j] for j in row.f]
            outputs.append(x := row(x))
    model.train(was_training)
    return [_SIDE // y.shape[-1] if isinstance(y, Tensor) else 0 for y in outputs]


def _head_pairs(head: Any, source: Any) -> Iterator[tuple[str, nn.Module, nn.Module]]:
    """Each tower with the source's of the same stride. A level that the source lacks starts from its nearest."""
    if not (isinstance(head, Detect) and isinstance(source, Detect)):
        return
    for level, stride in enumerate(head.stride.tolist()):
        nearest = int((source.stride - stride).abs().argmin())
        for branch in ("cv2", "cv3"):
            ours, theirs = getattr(head, branch)[level], getattr(source, branch)[nearest]
            if branch == "cv3" and source.stride[nearest] != stride:
                theirs = theirs[:-1]  # the class prior depends on the stride
            yield f"model.{head.i}.{branch}.{level}", ours, theirs


def _matching_units(prefix: str, ours: nn.Module, theirs: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The source's tensors, under our names. A convolution and its norm move together or not at all."""
    if isinstance(ours, Conv) or not list(ours.children()):
        mine, other = ours.state_dict(), theirs.state_dict()
        free = int(isinstance(ours, nn.Conv2d) and ".cv3." in prefix)  # class rows are matched later, by name
        if mine.keys() == other.keys() and all(mine[k].shape[free:] == other[k].shape[free:] for k in mine):
            yield from ((f"{prefix}.{name}", value) for name, value in other.items())
        return
    for name, parameter in ours.named_parameters(recurse=False):
        if getattr(getattr(theirs, name, None), "shape", None) == parameter.shape:
            yield f"{prefix}.{name}", getattr(theirs, name).detach()
    counterparts = dict(theirs.named_children())
    for name, child in ours.named_children():
        if name in counterparts:
            yield from _matching_units(f"{prefix}.{name}", child, counterparts[name])
