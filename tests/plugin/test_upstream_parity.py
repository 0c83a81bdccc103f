"""Installing the plugin changes nothing for an upstream model that is given upstream's arguments."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import run


def test_every_task_and_mode_is_bit_identical_with_the_plugin_on_and_off(tmp_path):
    def collect_digests(disabled):
        directory = tmp_path / disabled
        directory.mkdir()
        script = Path(__file__).with_name("upstream_runs.py")
        run("python", script, cwd=directory, YOLO_EXT_DISABLE=disabled, OMP_WAIT_POLICY="PASSIVE")
        return json.loads((directory / "digests.json").read_text())

    with ThreadPoolExecutor() as pool:
        enabled, disabled = pool.map(collect_digests, "01")
    assert (enabled.pop("plugin"), disabled.pop("plugin")) == (True, False)
    assert enabled == disabled
    assert all(each["predict tiled"] != each["predict untiled"] for task, each in enabled.items() if task != "command")
    assert len(set(enabled["command"].values())) == 4
