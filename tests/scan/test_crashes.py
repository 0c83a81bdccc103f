"""An image that gets the process killed becomes an error after the second crash. No other image does."""

import signal
import sys

import pytest
import support
from scan.helpers import build_command, fill_source, read_statuses, read_table, write_scene

from yolo_ext.scan.storage.crash_journal import JOURNAL
from yolo_ext.scan.workers.worker import ScanWorker

# The signal number is the first argument. The process sends itself that signal when it decodes `01-fatal.jpg`.
SIGNAL_ON_DECODE = """
import os, sys, time
from yolo_ext.cli.main import main
from yolo_ext.scan.workers.worker import ScanWorker

original_decode = ScanWorker._decode_image
def decode(self, path):
    if path.endswith(b"01-fatal.jpg"):
        os.kill(os.getpid(), int(sys.argv[1]))
        time.sleep(1)
    return original_decode(self, path)
ScanWorker._decode_image = decode
sys.exit(main(sys.argv[2:]))
"""
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, os.kill with SIGTERM terminates without a handler


class SimulatedCrash(BaseException):
    """Raised in place of a kill."""


@pytest.fixture
def crash(run_scan, out, monkeypatch):
    """Scan until `ScanWorker.<method_name>` satisfies `condition`, and leave the journal as a kill would."""

    def run_until_crash(method_name, condition):
        original, journals = getattr(ScanWorker, method_name), []

        def crash_on_condition(self, *arguments):
            if condition(*arguments):
                journals.append((out / JOURNAL).read_bytes())
                raise SimulatedCrash
            return original(self, *arguments)

        with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
            patch.setattr(ScanWorker, method_name, crash_on_condition)
            run_scan()
        (out / JOURNAL).write_bytes(journals[0])

    return run_until_crash


def test_image_that_kills_the_process_twice_is_an_error_until_it_changes(run_scan, arguments, source, out):
    write_scene(source / "cam0/01-fatal.jpg")
    command = ["python", "-c", SIGNAL_ON_DECODE, int(KILL), *build_command(arguments)]
    for _ in range(2):
        assert support.run(*command, check=False).returncode not in (0, 1, 3)
    for expected_count in (4, 0):
        summary = run_scan()
        assert (summary.read, summary.failed, summary.exit_status) == (4, 1, 3) and summary.scanned <= expected_count
    (row,) = (row for row in read_table(out) if row["status"] == "error")
    assert row["path"] == "cam0/01-fatal.jpg" and "killed twice" in row["error"]
    write_scene(source / "cam0/01-fatal.jpg", seed=1)
    assert run_scan().exit_status == 0


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill cannot deliver SIGTERM to a handler")
def test_termination_request_counts_against_no_image(run_scan, arguments, source):
    run_scan()
    write_scene(source / "cam0/01-fatal.jpg")
    command = ["python", "-c", SIGNAL_ON_DECODE, int(signal.SIGTERM), *build_command(arguments)]
    for _ in range(2):
        assert support.run(*command, check=False).returncode == -signal.SIGTERM
    assert run_scan().read == 5


def test_ctrl_c_counts_against_no_image(run_scan, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    for _ in range(3):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ScanWorker, "_detect_objects", interrupt)
            run_scan()
    assert run_scan().read == 4


def test_images_decoded_ahead_of_the_fatal_one_are_not_errors(crash, run_scan, source, out):
    fill_source(source, 12)
    for _ in range(2):
        crash("_detect_objects", lambda result, pixels: result.path == b"cam0/04.jpg")
    assert run_scan().read == 11 and read_statuses(out)["cam0/04.jpg"] == "error"


def test_crashes_on_different_images_make_none_an_error(crash, run_scan):
    for fatal_path in (b"cam0/00.jpg", b"cam1/03.jpg"):
        crash("_detect_objects", lambda result, pixels, path=fatal_path: result.path == path)
    assert run_scan().read == 4


def test_crash_while_the_model_loads_counts_against_no_image(crash, run_scan, source):
    run_scan()
    write_scene(source / "new.jpg")
    for _ in range(3):
        crash("_load_detector", lambda: True)
    assert run_scan().read == 5
