"""Lists the images of a source directory. Unlike a dataset's listing, it continues past what it cannot read."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from yolo_ext.io.headers import IMAGE_SUFFIXES

# The thumbnails and deleted files of file servers and desktops.
_IGNORED_NAMES = frozenset({"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db"})
# Images that cannot be decoded. They are matched by suffix, since most raw files would decode as their TIFF thumbnail.
_UNSUPPORTED_SUFFIXES = {
    *(".dcm", ".gif", ".jxl"),
    *(".dng", ".arw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".srw"),
    *(".3fr", ".gpr", ".iiq", ".x3f"),
}
_SUPPORTED_SUFFIXES = IMAGE_SUFFIXES | {".hif", ".jfif", ".jpe"}  # other names of HEIF and JPEG
_MAX_MTIME_NS = 2**63 - 1  # SQLite's largest integer. Windows dates a file without a time to 1601, which is beyond it


class SourceFile(NamedTuple):
    """An image as listed, or a file or directory that could not be listed."""

    path: bytes  # relative to the source, with forward slashes; bytes, since a file's name need not be valid text
    size: int = -1
    mtime_ns: int = 0
    error: str | None = None


class SourceDirectory:
    """Iterates over the images under `root` that are outside `output_directory`."""

    def __init__(self, root: Path, output_directory: Path) -> None:
        self.root, self.output_directory = root, output_directory
        self._other_suffix_counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[SourceFile]:
        self._other_suffix_counts.clear()
        visited, directories = {os.path.realpath(self.output_directory)}, [""]
        while directories:
            directory = directories.pop()
            real_path = os.path.realpath(self.root / directory)
            if real_path not in visited:
                visited.add(real_path)
                links: list[str] = []
                subdirectories: list[str] = []
                yield from self._list_directory(directory, subdirectories, links)
                # Links come last, so that a directory with two names is always listed under its own.
                directories[:0] = sorted(links, reverse=True)
                directories += sorted(subdirectories, reverse=True)

    def describe_other_files(self) -> str:
        """Return the most common suffixes that the last listing skipped, such as `1,200 .txt, 3 .mp4`."""
        counts = sorted(self._other_suffix_counts.items(), key=lambda item: (-item[1], item[0]))
        return ", ".join(f"{count:,} {format_path(os.fsencode(suffix))}" for suffix, count in counts[:8])

    def _list_directory(self, directory: str, subdirectories: list[str], links: list[str]) -> Iterator[SourceFile]:
        try:
            with os.scandir(self.root / directory) as items:
                for item in items:
                    suffix = os.path.splitext(item.name)[1].lower()
                    if item.name.startswith(".") or item.name in _IGNORED_NAMES:
                        continue
                    if os.path.isdir(item) if item.is_symlink() else item.is_dir():
                        (links if item.is_symlink() else subdirectories).append(f"{directory}{item.name}/")
                    elif suffix in _SUPPORTED_SUFFIXES:
                        yield _stat_file(item.path, os.fsencode(directory + item.name))
                    elif suffix in _UNSUPPORTED_SUFFIXES:
                        message = f"unsupported format: convert {suffix} files to JPEG or TIFF"
                        yield SourceFile(os.fsencode(directory + item.name), error=message)
                    else:
                        self._other_suffix_counts[suffix or "without a suffix"] += 1
        except OSError as error:
            if directory:  # an unreadable root lists as empty, which changes nothing
                yield SourceFile(os.fsencode(directory), error=f"unreadable directory: {error.strerror}")


def is_unchanged(root: Path, file: SourceFile) -> bool:
    """Whether the file still has the size and mtime that were listed."""
    return _stat_file(resolve_path(root, file.path), file.path) == file


def resolve_path(root: Path, path: bytes) -> Path:
    return root / os.fsdecode(path)


def format_path(path: bytes) -> str:
    """Return a stored path as text. Bytes that are not UTF-8 become escape sequences."""
    return path.decode(errors="backslashreplace")


def _stat_file(file: str | Path, path: bytes) -> SourceFile:
    try:
        status = os.stat(file)
    except OSError as error:
        return SourceFile(path, error=f"unreadable image: {error.strerror}")
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would block
        return SourceFile(path, error="unreadable image: it is not a regular file")
    return SourceFile(path, status.st_size, max(-_MAX_MTIME_NS, min(status.st_mtime_ns, _MAX_MTIME_NS)))
