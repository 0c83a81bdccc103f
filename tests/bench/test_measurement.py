import pytest
import torch

from yolo_ext.bench.measurement.cost import count_flops
from yolo_ext.bench.measurement.latency import Latency
from yolo_ext.bench.settings import list_entries


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.yaml, self.conv = {}, torch.nn.Conv2d(3, 8, 3, padding=1)
        self.attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)

    def fuse(self, verbose):
        return self

    def forward(self, x):
        tokens = self.conv(x).flatten(2).transpose(1, 2)
        return self.attention(tokens, tokens, tokens, need_weights=False)


def test_flops_count_attention_at_each_real_size():
    def compute_expected(pixel_count):
        return 2 * (pixel_count * 27 * 8 + 4 * pixel_count * 8 * 8 + 2 * pixel_count * pixel_count * 8)

    assert count_flops(Network(), {(4, 6): 2, (8, 8): 0.5}) == 2 * compute_expected(24) + 0.5 * compute_expected(64)


def test_one_slow_round_does_not_move_the_median():
    latency = Latency.from_rounds([{"network": total / 2, "total": total} for total in (10, 20, 1000, 25, 12.5)], 1)
    assert (latency.fps, latency.model_fps, latency.ms["total"]) == pytest.approx((50, 100, 20))
    assert latency.fps_quartiles == pytest.approx([40, 80])


def test_checkpoints_of_one_name_are_distinguished_by_their_directories():
    entries = list_entries("a/weights/best.pt, b/weights/best.pt, c/last.pt", None, "auto", None, None)
    assert [entry.name for entry in entries] == ["a/weights/best.pt", "b/weights/best.pt", "last.pt"]
