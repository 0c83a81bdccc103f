"""Peak memory of the whole `prepare` and `tile` commands on a synthetic orthomosaic with 5,000 boxes (Linux).

python benchmarks/large_tiff_dataset.py [side]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import in_new_process, print_table
from large_tiff import write_orthomosaic


def measure_command(*arguments: str) -> tuple[str, float]:
    process = subprocess.Popen([sys.executable, "-m", "yolo_ext.cli", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"yolo-ext {arguments[0]} failed")
    return arguments[0], usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 24_000
    with tempfile.TemporaryDirectory() as directory:
        (source := Path(directory, "source")).mkdir()
        in_new_process(write_orthomosaic, source / "ortho.tif", side)
        centres = np.random.default_rng(0).uniform(0.01, 0.99, (5000, 2))
        (source / "ortho.txt").write_text("".join(f"0 {x} {y} 0.001 0.001\n" for x, y in centres))
        rows = [
            measure_command("prepare", f"source={source}", f"out={directory}/prepared"),
            measure_command("tile", f"data={directory}/prepared", f"out={directory}/tiles", "whole=True"),
        ]
    print_table(f"{side} x {side} px", ("command", "peak memory, GB"), rows)
