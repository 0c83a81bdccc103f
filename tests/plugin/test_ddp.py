"""Two gloo ranks on loopback, started by Ultralytics' own launcher."""

import pytest
import torch
from support import run

SCRIPT = """
import os, sys, torch, yaml
from torch import distributed, nn
from ultralytics import YOLO
from ultralytics.nn.tasks import yaml_model_load
import yolo_ext
from yolo_ext.tasks.detect.trainer import Trainer
from yolo_ext.tasks.detect.tiled_trainer import TiledTrainer


class Squeeze(nn.Sequential):
    pass


class Gate(nn.Module):
    def __init__(self, c1):
        super().__init__()
        self.squeeze = Squeeze(nn.Conv2d(c1, 1, 1), nn.Sigmoid())

    def forward(self, x):
        return x * self.squeeze(x)


class OnTwoCpus(Trainer if sys.argv[2] == "whole" else TiledTrainer):
    '''Ultralytics starts DDP on accelerators only.'''

    def __init__(self, *args, **kwargs):
        if "RANK" in os.environ:
            distributed.init_process_group("gloo")
            barrier, wrap = distributed.barrier, nn.parallel.DistributedDataParallel.__init__
            distributed.barrier = lambda **_: barrier()
            nn.parallel.DistributedDataParallel.__init__ = lambda ddp, net, device_ids, **rest: wrap(ddp, net, **rest)
        super().__init__(*args, **kwargs)
        self.world_size, self.ddp = 2, "RANK" not in os.environ

    def _setup_ddp(self):
        pass

    def final_eval(self):  # Ultralytics' asks for a CUDA device
        seen = torch.cat([p.flatten() for p in self.model.parameters()]), next(iter(self.train_loader))["img"]
        torch.save(seen, f"rank{os.environ['RANK']}.pt")


yolo_ext.register(Gate)
described = yaml_model_load("ms-p2-yolov8n.yaml")
described["backbone"][9] = [-1, 1, "Gate", []]
with open("gated-yolov8n.yaml", "w") as file:
    yaml.safe_dump(described, file)
model = YOLO("gated-yolov8n.yaml")
recipe = {"tile": 96, "start_tile": 64, "probe": 1.5, "sparse_boxes": True, "optimizer": "Muon", "mixup": 0.25}
extra = {"whole": {"imgsz": 64}, "tile": {"tile": 96}, "recipe": recipe}[sys.argv[2]]
model.train(OnTwoCpus, data=sys.argv[1], epochs=1, batch=4, nbs=4, plots=False, device="cpu", save_dir="run", **extra)
print("LAYER", type(model.model.model[9]) is Gate)
"""


def test_a_rank_starts_without_a_registered_layer():
    run("python", "-c", "import pickle; from yolo_ext.plugin.ddp import enter_rank; enter_rank(pickle.dumps({}))")


@pytest.mark.parametrize("mode", ["whole", "tile", "recipe"])
def test_a_layer_defined_in_the_users_script_trains_under_ddp(scenes, tmp_path, mode):
    (tmp_path / "train.py").write_text(SCRIPT)
    # The ranks share the cores, so their idle threads must not spin.
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PET_MASTER_ADDR": "127.0.0.1", "OMP_WAIT_POLICY": "PASSIVE"}
    output = run("python", "train.py", scenes, mode, cwd=tmp_path, **environment).stdout
    assert "LAYER True" in output
    (weights, images), (other_weights, other_images) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert torch.equal(weights, other_weights)
    assert not torch.equal(images, other_images)
