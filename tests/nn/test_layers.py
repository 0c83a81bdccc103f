"""Each layer against a naive statement of its formula."""

import copy
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from support import DEVICES
from torch import nn
from torch.testing import assert_close
from torchvision.models.swin_transformer import shifted_window_attention

from yolo_ext.nn import ASPP, C3STR, MDIM, SAFU, BiFPN, Sum
from yolo_ext.nn.swin import WindowAttention


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pyramid(widths, factors=(1, 2, 4)):
    return [
        torch.randn(2, c, 16 // f, 24 // f).double() + i for i, (c, f) in enumerate(zip(widths, factors, strict=True))
    ]


def enlarge(x, factor):
    return x.repeat_interleave(factor, 2).repeat_interleave(factor, 3)


@pytest.mark.parametrize("learning", [False, True])
def test_safu_pools_the_fine_map_and_enlarges_the_coarse_one(learning):
    fine, middle, coarse = (x.requires_grad_(learning) for x in pyramid((3, 4, 5)))
    blocks = fine.reshape(2, 3, 8, 2, 12, 2)
    expected = torch.cat([blocks.amax((3, 5)) + blocks.mean((3, 5)), middle, enlarge(coarse, 2)], 1)
    assert_close(SAFU([3, 4, 5])([fine, middle, coarse]), expected)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("fine_width", "factors"), [(8, (1, 2, 4)), (6, (1, 4, 8))])
def test_mdim_equals_a_3d_convolution_norm_and_pool_over_the_stacked_scales(training, fine_width, factors):
    layer = MDIM([fine_width, 12, 16], 8).double().train(training)
    assert isinstance(layer.project[0], nn.Identity) == (fine_width == 8)
    for tensor in (layer.shared.bn.weight, layer.shared.bn.bias, layer.shared.bn.running_mean):
        nn.init.normal_(tensor)
    twin, norm = copy.deepcopy(layer), nn.BatchNorm3d(8).double().train(training)
    norm.load_state_dict(layer.shared.bn.state_dict())
    maps = pyramid((fine_width, 12, 16), factors)

    stack = torch.stack([enlarge(p(x), f) for p, x, f in zip(twin.project, maps, factors, strict=True)], 2)
    mixed = norm(F.conv3d(stack, twin.shared.conv.weight[..., None], twin.shared.conv.bias))
    expected, actual = F.leaky_relu(mixed, 0.1).amax(2), layer(maps)
    for output in (expected, actual):
        output.square().mean().backward()

    close = {"atol": 1e-5, "rtol": 1e-4}
    assert_close(actual, expected, **close)
    assert_close(layer.shared.conv.weight.grad, twin.shared.conv.weight.grad, **close)
    assert_close(*([weight.grad for weight in each.project.parameters()] for each in (layer, twin)), **close)
    assert_close(layer.shared.bn.bias.grad, norm.bias.grad, **close)
    assert_close(layer.shared.bn.weight.grad, norm.weight.grad, **close)
    assert_close(layer.shared.bn.running_mean, norm.running_mean, **close)
    assert_close(layer.shared.bn.running_var, norm.running_var, **close)


def test_aspp_adds_dilated_branches_to_its_input():
    layer, x = ASPP(32, 32, rates=(1, 4)).eval(), torch.randn(1, 32, 9, 11)
    branches = [
        F.silu(wide.bn(F.conv2d(narrow(x), wide.conv.weight, padding=rate, dilation=rate)))
        for (narrow, wide), rate in zip(layer.branches, (1, 4), strict=True)
    ]
    assert_close(layer(x), x + layer.restore(torch.cat(branches, 1)))


def test_bifpn_is_a_normalised_sum_whose_weights_cannot_be_negative():
    layer = BiFPN([8, 4, 8], 8).eval()
    layer.logit_scale.data = torch.tensor([0.5, 2.0, -3.0])
    a, b, c = (torch.randn(1, width, 5, 7) for width in (8, 4, 8))
    assert_close(layer([a, b, c]), layer.conv((0.5 * a + 2 * layer.align[1](b)) / 2.5001))
    assert layer.logit_scale[2] == -3, "the weights were changed in place"


def test_sum_leaves_its_inputs_alone():
    maps = [torch.full((1, 2, 3, 3), value) for value in (1.0, 2.0, 4.0)]
    assert Sum([2, 2, 2])(maps).unique().tolist() == [7]
    assert maps[0].unique().tolist() == [1]


def attention(shift):
    layer = WindowAttention(16, 2, 7, shift)
    nn.init.normal_(layer.position_bias)
    return layer


def naive_attention(layer, x):
    """Every cell attends to the real cells of its own window, with no padding, roll or mask."""
    _, height, width, _ = x.shape
    query, key, value = layer.qkv(x).unflatten(3, (3, layer.heads, -1)).unbind(3)
    result = torch.empty_like(query)

    def peers(i, size):
        shift = layer.shift if size > 7 else 0
        return torch.tensor([j for j in range(size) if (j - shift) // 7 == (i - shift) // 7])

    for y, z in product(range(height), range(width)):
        rows, columns = torch.cartesian_prod(peers(y, height), peers(z, width)).T
        logits = torch.einsum("bhd,bnhd->bhn", query[:, y, z], key[:, rows, columns]) / query.shape[-1] ** 0.5
        weights = (logits + layer.position_bias[:, y - rows + 6, z - columns + 6]).softmax(-1)
        result[:, y, z] = torch.einsum("bhn,bnhd->bhd", weights, value[:, rows, columns])
    return layer.out(result.flatten(3))


@pytest.mark.parametrize("shift", [0, 3])
def test_window_attention_never_attends_to_padding_and_keeps_no_mask_between_sizes(shift):
    layer = attention(shift)
    for height, width in [(20, 20), (9, 16), (16, 9), (2, 3), (7, 8), (1, 15)]:
        x = torch.randn(2, height, width, 16)
        assert_close(layer(x), naive_attention(layer, x), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("size", [(14, 21), (7, 14)])
def test_window_attention_agrees_with_torchvision_on_whole_windows(size):
    layer, x = attention(3), torch.randn(2, *size, 16)
    weights = (layer.qkv.weight, layer.out.weight, layer._bias()[None])
    expected = shifted_window_attention(
        x, *weights, [7, 7], 2, [3, 3], qkv_bias=layer.qkv.bias, proj_bias=layer.out.bias
    )
    assert_close(layer(x), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_window_attention_in_half_precision(device, dtype):
    layer, x = attention(3), torch.randn(1, 9, 16, 16)
    expected = layer(x)
    assert_close(layer.to(device, dtype)(x.to(device, dtype)).float().cpu(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("width", [8, 16, 40, 200, 640])
def test_c3str_has_a_shifted_block_and_a_head_at_any_width(width):
    layer = C3STR(8, width).eval()
    assert [block.attention.shift for block in layer.m] == [0, 3]
    x = torch.randn(1, 8, 8, 9)
    tokens = layer.cv1(x).permute(0, 2, 3, 1)
    for block in layer.m:
        assert block.attention.heads >= 1
        assert block.mlp[0].out_features == 4 * tokens.shape[3]
        tokens = tokens + naive_attention(block.attention, block.norm1(tokens))
        tokens = tokens + block.mlp(block.norm2(tokens))
    assert_close(layer(x), layer.cv3(torch.cat([tokens.permute(0, 3, 1, 2), layer.cv2(x)], 1)), atol=1e-5, rtol=1e-4)
