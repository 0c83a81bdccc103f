import pytest
import torch
from ultralytics.utils.nms import non_max_suppression

from yolo_ext.ops.suppression import apply_nms, filter_classes, select_candidates


@pytest.mark.parametrize("few", [0, 4000])
@pytest.mark.parametrize("seed", range(16))
def test_equals_stock_nms(seed, few, monkeypatch):
    monkeypatch.setattr("yolo_ext.ops.suppression._FEW", few)
    torch.manual_seed(seed)
    multi_label, agnostic, limit = bool(seed & 1), bool(seed & 2) and not seed & 1, [5, 300][seed >> 2 & 1]
    classes = [0, 2] if seed & 8 else None
    raw = torch.cat([torch.rand(2, 900) * 60, torch.rand(2, 900) * 10 + 30, torch.rand(3, 900)])
    rows = apply_nms(filter_classes(select_candidates(raw, 0.4, False, multi_label), classes), 0.3, agnostic, limit)
    expected = non_max_suppression(raw[None], 0.4, 0.3, classes, agnostic, multi_label, limit)[0]
    torch.testing.assert_close(rows, expected)


def test_classes_stay_apart_on_a_canvas_wider_than_stocks_offset():
    rows = torch.tensor([[7690, 7690, 7710, 7710, 0.9, 0], [10, 10, 30, 30, 0.8, 1]])
    assert len(apply_nms(rows, 0.5, False, 10)) == 2
