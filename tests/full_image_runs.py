"""Arguments and helpers for the tests of the semantic and multi-label adapters."""

import csv

from support import QUICK

SHORT_RUN = QUICK | {"imgsz": 64, "batch": 4, "nbs": 4}
CONVERGING_RUN = SHORT_RUN | {"optimizer": "Muon", "lr0": 0.01, "warmup_epochs": 0, "val": False}
SHORT_BENCHMARK = {"rounds": 1, "samples": 1, "batch": 2, "memory": False}


def read_results_csv(run_directory):
    return list(csv.DictReader((run_directory / "results.csv").read_text().splitlines()))
