"""Writes outputs atomically. A directory is replaced only if this package wrote it and it is unchanged."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from yolo_ext.errors import InputError
from yolo_ext.io.atomic import AtomicPath
from yolo_ext.io.directories import MARKER
from yolo_ext.io.headers import IMAGE_SUFFIXES

_STAGE_PREFIX = f"{MARKER}-unfinished-"  # prefix of the staging directories and of the lock file
_LOCK_NAME = f"{_STAGE_PREFIX}lock"
_FILE_BROWSER_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_CACHE_SUFFIXES = {"images": (".npy",), "labels": (".cache",), "masks": (".cache",)}  # left by Ultralytics
_MOVE_ORDER = {MARKER: -1, "manifest.csv": 1, "data.yaml": 2}  # only a complete output has a data.yaml


def check_output(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an `out` that holds an input, is locked by another command, or holds what replacing it would lose.

    An output whose replacement was interrupted by a kill is recovered first.
    """
    directory = out.resolve()
    for path in inputs:
        if path.resolve().is_relative_to(directory):
            raise InputError(f"out={out} holds the input {path}. Choose another directory.")
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"out={out} is a file. Choose a new or empty directory.")
    if any(directory.glob(f"{_STAGE_PREFIX}*")):
        with lock_directory(directory):
            _recover_stages(directory)
    _check_contents(directory, out)
    if directory in Path.cwd().resolve().parents:
        raise InputError(f"out={out} contains the working directory, which replacing it would delete.")


def _check_contents(directory: Path, out: Path) -> None:
    if (directory / MARKER).is_file():
        if (directory / MARKER).read_bytes() != _compute_fingerprint(directory):
            raise InputError(
                f"out={out} was changed after yolo-ext wrote it, and writing it again would lose the changes. "
                "Choose another directory, or delete this one."
            )
    elif _list_entries(directory):
        raise InputError(f"out={out} holds files that yolo-ext did not write. Choose a new or empty directory.")


def check_output_directory(out: Path, inputs: Iterable[Path], suffixes: tuple[str, ...]) -> None:
    """`check_output`, and also refuse what another command wrote: anything but files with these suffixes."""
    check_output(out, inputs)
    if any(entry.suffix not in (*suffixes, ".db", ".ini") for entry in out.glob("[!.]*")):
        raise InputError(f"{out} holds the output of another command. Choose a new or empty directory.")


def write_file(path: Path, text: str) -> None:
    """Write UTF-8 text beside `path`, then rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    AtomicPath(path).write_bytes(text.encode(errors="backslashreplace"))


def write_json(path: Path, document: object) -> None:
    write_file(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keep other processes and threads from writing `directory`. The system releases the lock after a kill."""
    lock = filelock.FileLock(directory / _LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another command is writing {directory}. Wait for it, or choose another output.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file; there `release` deletes it
            (directory / _LOCK_NAME).unlink()
        lock.release()


@contextmanager
def stage_output(out: Path) -> Iterator[Path]:
    """Lock `out` and yield a hidden directory to fill. Its content replaces that of `out` if the block finishes."""
    check_output(out)
    created = [path.absolute() for path in (out, *out.parents) if not path.resolve().exists()]
    out.mkdir(parents=True, exist_ok=True)
    directory = out.resolve()
    try:
        with lock_directory(directory):
            stage = directory / f"{_STAGE_PREFIX}{secrets.token_hex(4)}"
            try:
                (stage / "new").mkdir(parents=True)  # not `mkdtemp`: on Windows its owner-only ACL is inherited
                yield stage / "new"
                (stage / "new" / MARKER).write_bytes(_compute_fingerprint(stage / "new"))
                _check_contents(directory, out)  # again: a long job leaves time for edits
                _swap_entries(directory, stage)
            finally:
                _recover_stages(directory)
    finally:
        with suppress(OSError):
            for path in created:
                path.rmdir()  # succeeds only when nothing was written


def _swap_entries(directory: Path, stage: Path) -> None:
    """Move the old entries out and the new ones in, and undo that if a move fails, as it does for an open file.

    Renaming `new` to `committed` between the two phases tells `_recover_stages` which output to restore after a kill.
    """
    (stage / "old").mkdir()
    moves = [(entry, stage / "old" / entry.name) for entry in reversed(_list_entries(directory))]
    moves.append((stage / "new", stage / "committed"))
    moves += [(stage / "committed" / entry.name, directory / entry.name) for entry in _list_entries(stage / "new")]
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.rename(source)
        raise


def _recover_stages(directory: Path) -> None:
    """Complete a committed swap or roll back an uncommitted one, and delete its stage. The caller holds the lock."""
    for stage in list(directory.glob(f"{_STAGE_PREFIX}*/")):
        pending = stage / ("committed" if (stage / "committed").exists() else "old")
        for entry in _list_entries(pending) if pending.exists() else []:
            if (directory / entry.name).exists():
                raise InputError(
                    f"{directory} was changed after a command writing it was killed: restoring {entry.name} would "
                    "overwrite it. Choose another directory, or delete this one."
                )
            entry.rename(directory / entry.name)
        if (stage / "old").exists():
            (stage / "old").rename(stage / "obsolete")  # a partly deleted output must never be restored
        shutil.rmtree(stage, ignore_errors=True)


def _list_entries(directory: Path) -> list[Path]:
    """List the entries that belong to an output, in the order in which they are moved in."""
    entries = (entry for entry in directory.iterdir() if not entry.name.startswith(_STAGE_PREFIX))
    return sorted(
        (entry for entry in entries if entry.name not in _FILE_BROWSER_FILES), key=lambda e: _MOVE_ORDER.get(e.name, 0)
    )


def _compute_fingerprint(root: Path) -> bytes:
    """Hash the names of all files, the sizes of the images and the content of the rest; moving changes none."""
    digest = hashlib.sha256()
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(_STAGE_PREFIX))
        relative = Path(directory).relative_to(root).as_posix()
        ignored_endings = _FILE_BROWSER_FILES + _CACHE_SUFFIXES.get(relative.split("/")[0], ())
        for name in sorted(
            name for name in names if name not in (MARKER, _LOCK_NAME) and not name.endswith(ignored_endings)
        ):
            path = os.path.join(directory, name)
            digest.update(os.fsencode(f"{relative}/{name}:{os.path.getsize(path)}:"))
            if os.path.splitext(name)[1] not in IMAGE_SUFFIXES:
                with open(path, "rb") as file:
                    while block := file.read(1 << 16):
                        digest.update(block)
    return digest.hexdigest().encode()
