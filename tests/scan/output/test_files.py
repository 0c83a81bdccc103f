import os
from pathlib import Path

import pytest
from scan.helpers import OUTPUTS, read_statuses, read_tables, take_snapshot, write_scene

from yolo_ext.scan.output.files import replace_files


@pytest.mark.parametrize("name", OUTPUTS[:3])
def test_edited_table_is_kept_under_a_new_name(run_scan, source, out, name, capsys):
    run_scan()
    path, edits = out / name, []
    for index in (1, 2):
        state = path.stat()
        edits.append(path.read_bytes().replace(b"e", b"E", index))
        path.write_bytes(edits[-1])
        os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))  # only the content differs
        write_scene(source / f"new-{index}.jpg")
        run_scan()
        assert f"kept as {path.stem}.edited-{index}{path.suffix}" in capsys.readouterr().err
    assert [kept.read_bytes() for kept in sorted(out.glob("*.edited-*"))] == edits
    assert read_statuses(out)["new-2.jpg"] == "ok"


def test_new_mtime_is_not_an_edit(run_scan, source, out):
    run_scan()
    for name in OUTPUTS:
        os.utime(out / name, (1, 1))
    write_scene(source / "new.jpg")
    run_scan(alert="car")
    assert {path.name for path in out.iterdir()} == {*OUTPUTS, "scan.sqlite"}


@pytest.mark.parametrize("locked_name", OUTPUTS[1:])
def test_locked_table_leaves_all_outputs_as_they_were(run_scan, source, out, monkeypatch, locked_name):
    original_replace = Path.replace

    def replace_unless_locked(self, target):
        if out / locked_name in (self, target):
            raise PermissionError(13, "The file is being used by another process")
        return original_replace(self, target)

    def read_outputs():
        return {path: content for path, content in take_snapshot(out).items() if path.name != "scan.sqlite"}

    run_scan()
    (out / "images.csv").write_text("edited")
    before = read_outputs()
    write_scene(source / "new.jpg")
    with monkeypatch.context() as patch, pytest.raises(PermissionError, match=f"{locked_name} is locked.*Close it"):
        patch.setattr(Path, "replace", replace_unless_locked)
        run_scan()
    assert read_outputs() == before
    assert run_scan().scanned == 0 and b"new.jpg" in read_tables(out)[1]
    assert [path.read_text() for path in out.glob("*.edited-*")] == ["edited"]


def test_old_and_new_files_are_never_visible_together(tmp_path, monkeypatch):
    drafts = {tmp_path / f"{name}.csv": tmp_path / f"{name}.partial" for name in "abc"}
    for target, draft in drafts.items():
        target.write_text("old")
        draft.write_text("new")
    original_replace, visible_contents = Path.replace, []

    def replace_and_record(self, target):
        original_replace(self, target)
        visible_contents.append({path.read_text() for path in drafts if path.exists()})

    monkeypatch.setattr(Path, "replace", replace_and_record)
    replace_files(drafts, [])
    assert {"old", "new"} not in visible_contents
    assert take_snapshot(tmp_path) == dict.fromkeys(drafts, b"new")
