"""Getting in, staying out of the way, and being switched off. Each needs a new process."""

from support import run


def test_python_starts_without_torch_or_anything_else_heavy(tmp_path):
    listing = "import sys; print(*sorted(sys.modules))"
    modules = run("python", "-c", listing, cwd=tmp_path).stdout.split()
    assert [name for name in modules if name.startswith("yolo_ext")] == [
        "yolo_ext",
        "yolo_ext.plugin",
        "yolo_ext.plugin.hook",
    ]
    assert {"torch", "ultralytics", "numpy"}.isdisjoint(modules)


def test_late_activation_reaches_names_that_were_already_imported(tmp_path):
    script = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if not finder.__module__.startswith("yolo_ext")]
from ultralytics import YOLO, nn
assert not hasattr(nn.parse_model, "__wrapped__")
import yolo_ext
yolo_ext.activate()
yolo_ext.activate()
assert not hasattr(nn.parse_model.__wrapped__, "__wrapped__")
print(type(YOLO("yolov5n-ice.yaml").model.model[9]).__name__)
"""
    assert run("python", "-c", script, cwd=tmp_path).stdout.split()[-1] == "ASPP"


def test_importing_a_layer_before_ultralytics_works(tmp_path):
    script = (
        "from yolo_ext.nn import SAFU; from ultralytics import YOLO; print(YOLO('ms-yolov8n.yaml').model.model[12])"
    )
    assert "SAFU()" in run("python", "-c", script, cwd=tmp_path).stdout
