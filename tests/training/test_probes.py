import csv

import numpy as np
import pytest
import torch
from support import DEVICES, QUICK, build, random_batch
from ultralytics import YOLO

from yolo_ext.errors import InputError
from yolo_ext.training.probes import Probes, class_maps


@pytest.mark.parametrize("seed", range(6))
def test_class_maps_are_the_highest_bump_in_each_cell(seed):
    torch.manual_seed(seed)
    batch, expected = random_batch(2, (160, 96), [0, 3, 40][seed % 3]), np.zeros((2, 3, 6, 10), np.float32)
    for image, label, (x, y, w, h) in zip(batch["batch_idx"], batch["cls"], batch["bboxes"].tolist(), strict=True):
        for row, column in np.ndindex(6, 10):
            across, down = (column + 0.5 - 10 * x) / max(2 * w, 0.5), (row + 0.5 - 6 * y) / max(1.2 * h, 0.5)
            cell = int(image), int(label), row, column
            expected[cell] = max(expected[cell], np.exp(-(across**2 + down**2) / 2))
    assert class_maps(batch, torch.empty(2, 3, 6, 10)).numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["ms-p2-yolov8n.yaml", "yolov5n-ice.yaml", "yolo26n.yaml"])
def test_probes_learn_whatever_the_loss_scale_and_reach_the_backbone_alone(name, device):
    model = build(name).to(device).train()
    model.nc, model.model[0].training = 3, False
    probes, batch, images = Probes(model), random_batch(2, (64, 64), 6), torch.rand(2, 3, 64, 64, device=device)
    assert model.training and not model.model[0].training
    losses = []
    for _ in range(30):
        model.zero_grad()
        with probes.watch(probes.layers) as maps:
            model(images)
        losses.append(probes.loss(maps, batch))
        (losses[-1] * 1e38).backward()
    assert [x.shape[2] for x in maps] == [8, 4] and losses[-1] < 0.8 * losses[0]
    reached = [layer.i for layer in model.model if any(weight.grad is not None for weight in layer.parameters())]
    assert reached == list(range(probes.layers[-1] + 1)) and not any(m._forward_hooks for m in model.modules())


def test_training_reports_the_probes_loss_and_leaves_nothing_of_them_in_the_model(scenes):
    model = YOLO("ms-p2-yolov8n.yaml")
    model.train(data=scenes, tile=64, tile_scale=0.3, probe=2, val=False, **QUICK | {"epochs": 2})
    with open(model.trainer.csv) as file:
        first, second = csv.DictReader(file)
    assert 0 < float(second["train/probe_loss"]) < float(first["train/probe_loss"])
    assert model.model.state_dict().keys() == build("ms-p2-yolov8n.yaml").state_dict().keys()
    assert "loss" not in vars(model.model) and "loss" not in vars(model.trainer.model)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"probe": 2}, "probe= applies to tiles only"),
        ({"tile": 64, "probe": -0.5}, "probe=-0.5 is not valid"),
        ({"tile": 64, "probe": 2, "compile": True}, "compile= cannot be used with probe="),
    ],
)
def test_keys_that_cannot_act_are_refused(scenes, keys, message):
    with pytest.raises(InputError, match=message):
        YOLO("ms-p2-yolov8n.yaml").train(data=scenes, **QUICK | keys)
