from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import build
from torch.testing import assert_close
from ultralytics.nn.autobackend import AutoBackend

from yolo_ext.inference.cuda_graphs import can_replay, is_alone
from yolo_ext.inference.runtime import Runtime


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolov5n-ice.yaml", "yolo12n.yaml", "yolo26n.yaml"])
@torch.inference_mode()
def test_replays_at_alternating_shapes_give_the_networks_outputs(name, monkeypatch):
    monkeypatch.setattr("yolo_ext.inference.cuda_graphs.is_alone", lambda: True)  # other tests leave threads
    backend = AutoBackend(build(name), torch.device("cuda:0"), verbose=False, end2end=name == "yolo26n.yaml" or None)
    runtime = Runtime(backend.eval(), True, "float16")
    batches = [torch.rand(shape, device="cuda").half() for shape in [(2, 3, 96, 160), (1, 3, 192, 128)] * 4]
    outputs = [runtime(batch, 0.25) for batch in batches]
    assert len(runtime.network.graphs) == 2
    assert not torch.equal(outputs[-1], outputs[-3])
    assert_close(outputs, [runtime.network.network(batch) for batch in batches])


def test_a_users_layer_or_hook_is_not_replayed():
    class Own(torch.nn.Identity):
        pass

    layers = build("ms-p2-yolov8n.yaml").model
    assert can_replay(layers.modules())
    assert not can_replay([*layers, Own()])
    layers[3].conv.register_forward_hook(print)
    assert not can_replay(layers.modules())


def test_nothing_is_recorded_in_or_beside_a_worker_thread():
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_alone).result()
        assert not is_alone()
