import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from yolo_ext.bench.measurement.graph_cost import count_graph_cost


class AllProducts(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.linear = nn.Conv2d(8, 8, 1), nn.Linear(6, 5)
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=4))
        self.up = nn.ConvTranspose2d(8, 6, 2, 2)

    def forward(self, x):
        x = self.up(self.shared(self.shared(self.first(x)).relu())).flatten(2)
        return self.linear((x @ x.transpose(1, 2)).relu().mean(1))


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_graph_cost_equals_the_flop_count_of_torch(format, is_dynamic, tmp_path):
    pytest.importorskip("onnxruntime")
    network, path, size = AllProducts().eval(), tmp_path / "model.onnx", (48, 20) if is_dynamic else (32, 24)
    axes = {"x": {0: "batch", 2: "height", 3: "width"}} if is_dynamic else None
    torch.onnx.export(network, torch.zeros(2, 3, 32, 24), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    if format == "openvino":
        openvino = pytest.importorskip("openvino")
        openvino.save_model(openvino.Core().read_model(path), tmp_path / "model.xml")
        path = tmp_path
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, *size))
    weights = sum(weight.numel() for weight in network.parameters() if weight.ndim > 1)
    assert count_graph_cost(path, format, {size: 1.5}) == (weights, 1.5 * counter.get_total_flops())
    if is_dynamic:
        both = count_graph_cost(path, format, {(32, 24): 2, size: 1.5})[1]
        assert both == count_graph_cost(path, format, {(32, 24): 2})[1] + 1.5 * counter.get_total_flops()
