import json
import os
from contextlib import ExitStack

import pytest
import support

from yolo_ext.scan.workers.host_state import track_environment

# Ultralytics is first imported inside `scan`, since its import changes environment variables and OpenCV's threads.
SCAN_IN_NEW_PROCESS = """
import json, os, signal, sys, cv2, torch
from yolo_ext.scan.scan import scan

def get_state():
    threads = {"torch": torch.get_num_threads(), "opencv": cv2.getNumThreads()}
    return {*os.environ.items(), *threads.items(), signal.getsignal(signal.SIGTERM)}

torch.set_num_threads(3)
cv2.setNumThreads(3)
before = get_state()
assert scan(**json.loads(sys.argv[1])).read == 4
assert get_state() == before, get_state() ^ before
"""


@pytest.mark.parametrize("changes", [{"tile": "none", "threads": None}, {"ray": "local", "threads": 64}])
def test_scan_restores_environment_threads_and_signal_handlers(arguments, tmp_path, monkeypatch, changes):
    if "ray" in changes:
        pytest.importorskip("ray")
    ray_names = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
    for name in ("OMP_NUM_THREADS", "NUMEXPR_MAX_THREADS", "KMP_INIT_AT_FORK", *ray_names):
        monkeypatch.delenv(name, raising=False)
    serialized = json.dumps(arguments | changes, default=str)
    support.run("python", "-c", SCAN_IN_NEW_PROCESS, serialized, HOME=str(tmp_path), USERPROFILE=str(tmp_path))
    assert (tmp_path / ".ray/auth_token").exists() == ("ray" in changes)  # Ray creates it if authentication is on


def test_variables_set_outside_the_tracked_block_are_kept(monkeypatch):
    monkeypatch.setenv("SET_BEFORE", "old")
    with ExitStack() as stack:
        with track_environment(stack):
            os.environ.update(SET_BEFORE="new", SET_INSIDE="1")
        monkeypatch.setenv("SET_AFTER", "1")
    assert [os.getenv(name) for name in ("SET_BEFORE", "SET_INSIDE", "SET_AFTER")] == ["old", None, "1"]
