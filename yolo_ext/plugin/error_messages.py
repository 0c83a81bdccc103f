"""Distinguishes a usage error at the `yolo` command, which gets a message and no traceback, from a bug."""

import re
import traceback
import zipfile
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from yolo_ext import packaged
from yolo_ext.arguments import KEYS
from yolo_ext.errors import InputError

# Ultralytics' functions that raise in order to refuse an argument.
_VALIDATING_FUNCTIONS = re.compile(
    r"check_\w+|entrypoint|get_cfg|get_dataset|select_device|parse_device|torch_safe_load|resume_training|"
    r"build_optimizer|_model_type|autocast_list|on_predict_start"
)
# By the module that Ultralytics misses when it cannot install it itself.
_EXTRAS = dict.fromkeys(("onnx", "onnxruntime"), "onnx onnxruntime onnxslim") | {"openvino": "openvino"}


def explain_error(error: BaseException, tokens: Sequence[str]) -> str | None:
    """Return the message for a usage error. None for a bug, or for a command that does not involve the plugin."""
    cause = error.__cause__  # the trainer wraps the errors of a dataset
    if own := next((each for each in (error, cause) if isinstance(each, InputError)), None):
        return str(own)
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS and any(map(_involves_plugin, tokens)):
        return f"This needs another package: pip install {_EXTRAS[error.name]}"
    last = traceback.extract_tb(error.__traceback__)[-1]
    refused = "ultralytics" in Path(last.filename).parts and _VALIDATING_FUNCTIONS.fullmatch(last.name)
    if not (refused or isinstance(error, OSError)) or not any(map(_involves_plugin, tokens)):
        return None
    suggestions = (
        packaged.nearest(token.partition("=")[2]) for token in tokens if isinstance(error, FileNotFoundError)
    )
    hint = "".join(f"\nDid you mean {name}?" for name in suggestions if name)
    return re.sub(r"\n\s*Arguments received:.*", "", str(error), flags=re.DOTALL).strip() + hint


def _involves_plugin(token: str) -> bool:
    key, _, value = token.partition("=")
    if get_close_matches(key, KEYS, 1, 0.7) or packaged.find(value or ".") or packaged.nearest(value):
        return True
    if key != "model":
        return False
    if not Path(value).exists():
        return not value.startswith(("yolo", "rtdetr"))
    if not zipfile.is_zipfile(value):
        return Path(value).suffix == ".pt" or (
            Path(value).suffix == ".yaml" and b"yolo_ext" in Path(value).read_bytes()
        )
    with zipfile.ZipFile(value) as archive:
        pickles = (archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
        return any(b"yolo_ext" in each or b"trained_on_windows" in each for each in pickles)
