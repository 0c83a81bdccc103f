import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest
from scan.helpers import read_statuses, read_tables, write_scene

from yolo_ext.scan import runner


@pytest.fixture
def run_watch(run_scan, monkeypatch):
    """Watch, running `script` to its next `yield` instead of each sleep. Ctrl-C comes when it ends."""

    def run_script(script, **changes):
        clock = SimpleNamespace(now=0)

        def advance_clock(seconds):
            clock.now += seconds
            if next(script, "end") == "end":
                raise KeyboardInterrupt

        monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=advance_clock, monotonic=lambda: clock.now))
        return run_scan(watch=True, **changes)

    return run_script


def test_a_file_is_read_only_once_it_has_stopped_growing(run_watch, run_scan, tmp_path, out):
    (inbox := tmp_path / "inbox").mkdir()
    write_scene(tmp_path / "complete.jpg")
    data = (tmp_path / "complete.jpg").read_bytes()

    def upload_file():
        assert read_statuses(out) == {}
        for end in (0, 1000, 2000, len(data)):
            (inbox / "a.jpg").write_bytes(data[:end])
            yield
            assert read_statuses(out) == {"a.jpg": "pending"}
        yield
        assert read_statuses(out) == {"a.jpg": "ok"}

    summary = run_watch(upload_file(), source=inbox)
    assert (summary.read, summary.scanned, summary.exit_status) == (1, 1, 0)
    run_scan(source=inbox, out=tmp_path / "at-once")
    assert read_tables(out) == read_tables(tmp_path / "at-once")


def test_a_stalled_upload_is_an_error_until_it_ends(run_watch, source, out):
    data = (source / "cam0/00.jpg").read_bytes()

    def upload_file():
        (source / "a.jpg").write_bytes(data[:2000])
        yield from [None] * 2
        assert read_statuses(out)["a.jpg"] == "error"
        (source / "a.jpg").write_bytes(data)
        yield from [None] * 2

    assert run_watch(upload_file()).read == 5


def test_failed_files_are_retried_periodically(run_watch, source):
    (source / "bad.jpg").write_bytes(b"bad")
    summary = run_watch(itertools.repeat(None, 7), interval=runner.RETRY_SECONDS / 3)
    assert (summary.scanned, summary.exit_status) == (5 + 2, 3)


def test_watch_continues_through_an_unmounted_source(run_watch, source, out, tmp_path):
    def unmount_source():
        yield
        before = read_tables(out)
        source.rename(tmp_path / "away")
        yield from [None] * 2
        assert read_tables(out) == before
        (tmp_path / "away").rename(source)
        yield from [None] * 2

    summary = run_watch(unmount_source())
    assert (summary.read, summary.scanned) == (4, 4)


def test_watch_continues_while_a_table_is_locked(run_watch, out, monkeypatch):
    def raise_permission_error(self, target):
        raise PermissionError(13, "The file is in use")

    def lock_table():
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", raise_permission_error)
            yield
        assert set(read_statuses(out).values()) == {"pending"}
        yield
        assert set(read_statuses(out).values()) == {"ok"}

    assert run_watch(lock_table()).read == 4


def test_stopping_with_files_unread_is_not_success(run_watch):
    summary = run_watch(iter([]))
    assert (summary.pending, summary.exit_status) == (4, 3)
