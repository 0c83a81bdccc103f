"""Opens the store of an output directory, for one scan at a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from yolo_ext.errors import InputError
from yolo_ext.io.directories import MARKER
from yolo_ext.io.output import check_output
from yolo_ext.scan.storage.store import APPLICATION_ID, FORMAT_VERSION, SCHEMA, ScanStore

DATABASE = "scan.sqlite"


@contextmanager
def open_store(out: Path, source: Path) -> Iterator[ScanStore]:
    """Open or create the store in `out`. A first run that raises `InputError` leaves no file.

    SQLite's exclusive lock excludes a second scan. It works on every system and is released with the process.
    """
    database, is_new_directory = out / DATABASE, not out.exists()
    if not database.is_file():
        if (out / MARKER).exists():
            raise InputError(
                f"out={out} holds the output of another yolo-ext command. Choose a new or empty directory."
            )
        check_output(out, [source])
        out.mkdir(parents=True, exist_ok=True)
    is_unused = False
    try:
        with closing(sqlite3.connect(database, timeout=1)) as connection:
            is_new_database = _lock_database(connection, out)
            store = ScanStore(connection)
            try:
                yield store
            except InputError:
                is_unused = is_new_database and not store.has_results() and not store.get_metadata("published")
                raise
    except sqlite3.DatabaseError as error:
        raise _convert_error(error, out) from error
    finally:
        if is_unused:
            database.unlink()
        if is_new_directory:
            with suppress(OSError):
                out.rmdir()  # succeeds only if it is empty


def _lock_database(connection: sqlite3.Connection, out: Path) -> bool:
    """Take the lock, and check the format or create the schema. Returns whether the database is new."""
    connection.executescript("BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE; COMMIT;")
    application_id, version, table_count = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not table_count and not application_id:
        connection.executescript(SCHEMA)
        return True
    if application_id != APPLICATION_ID:
        raise InputError(f"{out / DATABASE} was not written by yolo-ext scan. Choose another out=.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"out={out} holds a scan in format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade yolo_ext, or choose another out=."
        )
    return False


def _convert_error(error: sqlite3.DatabaseError, out: Path) -> Exception:
    if "locked" in str(error):
        return InputError(f"Another scan is running on out={out}, or a program has its {DATABASE} open.")
    if isinstance(error, sqlite3.OperationalError):
        return OSError(f"{out / DATABASE}: {error}. Once that is fixed, the same command resumes the scan.")
    return InputError(f"{out / DATABASE} is damaged or is not a scan: {error}. Choose another out=.")
