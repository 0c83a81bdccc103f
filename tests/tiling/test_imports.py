import ast
import sys

from support import ROOT


def test_tiling_imports_only_numpy_the_standard_library_and_errors():
    modules = set()
    for path in (ROOT / "yolo_ext/tiling").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    external = {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}
    assert {name for name in external if not name.startswith("yolo_ext.tiling")} == {"numpy", "yolo_ext.errors"}
