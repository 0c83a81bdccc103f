"""Every use of a private name of Ultralytics, and the check that the installed release has what a feature needs.

`upstream_api.json` lists, for each feature, the functions that this package overrides, wraps or calls although they are
not Ultralytics' public interface, with the parameters that they have in `TESTED_VERSION`.
"""

import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from yolo_ext.arguments import KEYS
from yolo_ext.errors import InputError

TESTED_VERSION = "8.4.277"  # setup.cfg requires the same
API_FILE = Path(__file__).with_name("upstream_api.json")


class ImageReadingHook:
    """Before a dataset class of Ultralytics: `read_source_image` decodes the images for which it does not give None."""

    def read_source_image(self, index: int) -> Any:
        raise NotImplementedError

    def _load_source(self, i: int) -> Any:
        image = self.read_source_image(i)
        return super()._load_source(i) if image is None else image  # type: ignore[misc]


class MatchingHook:
    """Before `DetectionValidator`: `match_detections` gives the (detections, IoU thresholds) mask of true positives."""

    def match_detections(self, preds: Any, labels: Any) -> Any:
        raise NotImplementedError

    def _process_batch(self, preds: Any, batch: Any) -> dict[str, Any]:
        return {"tp": self.match_detections(preds, batch)}


def count_warmup_batches(trainer: Any, batches_per_epoch: int) -> int:
    return int(trainer._get_warmup_iterations(batches_per_epoch))


def transfer_class_outputs(network: Any, state: dict[str, Any], source: Any, verbose: bool) -> None:
    """Fill the class outputs of `network` that `source` has by the same name, and remove them from `state`."""
    network._remap_cls_by_names(state, source, verbose)


def get_tracker_feature_count(predictor: Any) -> int | None:
    """Return how many of the head's input feature maps the predictor's tracker reads."""
    return predictor._embed


def is_tested_release() -> bool:
    return bool(sys.modules["ultralytics"].__version__ == TESTED_VERSION)


@contextmanager
def require_features(*features: str) -> Iterator[None]:
    """Run a block that needs these features of `API_FILE`. Under the tested release, this does nothing.

    Raises:
        InputError: A function is missing or has other parameters, or the block failed as code fails after a change
            of interface. The message has the `pip` command that restores the tested release.
    """
    if is_tested_release():
        yield
        return
    for feature in features:
        if change := find_change(feature):
            raise _build_error(change)
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        raise _build_error(f"{type(error).__name__}: {error}") from error


@cache
def find_change(feature: str) -> str | None:
    """Describe the first difference between the installed Ultralytics and what `feature` needs."""
    api = json.loads(API_FILE.read_text("utf-8"))
    for name, expected in (api["common"] | api[feature]).items():
        if (actual := describe_signature(name)) != expected:
            return f"{name} is missing" if actual is None else f"{name} takes ({actual}), and ({expected}) is expected"
    from ultralytics.utils import DEFAULT_CFG_DICT

    return next((f"it defines {key}= itself" for key in KEYS if key != "tile" and key in DEFAULT_CFG_DICT), None)


def describe_signature(name: str) -> str | None:
    """The parameter names of `module:function` under `ultralytics`, or None if it does not exist."""
    try:
        function = pkgutil.resolve_name(f"ultralytics.{name}")
    except AttributeError, ImportError:
        return None
    return ", ".join(inspect.signature(function).parameters) if callable(function) else ""


def _build_error(cause: str) -> InputError:
    return InputError(
        f"This feature of yolo_ext does not work with Ultralytics {sys.modules['ultralytics'].__version__}: {cause}. "
        f"To restore it, run:\n  pip install ultralytics=={TESTED_VERSION}"
    )
