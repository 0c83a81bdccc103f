"""No half outputs, and nothing of the user's overwritten."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from data.samples import load_dataset, read_manifest, snapshot_files, write_file, write_voc_source

from yolo_ext.data import tile_writer
from yolo_ext.data.prepare import prepare
from yolo_ext.data.tile import tile
from yolo_ext.errors import InputError
from yolo_ext.io.output import check_output, stage_output


@pytest.fixture
def data(tmp_path):
    return prepare(write_voc_source(tmp_path / "in", "abcd"), tmp_path / "set")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_run_leaves_what_was_there(data, tmp_path, monkeypatch, failure):
    tile(data, out=tmp_path / "old", tile=100)
    before, write = snapshot_files(tmp_path / "old"), tile_writer.write_image

    def fail_on_c(path, *rest):
        if path.name.startswith("c"):
            raise failure
        write(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(tile_writer, "write_image", fail_on_c)
        for out in ("old", "new"):
            with pytest.raises(type(failure)):
                tile(data, out=tmp_path / out)
    assert snapshot_files(tmp_path / "old") == before and not (tmp_path / "new").exists()
    assert len(load_dataset(tile(data, out=tmp_path / "old"))) == 4


def test_running_again_after_a_kill_finishes(data, tmp_path):
    script = (
        "import os, sys; from yolo_ext.data import tile_writer, tile; "
        "tile_writer.write_labels = lambda *_: os._exit(9); tile.tile(sys.argv[1], out=sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, data, tmp_path / "out"]).returncode == 9
    assert {entry.name[0] for entry in (tmp_path / "out").iterdir()} == {"."}
    tile(data, out=tmp_path / "out")
    tile(data, out=tmp_path / "clean")
    assert snapshot_files(tmp_path / "out") == snapshot_files(tmp_path / "clean")


def test_a_file_that_cannot_be_moved_leaves_the_old_dataset_intact(data, tmp_path, monkeypatch):
    before, rename = snapshot_files(data.parent), Path.rename

    def rename_unless_locked(path, target):
        if path == data.parent / "labels":
            raise PermissionError("open in another program")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_unless_locked)
    with pytest.raises(PermissionError):
        prepare(tmp_path / "in", data.parent, seed=3)
    assert snapshot_files(data.parent) == before


@pytest.mark.parametrize("name", ["notes.txt", "data.yaml", ".git/HEAD", "features.npy"])
def test_a_foreign_directory_is_refused(data, tmp_path, name):
    write_file(tmp_path / "mine" / name, "mine")
    with pytest.raises(InputError, match="did not write"):
        tile(data, out=tmp_path / "mine")
    assert snapshot_files(tmp_path / "mine") == {Path(name): b"mine"}


@pytest.mark.parametrize("edit", ["label", "added", "array"])
def test_an_edited_output_is_refused(data, tmp_path, edit):
    labels = next(data.parent.glob("labels/train/*.txt"))
    target = {"label": labels, "added": data.parent / "runs" / "best.pt", "array": data.parent / "features.npy"}[edit]
    write_file(target, "1" + labels.read_text()[1:])
    with pytest.raises(InputError, match="would lose the changes"):
        prepare(tmp_path / "in", data.parent)


def test_an_input_is_never_replaced(data):
    with pytest.raises(InputError, match="holds the input"):
        tile(data, out=data.parent)
    with pytest.raises(InputError, match="holds the input"):
        prepare(data.parent, data.parent)


@pytest.mark.parametrize("out", ["out", "./a/b", ".", "../sibling", "../work", "missing/../out"])
def test_relative_outputs_are_written_and_replaced(data, tmp_path, monkeypatch, out):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    assert len(load_dataset(prepare("../in", out))) == 4
    assert len(load_dataset(tile("../set/data.yaml", out=out))) == 4
    assert {row["source"].split("/")[0] for row in read_manifest(out)} == {"images"}
    assert [entry.name for entry in Path(out).glob(".*")] == [".yolo-ext"]


def test_an_output_that_contains_the_working_directory_is_refused(data, tmp_path, monkeypatch):
    before = snapshot_files(data.parent)
    monkeypatch.chdir(data.parent / "images")
    with pytest.raises(InputError, match="working directory"):
        prepare("../../in", "..")
    assert snapshot_files(data.parent) == before


def test_a_failed_run_removes_the_parent_directories_that_it_created(tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_output(tmp_path / "a" / "b"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_second_command_is_refused_and_the_first_finishes(data, tmp_path):
    out = tmp_path / "out"
    script = "import sys; from yolo_ext.data.tile import tile; tile(sys.argv[1], out=sys.argv[2])"
    with stage_output(out) as directory:
        write_file(directory / "first.txt", "in progress")
        with pytest.raises(InputError, match="Another command is writing"):
            prepare(tmp_path / "in", out)
        second = subprocess.run([sys.executable, "-c", script, data, out], capture_output=True, text=True)
        assert "Another command is writing" in second.stderr
    assert sorted(entry.name for entry in out.iterdir()) == [".yolo-ext", "first.txt"]


def write_version(out, version):
    with stage_output(out) as directory:
        for name in ("data.yaml", "images/a.txt", "labels/a.txt", f"{version}.txt"):
            write_file(directory / name, version)
    return snapshot_files(out)


def capture_states(out, monkeypatch, action):
    """Run `action`, and return a copy of `out` from before each rename and deletion: what a kill there leaves."""
    states = []

    def wrap(function):
        def copy_and_call(*args, **kwargs):
            states.append(shutil.copytree(out, out.with_name(f"{out.name}-{len(states)}")))
            return function(*args, **kwargs)

        return copy_and_call

    with monkeypatch.context() as patch:
        for name in ("rename", "unlink", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        action()
    return states


def test_a_kill_at_any_step_of_the_swap_or_of_its_recovery_is_recovered(tmp_path, monkeypatch):
    out = tmp_path / "out"
    versions = [write_version(out, "old")]
    states = capture_states(out, monkeypatch, lambda: versions.append(write_version(out, "new")))
    recovered = set()
    for state in states:
        if (state / "data.yaml").exists():
            assert {
                name: content for name, content in snapshot_files(state).items() if "unfinished" not in str(name)
            } in (versions)
        for nested_state in capture_states(state, monkeypatch, partial(check_output, state)):
            check_output(nested_state)
            assert snapshot_files(nested_state) == snapshot_files(state)
        recovered.add(versions.index(snapshot_files(state)))
        assert write_version(state, "new") == versions[1]
    assert recovered == {0, 1}


def test_recovery_keeps_a_file_written_after_the_kill(tmp_path, monkeypatch):
    write_version(out := tmp_path / "out", "old")
    state = capture_states(out, monkeypatch, lambda: write_version(out, "new"))[2]
    write_file(state / "data.yaml", "mine")
    with pytest.raises(InputError, match="would overwrite it"):
        write_version(state, "new")
    assert (state / "data.yaml").read_text() == "mine"


@pytest.mark.parametrize("step", range(11))
def test_an_interrupt_after_any_rename_restores_the_old_output(tmp_path, monkeypatch, step):
    before, rename, steps = write_version(tmp_path, "old"), os.rename, itertools.count()

    def rename_and_interrupt(source, target):
        rename(source, target)
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", rename_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_version(tmp_path, "new")
    assert snapshot_files(tmp_path) == before


def test_no_directory_is_created_with_owner_only_rights(tmp_path, monkeypatch):
    """On Windows, mode 0o700 sets an ACL that the content inherits and keeps when it is moved."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (modes.append(mode), mkdir(path, mode)))
    write_version(tmp_path / "out", "new")
    assert set(modes) == {0o777}
