"""The format versions of the JSON files that `benchmark` and `ablate` write."""

import json
from pathlib import Path
from typing import Any

from yolo_ext.errors import InputError

RESULTS_VERSION = 2  # of results.json. Version 2 adds each row's `config`
RUN_VERSION = 2  # of run.json. Version 2 adds the digests of user code


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Return the object in `path`, whose `version` is 1 unless it has one. A missing file gives an empty dict."""
    if not path.is_file():
        return {}
    try:
        document = {"version": 1} | json.loads(path.read_bytes())
    except TypeError, ValueError:
        raise InputError(f"{path} is not a JSON object. Delete it, or choose another out=.") from None
    if document["version"] not in range(1, max_version + 1):
        raise InputError(
            f"{path} has format version {document['version']}, and this yolo_ext supports up to {max_version}. "
            "Upgrade yolo_ext, or choose another out=."
        )
    return dict(document)
