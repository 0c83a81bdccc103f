"""Converts directories of labelled images to a dataset for `yolo train`."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from yolo_ext.data.annotations import SPLITS, DataWarning, ImageAnnotations
from yolo_ext.data.checks.overlap import OverlapGraph, register_images
from yolo_ext.data.checks.quality import FLAWS, QualityReport, check_image_quality
from yolo_ext.data.labels import LabelSummary, load_labels
from yolo_ext.data.reporting.contact_sheet import draw_contact_sheet
from yolo_ext.data.reporting.summary import (
    MAX_PRINTED_WARNINGS,
    describe_warnings,
    encode_report,
    format_command,
    format_summary,
)
from yolo_ext.data.sources.loading import SourceRequest, list_formats, load_sources
from yolo_ext.data.splitting.assignment import assign_splits, parse_ratios, report_missing_classes
from yolo_ext.data.splitting.groups import (
    check_group,
    find_connected_groups,
    link_derived_images,
    link_equal_keys,
    link_sequences,
)
from yolo_ext.data.splitting.leaks import exclude_leaks, report_remaining_leaks
from yolo_ext.data.splitting.sequences import divide_sequences
from yolo_ext.data.writer import read_tiling, write_dataset, write_tiling
from yolo_ext.errors import InputError
from yolo_ext.io.directories import CONTACT_SHEET, MARKER
from yolo_ext.io.output import check_output, stage_output
from yolo_ext.registry import Task
from yolo_ext.tiling.metadata import TilingMetadata


def prepare(
    source: str | Path | Sequence[str | Path],
    out: str | Path,
    ratios: str | Sequence[float] | None = None,
    seed: int = 0,
    group: str | None = None,
    resplit: bool = False,
    rename: str | Mapping[str, str] = "",
    drop: str | Sequence[str] = "",
    discard: str | Sequence[str] = "",
    format: str | None = None,
    labels: str | Path | None = None,
) -> Path:
    """Read, check and split labelled images, and write them as a dataset for `yolo train`.

    Reads YOLO, Pascal VOC, COCO, LabelMe and VisDrone labels in any directory layout, masks, or attributes, and prints
    a summary. A training image that repeats or overlaps a held-out one is excluded. The sources are never changed.

    Args:
        source: A directory or dataset YAML, or several with commas between them. Classes are matched by name.
        out: The directory to write: new, empty, or an unchanged earlier output.
        ratios: The sizes of train, val and test; 8,1,1 unless given. A source's own split is kept instead.
        seed: Chooses the split and the images on the contact sheet.
        group: Keeps the frames of a sequence in one split: `folder`, or a regular expression that finds the
            sequence's name in a file's name, such as '^[^_]+' for all before the first underscore. Without it,
            sequences are recognised by their content.
        resplit: Disregard the source's own split and make a new one.
        rename: Classes to rename or merge, as old:new,old:new.
        drop: Classes or attributes to exclude; a dropped class becomes background.
        discard: Images to exclude, not just report: any of duplicates,blurred,exposure.
        format: The labels to read, of several: yolo, voc, coco, labelme, visdrone, masks or attributes.
        labels: A CSV or Excel table with a row for each image and a column of 0, 1 or nothing for each attribute.

    Returns:
        The path of `data.yaml`.

    Raises:
        InputError: An argument or a source cannot be used. Nothing is written.
    """
    paths, out = _parse_sources(source), Path(out).expanduser()
    fractions = parse_ratios("8,1,1" if ratios is None else ratios)
    flaws, renames = _parse_list(discard), _parse_renames(rename)
    _check_choices("discard", flaws, FLAWS)
    _check_choices("format", [format] if format else [], list_formats())
    check_group(group)
    if seed < 0:
        raise InputError(f"seed={seed} must not be negative.")
    table = None if labels is None else Path(labels).expanduser()
    check_output(out, [*paths, *filter(None, [table])])

    with stage_output(out) as directory:  # entered first, so that a second command on `out` is refused at once
        task, loaded = load_sources(SourceRequest(paths, out, table, format, renames, _parse_list(drop), resplit))
        records, names, warnings, task_labels = loaded.annotations, loaded.names, loaded.warnings, load_labels(task)
        is_predefined = bool(records) and all(record.split for record in records)
        if is_predefined and ratios is not None:
            raise InputError("ratios= cannot apply: the source has its own split. Add resplit=True to make a new one.")
        can_leak = len({record.split for record in records}) > 1 or (not is_predefined and float(fractions.max()) < 1)
        can_tile = task.tiled_adapters is not None
        report = check_image_quality(records, flaws, warnings, group is None and can_leak, allow_rasters=can_tile)
        if not any(len(record.classes) for record in report.records):
            causes = describe_warnings(warnings[:MAX_PRINTED_WARNINGS])
            raise InputError("\n".join(["No labelled image is left to write.", *causes]))
        records = _split_without_leaks(report, group, fractions, seed, warnings)
        warnings += report_missing_classes(records, task_labels.list_class_names(names))

        splits = {split: members for split in SPLITS if (members := [r for r in records if r.split == split])}
        summary = task_labels.summarize_labels(splits, names)
        origin = "in the source's own split" if is_predefined else f"split with seed {seed}"
        lines = [f"{len(records)} images with {' and '.join(loaded.formats)} labels, {origin}:"]
        lines += format_summary({split: len(members) for split, members in splits.items()}, summary)
        write_dataset(splits, names, task, directory)
        if can_tile and (tiling := _merge_tilings(paths, warnings)):
            write_tiling(directory, tiling)
        (directory / CONTACT_SHEET).write_bytes(draw_contact_sheet(records, names, task_labels, seed))
        (directory / "report.txt").write_bytes(encode_report([*lines, *describe_warnings(warnings)]))
    next_steps = _describe_next_steps(splits, task, summary, out)
    print(*lines, *describe_warnings(warnings, MAX_PRINTED_WARNINGS), *next_steps, sep="\n")
    return out / "data.yaml"


def _split_without_leaks(
    report: QualityReport, group: str | None, fractions: np.ndarray, seed: int, warnings: list[DataWarning]
) -> list[ImageAnnotations]:
    records, duplicates, digests, features = report
    images = [record.image for record in records]
    graph = OverlapGraph(len(records), register_images(records, features), duplicates)
    derived_links, sequence_links = link_derived_images(images), link_sequences(images, group, warnings)
    groups = find_connected_groups(len(records), derived_links + sequence_links + graph.links)
    if group is None:
        inseparable_links = derived_links + link_equal_keys(digests)
        records, groups = divide_sequences(records, groups, inseparable_links, graph, fractions, seed)
    records = assign_splits(records, groups, fractions, seed)
    leaks = exclude_leaks(records, graph, sequence_links, warnings)
    warnings += report_remaining_leaks(report.records, leaks, derived_links + sequence_links + duplicates)
    return [record for index, record in enumerate(records) if index not in leaks]


def _merge_tilings(sources: list[Path], warnings: list[DataWarning]) -> TilingMetadata | None:
    """Return the tiling metadata of the sources, if `yolo-ext tile` wrote them all at one scale."""
    tilings = {source: tiling for source in sources if (tiling := read_tiling(source))}
    if len(tilings) == len(sources) and len({tiling.scale for tiling in tilings.values()}) == 1:
        return max(tilings.values(), key=lambda tiling: tiling.tile_size)
    for source, tiling in tilings.items():
        message = f"{source}: another source is not tiled at scale {tiling.scale:g}. Pass tile= when you predict"
        warnings.append(DataWarning("tile scales not recorded", message))
    return None


def _describe_next_steps(splits: Collection[str], task: Task, summary: LabelSummary, out: Path) -> list[str]:
    lines, data = [f"Check the {task.label_kind} in {out / CONTACT_SHEET}", *summary.advice], out / "data.yaml"
    if "train" in splits and len(splits) > 1:
        command = format_command("yolo train", model=task.example_model, data=data, **summary.arguments)
    else:
        lines.append("Training needs a train split and a held-out one: add images, or resplit=True to make them.")
        split = "val" if "val" in splits else min(splits)
        command = format_command("yolo val", model="best.pt", data=data, split=split, **summary.arguments)
    return [*lines, "Next:", f"  {command}"]


def _parse_sources(source: str | Path | Sequence[str | Path]) -> list[Path]:
    if isinstance(source, Path) or (isinstance(source, str) and source and Path(source).exists()):
        source = [source]  # a directory's name may hold a comma
    paths = [Path(item).expanduser() for item in (_parse_list(source) if isinstance(source, str) else source)]
    if not paths:
        raise InputError("source= must name a directory of labelled images.")
    for index, path in enumerate(paths):
        for other in paths[:index] + paths[index + 1 :]:
            is_inside = other.resolve() in path.resolve().parents and not (path / MARKER).is_file()
            if is_inside or path.resolve() == other.resolve():
                raise InputError(f"source= would read {path} twice: it is part of {other}.")
    return paths


def _parse_list(value: str | Sequence[str]) -> list[str]:
    items = re.split(r"[,\N{FULLWIDTH COMMA}]", value) if isinstance(value, str) else value
    return [item.strip() for item in items if item.strip()]


def _parse_renames(rename: str | Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(rename, str):
        return rename
    pairs = [[name.strip() for name in re.split(r"[:\N{FULLWIDTH COLON}]", item)] for item in _parse_list(rename)]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(f"rename={rename} must be pairs of class names, such as tower_wooden:tower,wire:cable.")
    return {pair[0]: pair[1] for pair in pairs}


def _check_choices(key: str, values: Sequence[str], choices: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise InputError(f"{key}={value} is not one of {', '.join(choices)}.")
