"""The messages and the precision for GPUs that are not here, from what their driver would report."""

from types import SimpleNamespace

import pytest
import torch
from ultralytics import YOLO

from yolo_ext import gpu

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def install(monkeypatch):
    def pretend(capability, cuda="13.2", available=True, architectures=ARCHITECTURES):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(gpu, "_list_gpus", lambda: [("NVIDIA GeForce RTX", capability)])
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)

    return pretend


@pytest.mark.parametrize(
    ("installation", "message"),
    [
        ({"capability": (8, 9)}, None),
        ({"capability": (12, 0)}, "no kernels for compute capability 12.0"),
        ({"capability": (6, 1)}, "no kernels for compute capability 6.1"),
        ({"capability": (12, 0), "architectures": ["sm_90", "compute_90"]}, None),
        ({"capability": (12, 0), "architectures": ["sm_100", "sm_120"]}, None),
        ({"capability": (8, 9), "available": False}, "Update the NVIDIA driver"),
    ],
)
def test_an_unusable_gpu_is_named_with_the_cause(install, log, installation, message):
    install(**installation)
    gpu.report_unusable_gpu(None)
    assert message in log.text if message else not log.text


@pytest.mark.parametrize("device", [None, "cpu"])
def test_training_names_the_command_for_a_cuda_build_unless_the_cpu_was_chosen(install, log, device):
    install((8, 9), cuda=None, available=False)
    with pytest.raises(RuntimeError, match=r"missing\.yaml"):
        YOLO("ms-p2-yolov8n.yaml").train(data="missing.yaml", device=device)
    assert (gpu.INSTALL_COMMAND in log.text) == (device is None)


@pytest.mark.parametrize(
    ("name", "major", "expected"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", 7, False),
        ("NVIDIA GeForce GTX 1650 Ti with Max-Q Design", 7, False),
        ("Quadro T2000", 7, False),
        ("NVIDIA GeForce GTX 1080 Ti", 6, False),
        ("Tesla T4", 7, True),
        ("NVIDIA GeForce RTX 2060", 7, True),
        ("NVIDIA RTX 2000 Ada Generation", 8, True),
    ],
)
def test_float16_is_used_only_where_it_works(monkeypatch, name, major, expected):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name=name, major=major))
    assert gpu.supports_float16(torch.device("cuda")) == expected


@pytest.mark.cuda
def test_a_working_gpu_is_listed_and_not_reported(log):
    assert (torch.cuda.get_device_name(0), torch.cuda.get_device_capability(0)) in gpu._list_gpus()
    gpu.report_unusable_gpu(None)
    assert not log.text
