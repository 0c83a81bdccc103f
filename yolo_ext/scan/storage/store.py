"""A scan's progress and results in SQLite. This is a stored format: later releases must open it."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from yolo_ext.scan.results import ImageRecord, ImageResult
from yolo_ext.scan.source.exif import CaptureMetadata
from yolo_ext.scan.source.listing import SourceFile

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"YXSC", "big")
SCHEMA = f"""
BEGIN EXCLUSIVE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE facts (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE crops (key BLOB PRIMARY KEY, uri TEXT NOT NULL);
CREATE TABLE images (
    path BLOB PRIMARY KEY, size INTEGER NOT NULL, mtime_ns INTEGER NOT NULL,
    present INTEGER NOT NULL DEFAULT 1, status TEXT NOT NULL, error TEXT, width INTEGER, height INTEGER,
    time TEXT, zone TEXT, latitude REAL, longitude REAL, altitude REAL,
    boxes BLOB, -- little-endian float32 rows of x1, y1, x2, y2, score, class
    crash_count INTEGER NOT NULL DEFAULT 0, stale_position INTEGER NOT NULL DEFAULT 0
);
COMMIT;
"""
_UPGRADE_FROM_1 = """
BEGIN EXCLUSIVE;
ALTER TABLE images ADD COLUMN crash_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE images ADD COLUMN stale_position INTEGER NOT NULL DEFAULT 0;
UPDATE images SET stale_position = 1 WHERE status = 'ok';
DELETE FROM facts WHERE key = 'published';
PRAGMA user_version = 2;
COMMIT;
"""
_MAX_CRASHES = 2
_CRASH_ERROR = "the process was killed twice on this image, perhaps for lack of memory; skipped until the file changes"
_COMMIT_SECONDS = 1.0  # the maximum work that a crash loses
_STATUS = "CASE WHEN present THEN status ELSE 'missing' END"
_IS_PENDING = f"""(status = 'pending' OR (:includes_failed AND status = 'error' AND size >= 0))
    AND crash_count < {_MAX_CRASHES} AND NOT (:skips_changed AND path IN (SELECT path FROM changed))"""


class ScanStore:
    """Every change that affects the outputs deletes the metadata key `published`, in the same transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._db.execute("CREATE TEMP TABLE listed (path BLOB PRIMARY KEY, size, mtime_ns, error)")
        self._db.execute("CREATE TEMP TABLE changed (path BLOB PRIMARY KEY)")

    def get_format_version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def upgrade_schema(self) -> None:
        self._db.executescript(_UPGRADE_FROM_1)

    def get_metadata(self, key: str) -> Any:
        row = self._db.execute("SELECT json FROM facts WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def set_metadata(self, **metadata: Any) -> None:
        changed = [(key, json.dumps(value)) for key, value in metadata.items() if self.get_metadata(key) != value]
        with self._db:
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", changed)

    def stage_listing(self, files: Iterable[SourceFile]) -> int:
        """Stage a listing for `matches_listing` and `apply_listing`, and return its length."""
        with self._db:
            self._db.execute("DELETE FROM listed")
            return self._db.executemany("REPLACE INTO listed VALUES (?, ?, ?, ?)", files).rowcount

    def matches_listing(self) -> bool:
        """Whether the staged listing has at least half of the read and present images, by path and size."""
        query = """SELECT count(*), count(listed.path) FROM images LEFT JOIN listed USING (path, size)
            WHERE present AND status = 'ok'"""
        known_count, listed_count = self._db.execute(query).fetchone()
        return bool(2 * listed_count >= known_count)

    def apply_listing(self) -> None:
        """Queue new and changed files. The result of a missing file is kept, since the file may return."""
        statements = (
            """REPLACE INTO images (path, size, mtime_ns, error, status)
                SELECT *, CASE WHEN error IS NULL THEN 'pending' ELSE 'error' END FROM listed WHERE path IN changed""",
            "DELETE FROM images WHERE status != 'ok' AND path NOT IN (SELECT path FROM listed)",
            "UPDATE images SET present = NOT present WHERE present != (path IN (SELECT path FROM listed))",
        )
        with self._db:
            self._db.execute("DELETE FROM changed")
            self._db.execute(
                """INSERT INTO changed SELECT path FROM listed LEFT JOIN images USING (path, size, mtime_ns)
                WHERE images.status IS NULL"""
            )
            if sum(self._db.execute(statement).rowcount for statement in statements):
                self._invalidate_outputs()

    def list_pending(self, includes_failed: bool, skips_changed: bool) -> tuple[int, list[bytes], Iterator[bytes]]:
        """Return the number of images to scan, the paths that were in progress during a crash, and the other paths.

        Args:
            includes_failed: Whether to include those that failed before.
            skips_changed: Whether to omit those that the last listing found new or changed.
        """
        parameters = {"includes_failed": includes_failed, "skips_changed": skips_changed}
        query = f"SELECT path FROM images WHERE {_IS_PENDING} AND path > :after ORDER BY path LIMIT 500"
        suspects_query = f"SELECT path FROM images WHERE {_IS_PENDING} AND crash_count ORDER BY path"
        suspect_paths = [path for (path,) in self._db.execute(suspects_query, parameters)]

        def iterate_paths() -> Iterator[bytes]:
            after = b""
            while page := self._db.execute(query, {**parameters, "after": after}).fetchall():
                yield from (path for (path,) in page if path not in suspect_paths)
                (after,) = page[-1]

        (image_count,) = self._db.execute(f"SELECT count(*) FROM images WHERE {_IS_PENDING}", parameters).fetchone()
        return image_count, suspect_paths, iterate_paths()

    def record_crash(self, paths: Iterable[bytes]) -> None:
        """Count a crash for each image that was in progress. One that reaches `_MAX_CRASHES` becomes an error."""
        with self._db:
            for path in paths:
                self._db.execute(
                    "UPDATE images SET crash_count = crash_count + 1 WHERE path = ? AND status != 'ok'", [path]
                )
                statement = "UPDATE images SET status = 'error', error = ? WHERE path = ? AND crash_count >= ?"
                if self._db.execute(statement, [_CRASH_ERROR, path, _MAX_CRASHES]).rowcount:
                    self._invalidate_outputs()

    def list_stale_positions(self) -> list[bytes]:
        return [path for (path,) in self._db.execute("SELECT path FROM images WHERE stale_position AND present")]

    def update_positions(self, captures: Mapping[bytes, CaptureMetadata]) -> None:
        """Clear `stale_position` for each path, and store its position if it has one."""
        statement = "UPDATE images SET (latitude, longitude, altitude) = (?, ?, ?) WHERE path = ?"
        with self._db:
            for path, capture in captures.items():
                self._db.execute("UPDATE images SET stale_position = 0 WHERE path = ?", [path])
                if capture.latitude is not None:
                    self._db.execute(statement, [capture.latitude, capture.longitude, capture.altitude, path])
                    self._invalidate_outputs()

    def save_results(self, results: Iterable[ImageResult]) -> None:
        """Save results as they arrive. Each is one row, so it is saved atomically."""
        last_commit_time = time.monotonic()
        try:
            for result in results:
                self._save_result(result)
                if time.monotonic() - last_commit_time > _COMMIT_SECONDS:
                    self._db.commit()
                    last_commit_time = time.monotonic()
        finally:
            self._db.commit()

    def _save_result(self, result: ImageResult) -> None:
        self._db.execute("UPDATE images SET crash_count = 0 WHERE path = ? AND crash_count", [result.path])
        same_error_query = "SELECT 1 FROM images WHERE path = ? AND error = ?"
        if self._db.execute(same_error_query, [result.path, result.error]).fetchone():
            return
        self._invalidate_outputs()
        boxes = None if result.boxes is None else result.boxes.astype("<f4").tobytes()
        self._db.execute(
            """UPDATE images SET (status, error, width, height, time, zone, latitude, longitude, altitude, boxes)
                = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE path = ?""",
            [
                "error" if result.error else "ok",
                result.error,
                *result.size_wh,
                *result.capture,
                boxes,
                result.path,
            ],
        )

    def _invalidate_outputs(self) -> None:
        self._db.execute("DELETE FROM facts WHERE key = 'published'")

    def count_statuses(self) -> dict[str, int]:
        """Return the number of images of each status."""
        return dict(self._db.execute(f"SELECT {_STATUS}, count(*) FROM images GROUP BY 1"))

    def has_results(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM images WHERE status = 'ok'").fetchone())

    def read_records(self, keep_missing: bool = False, path: bytes | None = None) -> Iterator[ImageRecord]:
        """Yield every image by path, or one. Scores are rounded here, so that all outputs agree on a threshold."""
        query = f"""SELECT path, size, mtime_ns, {_STATUS}, error, width, height, time, zone, latitude, longitude,
            altitude, boxes FROM images {"WHERE path = :path" if path else "ORDER BY path"}"""
        rows = self._db.execute(query, {"path": path})
        for image_path, size, mtime_ns, status, error, width, height, *capture, data in rows:
            boxes = None
            if status == "ok" or (status == "missing" and keep_missing):
                boxes = np.frombuffer(data, "<f4").reshape(-1, 6).astype(float).round(4)
            file = SourceFile(image_path, size, mtime_ns)
            yield ImageRecord(file, status, error, (width, height), CaptureMetadata(*capture), boxes)

    def read_crops(self) -> dict[bytes, str]:
        return dict(self._db.execute("SELECT key, uri FROM crops"))

    def replace_crops(self, crops: Mapping[bytes, str]) -> None:
        """Make `crops` the content of the cache."""
        stale_keys = [row for row in self._db.execute("SELECT key FROM crops") if row[0] not in crops]
        with self._db:
            self._db.executemany("DELETE FROM crops WHERE key = ?", stale_keys)
            self._db.executemany("INSERT OR IGNORE INTO crops VALUES (?, ?)", crops.items())
