"""Writes a scan's tables and report from its store, whenever they are out of date."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from yolo_ext import __version__
from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.crops import collect_crops
from yolo_ext.scan.output.files import hash_file, replace_files
from yolo_ext.scan.output.report import ReportContext, select_crop_paths, write_report
from yolo_ext.scan.output.statistics import ScanStatistics
from yolo_ext.scan.output.tables import TABLE_WRITERS
from yolo_ext.scan.settings import ScanSettings
from yolo_ext.scan.source.listing import SourceDirectory
from yolo_ext.scan.storage.store import ScanStore

_REPORT = "report.html"
_MAX_EXCEL_ROWS = 1_048_576


@dataclass(frozen=True)
class ScanSummary:
    """What the output directory holds, over all its runs. Every count but `detections` is of images."""

    out: Path
    read: int
    failed: int
    missing: int  # read once, and no longer in the source directory
    pending: int  # only after watch mode was stopped
    alerts: int
    detections: int
    scanned: int  # by this run, whether read or failed

    @property
    def exit_status(self) -> int:
        """0 if every image was read, and 3 if some were not."""
        return 3 if self.failed or self.pending else 0

    def __str__(self) -> str:
        others = {"could not be read": self.failed, "missing from the source": self.missing, "pending": self.pending}
        states = [f"{self.read:,} read", *(f"{count:,} {state}" for state, count in others.items() if count)]
        lines = [
            f"Images: {', '.join(states)}. This run scanned {self.scanned:,}.",
            f"Detections: {self.detections:,}. Images with an alert: {self.alerts:,}. See {self.out / _REPORT}",
        ]
        if self.detections >= _MAX_EXCEL_ROWS:
            lines.append("detections.csv has more rows than an Excel sheet holds. Open it with Power Query.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Publisher:
    store: ScanStore
    source: SourceDirectory
    settings: ScanSettings
    rule: AlertRule
    keep_missing: bool

    def is_current(self) -> bool:
        published = self.store.get_metadata("published")
        return bool(published and published["stamp"] == self._compute_stamp())

    def publish_outputs(self) -> None:
        """Replace the four files once all are completely written."""
        drafts = {name: self.source.output_directory / f".{name}.partial" for name in (*TABLE_WRITERS, _REPORT)}
        try:
            for name, write_table in TABLE_WRITERS.items():
                write_table(drafts[name], self.store.read_records(self.keep_missing), self.rule)
            statistics = ScanStatistics(self.store.read_records(self.keep_missing), self.rule)
            write_report(drafts[_REPORT], statistics, self._build_context(statistics))
            for draft in drafts.values():
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            self._replace_outputs(drafts)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
        totals = {"alerts": statistics.total.alert_count, "detections": int(statistics.class_box_counts.sum())}
        self.store.set_metadata(published={"stamp": self._compute_stamp(), "totals": totals})

    def get_summary(self, scanned_count: int) -> ScanSummary:
        """Summarize the outputs, which must be current."""
        counts = self.store.count_statuses()
        read, failed, missing, pending = (counts.get(status, 0) for status in ("ok", "error", "missing", "pending"))
        out, totals = self.source.output_directory, self.store.get_metadata("published")["totals"]
        return ScanSummary(out, read, failed, missing, pending, scanned=scanned_count, **totals)

    def _replace_outputs(self, drafts: dict[str, Path]) -> None:
        """A table counts as edited unless its digest is in `table_digests`. That holds both sets during the swap."""
        out, old_digests = self.source.output_directory, self.store.get_metadata("table_digests") or []
        new_digests = [hash_file(drafts[name]) for name in TABLE_WRITERS]
        digests = {out / name: hash_file(out / name) for name in TABLE_WRITERS if (out / name).is_file()}
        unedited_digests = {*old_digests, *new_digests} & {*digests.values()}
        self.store.set_metadata(table_digests=sorted({*unedited_digests, *new_digests}))
        edited_paths = [path for path, digest in digests.items() if digest not in unedited_digests]
        renamed = replace_files({out / name: draft for name, draft in drafts.items()}, edited_paths)
        for path, new_path in renamed.items():
            print(f"{path} was edited, so it is kept as {new_path.name}.", file=sys.stderr)

    def _build_context(self, statistics: ScanStatistics) -> ReportContext:
        config = self.store.get_metadata("config") or {}
        settings = self.settings.identity | {key: config[key] for key in ("iou", "precision") if key in config}
        return ReportContext(
            self.source.root,
            collect_crops(select_crop_paths(statistics), self.store, self.source.root, self.rule),
            self.store.count_statuses(),
            settings | {"model": f"{self.settings.model.name} (SHA-256 {self.settings.digest[:12]})"},
            self.source.describe_other_files(),
            self.keep_missing,
        )

    def _compute_stamp(self) -> list[object]:
        """Return what the files depend on besides the results, then the size and mtime of each file."""
        files = [self.source.output_directory / name for name in (*TABLE_WRITERS, _REPORT)]
        file_states = [file.is_file() and [file.stat().st_size, file.stat().st_mtime_ns] for file in files]
        inputs = [str(self.source.root), self.source.describe_other_files(), self.rule.description, self.keep_missing]
        return [__version__, *inputs, *file_states]
