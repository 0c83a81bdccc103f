"""The rules of docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter

from support import ROOT

from yolo_ext.registry import TASKS

LEVELS = [
    {"cli", "demo", "plugin", "__init__"},
    {"bench", "scan", "metrics.score"},
    {"tasks"},
    {"training"},
    {"inference"},
    {"config"},
    {"metrics"},
    {"data"},
    {"tiling"},
    {"nn"},
    {"io"},
    {"ops"},
    {path.stem for path in (ROOT / "yolo_ext").glob("*.py")} - {"demo", "config", "__init__"},
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}
SOURCES = {path.relative_to(ROOT / "yolo_ext"): path.read_text("utf-8") for path in (ROOT / "yolo_ext").rglob("*.py")}
MODULES = {".".join(("yolo_ext", *path.with_suffix("").parts)): text for path, text in SOURCES.items()}


def get_level(module):
    name = module.removeprefix("yolo_ext.")
    return LEVEL.get(name, LEVEL[name.partition(".")[0]])


def list_imports(text):
    """Yield the modules of this package that a source file imports, also inside functions."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("yolo_ext"):
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in MODULES else node.module if node.module != "yolo_ext" else "yolo_ext.__init__"


def test_imports_point_down():
    pairs = {(module, imported) for module, text in MODULES.items() for imported in list_imports(text)}
    upward = {pair for pair in pairs if pair[1] != "yolo_ext.__init__" and get_level(pair[1]) < get_level(pair[0])}
    assert len(pairs) > 500 and upward == set()


def test_there_is_no_import_cycle():
    graph = {module: set(list_imports(text)) - {"yolo_ext.__init__"} for module, text in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_a_task_is_reached_only_through_the_registry():
    pairs = {(module, imported) for module, text in MODULES.items() for imported in list_imports(text)}
    directories = [f"yolo_ext.tasks.{task.name}." for task in TASKS]
    direct = {(a, b) for a, b in pairs for name in directories if b.startswith(name) and not a.startswith(name)}
    assert direct == {("yolo_ext.metrics.score", "yolo_ext.tasks.detect.metrics")}  # a command for detectors only


def test_the_product_uses_no_mock():
    assert [module for module, text in MODULES.items() if "unittest" in text] == []


def test_only_the_plugin_patches_ultralytics():
    patching = {path.parts[0] for path, text in SOURCES.items() if re.search(r'\bwrap\(|patch\("ultralytics', text)}
    assert patching == {"plugin"}
