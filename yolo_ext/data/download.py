"""Downloads VisDrone2019-DET and prepares it."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import requests
from tqdm import tqdm

from yolo_ext.data.prepare import prepare
from yolo_ext.data.reporting.summary import format_command
from yolo_ext.errors import InputError
from yolo_ext.io.directories import MARKER
from yolo_ext.io.output import check_output, lock_directory

_TIMEOUT = 30  # seconds without a byte
_CHUNK_BYTES = 2**16
_MAX_UNPACKED_BYTES = 20 * 2**30  # the largest real archive holds 1.5 GB


def fetch_visdrone(root: Path, urls: Sequence[str]) -> Path:
    """Download VisDrone's archives and prepare them in `root`, unless it holds the dataset already.

    Downloaded bytes stay in `<root>.download` until the dataset is written, so a second call continues from them.

    Args:
        root: The directory of the prepared dataset.
        urls: The zip archives, each named after its split, such as `VisDrone2019-DET-val.zip`.

    Returns:
        The path of `data.yaml`.

    Raises:
        InputError: An archive cannot be fetched. The message holds the command that prepares a manual download.
    """
    root = Path(root).absolute()
    if (root / "data.yaml").is_file():
        return root / "data.yaml"
    check_output(root)
    work_directory = root.with_name(f"{root.name}.download")
    if not (work_directory / MARKER).is_file():
        check_output(work_directory)
    work_directory.mkdir(parents=True, exist_ok=True)
    (work_directory / MARKER).touch()
    archives = [work_directory / PurePosixPath(urlsplit(url).path).name for url in urls]
    unpacked = work_directory / "unpacked"
    try:
        with lock_directory(work_directory):
            try:
                for url, archive in zip(urls, archives, strict=True):
                    if not archive.is_file():
                        _download_archive(url, archive, root)
                for archive in archives:
                    _unpack_archive(archive, unpacked / archive.stem)
                return prepare(unpacked, root, format="visdrone")
            finally:
                shutil.rmtree(unpacked, ignore_errors=True)
    finally:
        if (root / "data.yaml").is_file() or list(work_directory.iterdir()) == [work_directory / MARKER]:
            shutil.rmtree(work_directory)


def _download_archive(url: str, archive: Path, root: Path) -> None:
    partial_file = archive.with_name(f"{archive.name}.part")
    try:
        _fetch_remaining_bytes(url, partial_file)
        if not zipfile.is_zipfile(partial_file):
            partial_file.unlink()
            raise zipfile.BadZipFile("the response is not a complete zip archive")
        partial_file.replace(archive)
    except (OSError, zipfile.BadZipFile) as error:  # the errors of `requests` are `OSError`s
        manual_directory = root.with_name("VisDrone2019-DET")
        command = format_command("yolo-ext prepare", source=manual_directory, out=root)
        raise InputError(
            f"Could not download {url}: {error}\nRun the same command to continue, or unpack VisDrone2019-DET's "
            f"archives into {manual_directory} and run:\n  {command}"
        ) from error


def _fetch_remaining_bytes(url: str, partial_file: Path) -> None:
    """Append the rest of `url` to `partial_file`. If the file changed on the server, the archive's CRCs will fail."""
    offset = partial_file.stat().st_size if partial_file.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if offset and response.status_code == HTTPStatus.RANGE_NOT_SATISFIABLE:  # no byte remains
            return
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # the server ignored the range
            offset = 0
        response.raw.enforce_content_length = False  # or the last, incomplete chunk is discarded
        total = response.raw.length_remaining and offset + response.raw.length_remaining
        with (
            partial_file.open("ab" if offset else "wb") as file,
            tqdm.wrapattr(file, "write", total, initial=offset, desc=partial_file.stem, disable=None) as progress,
        ):
            for chunk in response.iter_content(_CHUNK_BYTES):
                progress.write(chunk)
        if response.raw.length_remaining:
            raise ConnectionError(f"the connection closed {response.raw.length_remaining:,} bytes early")


def _unpack_archive(archive: Path, directory: Path) -> None:
    """Unpack into `directory`, whose name gives the split if the archive has no top-level directory."""
    try:
        with zipfile.ZipFile(archive) as opened:
            if sum(member.file_size for member in opened.infolist()) > _MAX_UNPACKED_BYTES:
                raise zipfile.BadZipFile(f"it would unpack to more than {_MAX_UNPACKED_BYTES // 2**30} GiB")
            opened.extractall(directory)  # makes no links, and strips `..` and drive letters from the names
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(f"{archive.name} is damaged: {error}. Run the same command to download it again.") from error
