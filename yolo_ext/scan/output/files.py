"""Replaces a scan's output files as one set, and keeps those that the user has edited."""

import hashlib
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace_files(drafts: Mapping[Path, Path], edited_paths: Collection[Path]) -> dict[Path, Path]:
    """Move each draft to its target path, or leave every target as it was.

    All old files are moved away before any draft is moved in, so not even a kill leaves old and new ones mixed.

    Args:
        drafts: The complete new file for each target path.
        edited_paths: The targets whose old file is kept, as `images.edited-1.csv` for example.

    Returns:
        The new path of each of `edited_paths`.

    Raises:
        PermissionError: A target is locked, as on Windows while Excel has it open.
    """
    backups = {target: target.with_name(f".{target.name}.old") for target in drafts}
    renamed = {target: _find_unused_path(target) for target in edited_paths}
    moves = [(target, renamed.get(target, backups[target])) for target in drafts if target.is_file()]
    moves += [(draft, target) for target, draft in drafts.items()]
    completed_moves = []
    try:
        for source, destination in moves:
            source.replace(destination)
            completed_moves.append((source, destination))
    except BaseException as error:
        for original, moved in reversed(completed_moves):
            moved.replace(original)
        if isinstance(error, PermissionError):
            raise PermissionError(
                f"{source if source in drafts else destination} is locked or read-only, so no output was replaced. "
                "Close it in Excel or any other program. The results are saved, and the same command writes them."
            ) from error
        raise
    for backup in backups.values():
        backup.unlink(missing_ok=True)
    return renamed


def _find_unused_path(target: Path) -> Path:
    candidates = (target.with_stem(f"{target.stem}.edited-{index}") for index in count(1))
    return next(path for path in candidates if not path.exists())
