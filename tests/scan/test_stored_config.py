"""A resumed scan keeps the resolved configuration of its first run, or is rejected."""

import pytest
from scan.helpers import read_statuses, read_tables, write_scene

from yolo_ext.errors import InputError


@pytest.fixture
def set_bfloat16(monkeypatch):
    """Simulate a CPU with or without bfloat16. torch emulates the type where the CPU lacks it."""
    return lambda is_supported: monkeypatch.setattr("yolo_ext.resources.has_bf16", lambda: is_supported)


def test_float32_scan_stays_float32_on_a_cpu_with_bfloat16(run_scan, set_bfloat16, source, out, tmp_path):
    set_bfloat16(False)
    run_scan()
    write_scene(source / "new.jpg", 7)
    run_scan(out=tmp_path / "float32")
    set_bfloat16(True)
    assert run_scan().scanned == 1
    run_scan(out=tmp_path / "bfloat16")
    assert read_tables(out) == read_tables(tmp_path / "float32") != read_tables(tmp_path / "bfloat16")


def test_bfloat16_scan_is_rejected_on_a_cpu_without_it(run_scan, set_bfloat16, source, out):
    set_bfloat16(True)
    run_scan()
    expected = read_tables(out)
    set_bfloat16(False)
    assert run_scan().read == 4  # with no new image, the model is not loaded
    write_scene(source / "new.jpg")
    with pytest.raises(InputError, match="with precision=bfloat16, but this run resolves to precision=float32"):
        run_scan()
    assert read_tables(out) == expected
    set_bfloat16(True)
    assert run_scan().scanned == 1 and read_statuses(out)["new.jpg"] == "ok"


def test_release_with_another_tiling_policy_is_rejected(run_scan, source, monkeypatch):
    run_scan()
    write_scene(source / "new.jpg")
    monkeypatch.setattr("yolo_ext.tiling.policy.POLICY_VERSION", 99)
    with pytest.raises(InputError, match="resolves to policy_version=99"):
        run_scan()


def test_release_with_another_default_iou_keeps_the_stored_one(run_scan, source, monkeypatch, capsys):
    run_scan()
    write_scene(source / "new.jpg")
    monkeypatch.setattr("yolo_ext.tiling.policy.TILED_NMS_IOU", 0.1)
    assert run_scan().scanned == 1 and capsys.readouterr().out.count("iou=0.6,") == 2


def test_other_arguments_that_resolve_to_the_same_configuration_resume(run_scan, source):
    run_scan()
    write_scene(source / "new.jpg")
    summary = run_scan(tile=None, iou=0.6, fast=True)
    assert (summary.read, summary.scanned) == (5, 1)
