import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from ultralytics.nn.modules import Conv

from yolo_ext.ops import tower_cells
from yolo_ext.ops.tower_cells import _rounded_up, tower_at


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("batch_statistics", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_values_gradients_and_statistics_are_the_dense_towers(seed, batch_statistics, padded, monkeypatch):
    if padded:  # as in bfloat16, which is too coarse to compare
        monkeypatch.setattr(tower_cells, "_rounded_up", lambda table, _: _rounded_up(table, torch.bfloat16))
    torch.manual_seed(seed)
    dense = nn.Sequential(Conv(5, 6, 3), Conv(6, 7, 3), nn.Conv2d(7, 4, 1)).double()
    x = torch.randn(3, 5, 1 + seed % 4, int(torch.randint(1, 7, ())), dtype=torch.float64, requires_grad=True)
    dense(x)  # moves the running statistics
    sparse, count = copy.deepcopy(dense.train(batch_statistics)), x[:, 0].numel()
    cells = torch.randperm(count) if batch_statistics else torch.randint(count, (3 * seed,))
    outputs = dense(x).permute(0, 2, 3, 1).flatten(0, 2)[cells], tower_at(sparse, x, cells, batch_statistics)
    assert_close(*outputs)
    weights = torch.randn_like(outputs[0])
    pairs = zip(outputs, (dense, sparse), strict=True)
    assert_close(*(torch.autograd.grad(y, [x, *tower.parameters()], weights) for y, tower in pairs))
    assert_close(*([b for b in tower.buffers() if b.is_floating_point()] for tower in (dense, sparse)))


def test_tables_in_bfloat16_have_few_lengths_and_little_to_spare():
    lengths = {count: len(_rounded_up(torch.empty(count, 1), torch.bfloat16)) for count in range(0, 30_000, 7)}
    assert len(set(lengths.values())) < 70
    assert all(0 <= length - count <= max(count / 8, 31) for count, length in lengths.items())
