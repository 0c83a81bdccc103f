"""A study's YAML: the rows to train, their one recipe, and a paper's metrics to show beside them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from yolo_ext import packaged
from yolo_ext.bench.evaluators import list_evaluator_classes
from yolo_ext.errors import InputError

_SUFFIX = "-study.yaml"


class StudyRow(NamedTuple):
    name: str
    model: str
    paper: dict[str, float]  # by the keys of `list_paper_metrics`

    @property
    def directory_name(self) -> str:
        """A name that is valid on every file system."""
        return "row-" + re.sub(r"[^\w+-]+", "-", self.name).strip("-")[:60]


class Study(NamedTuple):
    title: str
    rows: list[StudyRow]
    recipe: dict[str, Any]
    paper: str | None  # whose metrics the rows quote
    notes: list[str]

    def select_rows(self, names: list[str]) -> Study:
        """Keep the named rows. A row also matches the first word of its name."""
        aliases = [{row.name.casefold(), row.name.split()[0].casefold()} for row in self.rows]
        for name in names:
            if not any(name.casefold() in known for known in aliases):
                raise InputError(f"rows={name}: the study's rows are {', '.join(row.name for row in self.rows)}.")
        selected = {name.casefold() for name in names}
        rows = [row for row, known in zip(self.rows, aliases, strict=True) if known & selected]
        return self._replace(rows=rows)

    def with_size(self, size: str) -> Study:
        """Give every model another scale letter."""
        if size not in tuple("nsmlx"):
            raise InputError(f"size={size} must be n, s, m, l or x.")
        rows = []
        for row in self.rows:
            if not (name := packaged.at_scale(Path(row.model).name, size)):
                raise InputError(f"size= does not apply to {row.model}, which has no scale {size}, as yolov8s has.")
            rows.append(row._replace(model=str(Path(row.model).with_name(name))))
        return self._replace(rows=rows, notes=[*self.notes, f"Every model here is at scale {size}."])


def list_paper_metrics() -> dict[str, str]:
    """Return the heading of each key that a row's `paper` may have."""
    headings = {key: text for evaluator in list_evaluator_classes() for key, text in evaluator.paper_metrics.items()}
    return headings | {"fps": "FPS"}


def read_study(study: str | Path) -> Study:
    """Read a study file, or the packaged study of that name."""
    path = Path(study) if Path(study).is_file() else packaged.CFG / "studies" / f"{Path(study).name}{_SUFFIX}"
    if not path.is_file():
        known = sorted(file.name.removesuffix(_SUFFIX) for file in path.parent.glob(f"*{_SUFFIX}"))
        raise InputError(f"study={study} is neither a file nor a packaged study: {', '.join(known)}.")
    document = _check_mapping(_load_yaml(path), ("title", "paper", "notes", "recipe", "rows"), str(path))
    if not isinstance(document.get("rows"), list) or not document["rows"]:
        raise InputError(f"{path}: `rows` must be a list, each item with a `name` and a `model`.")
    rows = [_read_row(row, path, f"{path}, row {number}") for number, row in enumerate(document["rows"], 1)]
    directories = [row.directory_name.casefold() for row in rows]
    if duplicates := [row.name for row, name in zip(rows, directories, strict=True) if directories.count(name) > 1]:
        raise InputError(f"{path}: the row names {' and '.join(duplicates)} must differ by a letter or a digit.")
    notes, paper = document.get("notes") or [], document.get("paper")
    return Study(
        str(document.get("title") or path.stem),
        rows,
        _check_mapping(document.get("recipe") or {}, None, f"{path}, recipe"),
        paper and str(paper),
        list(map(str, notes if isinstance(notes, list) else [notes])),
    )


def _load_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None


def _read_row(row: Any, path: Path, location: str) -> StudyRow:
    row = _check_mapping(row, ("name", "model", "paper"), location)
    if not isinstance(row.get("model"), str):
        raise InputError(f"{location}: it needs a `model`.")
    name = row.get("name", Path(row["model"]).stem)
    paper = _check_mapping(row.get("paper") or {}, list_paper_metrics(), location)
    if type(name) not in (str, int) or not str(name).strip():
        raise InputError(f"{location}: its `name` was read as {name!r}. Put it in quotes.")
    if not all(type(value) in (int, float) and 0 <= value < 1e9 for value in paper.values()):
        raise InputError(f"{location}: the paper's metrics must be plain numbers, such as 57.5.")
    sibling = path.parent.absolute() / row["model"]
    unscaled = sibling.with_name(packaged.family(sibling.name))
    return StudyRow(str(name), str(sibling) if sibling.exists() or unscaled.exists() else row["model"], paper)


def _check_mapping(value: Any, keys: Collection[str] | None, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{location}: expected `key: value` lines, but found {value!r:.60}.")
    if unknown := [key for key in value if keys and key not in keys]:
        raise InputError(f"{location}: `{unknown[0]}` is not one of {', '.join(keys or ())}.")
    return value
