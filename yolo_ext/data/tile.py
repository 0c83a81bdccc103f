"""Cuts a dataset, or a directory of unlabelled images, into overlapping tiles on disk."""

from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from yolo_ext.data.annotations import DataWarning, ImageAnnotations, warn_skipped_image
from yolo_ext.data.dataset import get_yaml_path, read_dataset, read_label_kind, read_yaml
from yolo_ext.data.prepared import get_label_path, read_annotations
from yolo_ext.data.readers.yolo import read_yolo
from yolo_ext.data.reporting.summary import MAX_PRINTED_WARNINGS, describe_warnings, encode_report, format_command
from yolo_ext.data.tile_writer import LabelledTile, TileWriterConfig, plan_tiles, write_tile
from yolo_ext.data.writer import DEFAULT_TASK, open_manifest, read_tiling, write_layout, write_tiling
from yolo_ext.errors import InputError
from yolo_ext.io.directories import find_images, make_unique_stems
from yolo_ext.io.headers import read_header
from yolo_ext.io.images import read_image_size
from yolo_ext.io.output import check_output, stage_output
from yolo_ext.io.parallel import count_cores, map_in_threads, reserve_memory
from yolo_ext.io.raster import open_image
from yolo_ext.registry import find_task
from yolo_ext.tiling import policy
from yolo_ext.tiling.autotile import recommend_tiling, sample_image_indices
from yolo_ext.tiling.grid import parse_tile_size
from yolo_ext.tiling.metadata import TilingMetadata

_MANIFEST_COLUMNS = ("tile", "split", "source", "left", "top", "width", "height", "scale", "objects")
_MAX_SERIAL_TILES = 16  # passing so few to other threads costs more than it saves
_BOXES_ONLY_HINT = (
    "`yolo-ext tile` writes only boxes. To get the boxes around the objects, run `yolo-ext prepare` on the dataset "
    "and tile its output."
)


class _PolygonLabelError(InputError):
    """Stops the command, whereas another `InputError` skips one image."""


class _TileJob(NamedTuple):
    image: Path
    stem: str
    split: str  # empty for unlabelled images


class _TileSource(NamedTuple):
    root: Path
    names: list[str] | None  # None for unlabelled images
    jobs: list[_TileJob]
    scale: float  # its pixels per original pixel; below 1 only if it holds tiles itself


def tile(
    data: str | Path | None = None,
    *,
    out: str | Path,
    source: str | Path | None = None,
    tile: int | str | tuple[int, int] = policy.DATASET_TILE_SIDE,
    overlap: float = policy.DATASET_OVERLAP,
    scale: float | None = None,
    empty: float | None = None,
    min_visible: float | None = None,
    whole: bool = False,
    quality: int = 95,
    seed: int = 0,
) -> Path:
    """Cut a dataset, or a directory of unlabelled images, into overlapping tiles.

    Each tile stays in the split of its image, and val and test keep every tile. `manifest.csv` gives each tile's
    source and offset. The output records its tile size and scale, which a model trained on it inherits.

    Args:
        data: The YAML of a dataset of boxes in the YOLO layout, such as one that `prepare` wrote.
        out: The directory to write: new, empty, or an unchanged earlier output.
        source: Instead of data: a directory of images, to be labelled after tiling.
        tile: The size of a tile: 640, 640x480 (width first), or auto for the recommended size and scale.
        overlap: The fraction of a tile that its neighbour repeats.
        scale: Tile pixels per source pixel, up to 1, which is the default.
        empty: The fraction of the training tiles with no label that is kept; 0.1 unless given.
        min_visible: The fraction of an object that must be visible for it to be labelled; 0.4 unless given.
        whole: Also write each full image, downscaled to fit a tile.
        quality: JPEG quality. Images that are not JPEG give PNG tiles.
        seed: Chooses the empty tiles.

    Returns:
        The path of `data.yaml`, or `out` for unlabelled images.

    Raises:
        InputError: An argument or the input cannot be used. Nothing is written.
    """
    out, is_auto = Path(out).expanduser(), tile == "auto"
    if source is not None and (is_auto or empty is not None or min_visible is not None):
        raise InputError("tile=auto, empty= and min_visible= need labels: they apply to data=, not to source=.")
    if is_auto and scale is not None:
        raise InputError("scale= cannot apply with tile=auto, which chooses it. Give a tile size too.")
    config = TileWriterConfig(
        tile_wh=parse_tile_size(640 if is_auto else tile),
        overlap=overlap,
        scale=1.0 if scale is None else scale,
        empty=policy.EMPTY_TILE_FRACTION if empty is None else empty,
        min_visible=policy.MIN_VISIBLE if min_visible is None else min_visible,
        whole=whole,
        quality=quality,
        seed=seed,
    )
    inputs = _list_inputs(data and Path(data).expanduser(), source and Path(source).expanduser(), out)
    check_output(out, {inputs.root, *(job.image.parent for job in inputs.jobs)})
    if is_auto:
        config = _apply_recommendation(config, inputs.jobs)

    jobs, warnings = _exclude_leaks(inputs.jobs)
    with stage_output(out) as directory:
        lines = _write_output(inputs._replace(jobs=jobs), directory, config, warnings)
        (directory / "report.txt").write_bytes(encode_report([*lines, *describe_warnings(warnings)]))
    print(*lines, *describe_warnings(warnings, MAX_PRINTED_WARNINGS), sep="\n")
    if inputs.names is None:
        print(f"Label the tiles in {out / 'images'}, then:")
        print(f"  {format_command('yolo-ext prepare', source=out, out=f'{out.resolve()}-labelled')}")
        return out
    print(f"Next:\n  {format_command('yolo train', model=DEFAULT_TASK.example_model, data=out / 'data.yaml')}")
    return out / "data.yaml"


def _list_inputs(data: str | Path | None, source: str | Path | None, out: Path) -> _TileSource:
    if source is not None and data is None:
        if not (path := Path(source)).is_dir():
            raise InputError(f"source={source} is not a directory. For a dataset's YAML, use data=.")
        root, names, splits = path, None, {"": find_images(path, skip=out)}
    elif data is not None and source is None:
        if Path(data).is_dir() and not Path(data, "data.yaml").exists():
            raise InputError(
                f"data={data} has no data.yaml. Run `yolo-ext prepare` on it, or use source= if unlabelled."
            )
        if (task := find_task(label_kind=read_label_kind(data))) and not task.tiled_adapters:
            raise InputError(f"data={data} has {task.label_kind}, and only boxes can be cut into tiles.")
        if "kpt_shape" in read_yaml(path := get_yaml_path(data)):
            raise InputError(f"data={data} has keypoints (kpt_shape). {_BOXES_ONLY_HINT}")
        root, (names, splits) = path.parent, read_dataset(data)
    else:
        raise InputError("Give either data=YAML, for a labelled dataset, or source=DIRECTORY, for unlabelled images.")
    jobs = [
        _TileJob(image, stem, split)
        for split, images in splits.items()
        for image, stem in zip(images, make_unique_stems(images), strict=True)
    ]
    if not jobs:
        raise InputError(f"No images found in {data or source}.")
    return _TileSource(root.absolute(), names, jobs, tiling.scale if (tiling := read_tiling(path)) else 1.0)


def _apply_recommendation(config: TileWriterConfig, jobs: list[_TileJob]) -> TileWriterConfig:
    records, jobs = [], [job for job in jobs if job.split == "train"] or jobs
    for job in (jobs[index] for index in sample_image_indices(len(jobs))):
        with suppress(InputError):  # `_tile_image` reports it
            records.append(read_annotations(job.image, read_image_size(job.image)))
    tile_size, scale = recommend_tiling(records)
    return replace(config, tile_wh=(tile_size, tile_size), scale=scale)


def _exclude_leaks(jobs: list[_TileJob]) -> tuple[list[_TileJob], list[DataWarning]]:
    """Exclude from train the files that a held-out split lists too, unless no other would remain."""
    held_out = {job.image: job.split for job in jobs if job.split != "train"}
    leaks = {job: held_out[job.image] for job in jobs if job.split == "train" and job.image in held_out}
    if leaks and len(leaks) == sum(job.split == "train" for job in jobs):
        message = "Every training image is held out too, so the scores will be too high."
        return jobs, [DataWarning("leaks that cannot be removed", message)]
    warnings = [
        DataWarning("training images left out", f"{job.image}: also in {split}") for job, split in leaks.items()
    ]
    return [job for job in jobs if job not in leaks], warnings


def _write_output(
    inputs: _TileSource, directory: Path, config: TileWriterConfig, warnings: list[DataWarning]
) -> list[str]:
    """Fill `directory`, and return the lines of the summary."""
    counts: dict[str, Counter[str]] = {job.split: Counter() for job in inputs.jobs}
    if inputs.names is None:
        (directory / "images").mkdir()
    else:
        write_layout(directory, inputs.names, counts)
    tile_sizes: Counter[str] = Counter()  # by split; below `tile=` if every image is smaller than that
    # A second pool encodes, so that a few large images keep every core busy too.
    with ThreadPoolExecutor(count_cores()) as encoders, open_manifest(directory, _MANIFEST_COLUMNS) as write_row:
        tile_image = partial(_tile_image, directory=directory, names=inputs.names, config=config, encoders=encoders)
        with map_in_threads(tile_image, inputs.jobs, "Tiling") as results:
            for job, (tiles, image_warnings) in zip(inputs.jobs, results, strict=True):
                warnings += image_warnings
                source = job.image.absolute().as_posix().removeprefix(f"{inputs.root.as_posix()}/")
                counts[job.split].update(images=bool(tiles), tiles=len(tiles))
                for name, item in tiles.items():
                    left, top = item.source_box[:2]
                    write_row((name, job.split, source, left, top, *item.source_wh, item.scale, len(item.boxes)))
                    counts[job.split].update(labels=len(item.boxes), empty=not len(item.boxes))
                    tile_sizes[job.split] = max(tile_sizes[job.split], round(max(item.source_wh) * item.scale))
    if not any(count["tiles" if inputs.names is None else "labels"] for count in counts.values()):
        has_images = any(count["images"] for count in counts.values())
        cause = "No labels found in labels/<split>/<stem>.txt." if has_images else "Every image was skipped."
        raise InputError("\n".join([cause, *describe_warnings(warnings[:MAX_PRINTED_WARNINGS])]))
    tile_size = tile_sizes["train"] or max(tile_sizes.values())
    write_tiling(directory, TilingMetadata(tile_size, inputs.scale * config.scale))
    lines = [f"Tiles of {'x'.join(map(str, config.tile_wh))} at scale {config.scale:g}:"]
    for split, count in counts.items():
        labels = f", with {count['labels']} labels; {count['empty']} tiles are empty" if split else ""
        lines.append(f"  {split or 'all'}: {count['tiles']} tiles from {count['images']:d} images{labels}")
    return lines


def _tile_image(
    job: _TileJob, directory: Path, names: list[str] | None, config: TileWriterConfig, encoders: Executor
) -> tuple[dict[str, LabelledTile], list[DataWarning]]:
    """Write the tiles of one image, and return them by their path in `directory`."""
    warnings: list[DataWarning] = []
    tiles: dict[str, LabelledTile] = {}
    try:
        header = read_header(job.image)
        record = _read_boxes(job.image, header.size_wh, names, warnings)
        if job.split != "train":  # dropping empty tiles would hide false positives
            config = replace(config, empty=1.0)
        with reserve_memory(header.size_wh):
            image = open_image(job.image, header, prefer_decoding=True)
            prefix = f"images/{job.split}/" if job.split else "images/"
            suffix = ".jpg" if header.format == "JPEG" else ".png"
            tiles = {f"{prefix}{item.name}{suffix}": item for item in plan_tiles(record, job.stem, config)}
            full_chroma = header.chroma_step != (2, 2)
            write = partial(write_tile, image, quality=config.quality, full_chroma=full_chroma, is_labelled=bool(names))
            if len(tiles) > _MAX_SERIAL_TILES:
                futures = [encoders.submit(write, item, directory / name) for name, item in tiles.items()]
                for future in _wait_for_all(futures):
                    future.result()
            else:
                for name, item in tiles.items():
                    write(item, directory / name)
    except _PolygonLabelError:
        raise
    except InputError as error:
        for name in tiles:  # a windowed read finds a damaged block only after other tiles are written
            (directory / name).unlink(missing_ok=True)
            get_label_path(directory / name).unlink(missing_ok=True)
        return {}, [warn_skipped_image(str(error))]
    return tiles, warnings


def _wait_for_all(futures: list[Future[None]]) -> list[Future[None]]:
    """Return the futures that ran, once none is running. The first failure cancels those that have not started."""
    wait(futures, return_when=FIRST_EXCEPTION)
    started = [future for future in futures if not future.cancel()]
    wait(started)
    return started


def _read_boxes(
    image: Path, size_wh: tuple[int, int], names: list[str] | None, warnings: list[DataWarning]
) -> ImageAnnotations:
    if names is None:
        return ImageAnnotations(image, size_wh)
    record = read_annotations(image, size_wh, warnings)
    if record.classes.max(initial=-1) >= len(names):
        raise InputError(f"{image}: its labels use class {record.classes.max()}, but there are {len(names)} names")
    if record.polygons:  # from the label file, or from the sidecar of a prepared box
        for shape in read_yolo(get_label_path(image)).shapes:
            if shape.polylines:
                raise _PolygonLabelError(
                    f"{shape.where}: the label is a polygon or an oriented box. {_BOXES_ONLY_HINT}"
                )
    return record
