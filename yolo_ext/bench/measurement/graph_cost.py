"""The weight count and FLOPs of an ONNX or OpenVINO export, read from its graph."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_KINDS = {
    **dict.fromkeys(("Conv", "Convolution", "GroupConvolution"), "convolution"),
    **dict.fromkeys(("ConvTranspose", "ConvolutionBackpropData", "GroupConvolutionBackpropData"), "transposed"),
    **dict.fromkeys(("MatMul", "Gemm"), "matrix"),
}


class _Product(NamedTuple):
    """A convolution or matrix product, with the shapes of its operands and its result."""

    kind: str
    weight_name: str
    input_shape: Sequence[int]
    weight_shape: Sequence[int]
    output_shape: Sequence[int]

    def count_multiply_adds(self) -> int:
        if self.kind == "matrix":  # the first operand may be transposed
            inner_size = math.prod(self.input_shape[-2:]) // math.prod(self.output_shape[-2:-1])
            return math.prod(self.output_shape) * inner_size
        batch, _, *spatial_shape = self.input_shape if self.kind == "transposed" else self.output_shape
        return batch * math.prod(spatial_shape) * math.prod(self.weight_shape)


def count_graph_cost(path: Path, format: str, inputs: Mapping[tuple[int, int], float]) -> tuple[int, float]:
    """Return the weight count and FLOPs of the convolutions and matrix products. `inputs` is as in `count_flops`."""
    weights, flops = {}, 0.0
    for count, (batch, products) in zip(inputs.values(), READERS[format](path, inputs), strict=True):
        flops += 2 * count * sum(product.count_multiply_adds() for product in products) / batch
        # Both operands of an attention product are activations.
        weighted = (each for each in products if each.kind != "matrix" or len(each.weight_shape) == 2)
        weights = {each.weight_name: math.prod(each.weight_shape) for each in weighted}
    return sum(weights.values()), flops


def _read_onnx(path: Path, sizes: Iterable[tuple[int, int]]) -> Iterator[tuple[int, list[_Product]]]:
    """Run the graph, because shape inference stops at a reshape whose target is computed."""
    import onnx
    import onnxruntime

    model = onnx.load(path)
    nodes = [(_KINDS[n.op_type], *n.input[:2], n.output[0]) for n in model.graph.node if n.op_type in _KINDS]
    shape_outputs = {name: f"shape of {name}" for _, *names in nodes for name in names}
    for name, shape in shape_outputs.items():
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [shape]))
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(shape))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    graph_input = model.graph.input[0]
    batch, channels = (side.dim_value for side in graph_input.type.tensor_type.shape.dim[:2])
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
    for size in sizes:
        images = np.zeros((batch or 1, channels or 3, *size), dtype)
        shapes = dict(
            zip(shape_outputs, session.run(list(shape_outputs.values()), {graph_input.name: images}), strict=True)
        )
        yield len(images), [_Product(kind, names[1], *(shapes[n].tolist() for n in names)) for kind, *names in nodes]


def _read_openvino(path: Path, sizes: Iterable[tuple[int, int]]) -> Iterator[tuple[int, list[_Product]]]:
    import openvino

    model = openvino.Core().read_model(next(path.glob("*.xml"), path))
    batch, channels = (side.get_min_length() for side in list(model.input().partial_shape)[:2])
    for size in sizes:
        model.reshape([batch or 1, channels or 3, *size])
        products = []
        for node in model.get_ops():
            if kind := _KINDS.get(node.get_type_name()):
                ports = (*node.input_values()[:2], node.output(0))
                products.append(_Product(kind, ports[1].get_node().name, *(list(port.shape) for port in ports)))
        yield batch or 1, products


READERS = {"onnx": _read_onnx, "openvino": _read_openvino}
