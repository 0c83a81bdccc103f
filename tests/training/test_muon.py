import shutil
from time import time

import pytest
import torch
from support import DEVICES, QUICK, ROOT, build
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from yolo_ext.bench.study.recipe import resolve_recipe
from yolo_ext.training.muon import Muon, orthogonalise, rate_factor


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(16, 72), (40, 8)])
def test_an_update_keeps_its_directions_and_evens_their_sizes(shape, device):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(-1, 0, shape[1]) * 1e-3
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalise(matrix[None].to(device))[0].cpu() @ right.T
    assert (sizes - torch.eye(min(shape))).abs().max() < 0.35


@pytest.mark.parametrize("decades", [0, 2, 6])
@pytest.mark.parametrize("shape", [(16, 144), (64, 64), (96, 32)])
def test_in_bfloat16_an_update_stays_bounded_and_descends_as_far(shape, decades):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, *shape), full_matrices=False)
    matrices = left * torch.logspace(0, -decades, min(shape)) @ right
    full, reduced = orthogonalise(matrices), orthogonalise(matrices, bf16=True)
    assert torch.linalg.matrix_norm(reduced, 2).max() < 1.25 and not reduced.equal(full)
    assert float((reduced * matrices).sum()) == pytest.approx(float((full * matrices).sum()), rel=0.1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_step_is_that_of_the_plain_iteration(layout):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Conv2d(8, 8, 3, bias=False) for _ in range(2))).to(memory_format=layout)
    expected = []
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
        x = weight.grad.flatten(1) / weight.grad.norm()
        for _ in range(5):
            x = 3.4445 * x - 4.775 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
        expected.append(weight.detach() * (1 - 0.1 * 0.5) - 0.1 * 0.2 * 72**0.5 * x.view(weight.shape))
    Muon(model, 0.1, 0.9, 0.5).step()
    torch.testing.assert_close(list(model.parameters()), expected, atol=1e-4, rtol=0)


def test_only_hidden_matrices_are_orthogonalised_and_no_vector_is_decayed():
    model = build("yolov5n-ice.yaml")
    groups = Muon(model, 0.01, 0.9, 0.1).param_groups
    group_of = {name: g for name, p in model.named_parameters() for g in groups if any(p is q for q in g["params"])}
    kinds = [
        group_of[name]["param_group"] for name in ("model.0.conv.weight", "model.1.conv.weight", "model.1.bn.weight")
    ]
    assert kinds == ["weight", "muon", "bn"]
    assert not any(g["weight_decay"] for name, g in group_of.items() if name.endswith(("bias", "logit_scale")))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yolov5n-ice.yaml", {"0.conv", "24.dfl.conv", *(f"24.cv{i}.{level}.2" for i in (2, 3) for level in range(3))}),
        ("dcss-unet-n.yaml", {"1.project", "22.classifier.1"}),
        ("yolov8n-cls.yaml", {"0.conv", "9.linear"}),
    ],
)
def test_of_the_dense_layers_only_the_first_and_the_outputs_take_adamw(name, expected):
    model = YOLO(name).model
    hidden = set(Muon(model, 0.01, 0.9, 0.1).param_groups[0]["params"])
    layers = {key: m for key, m in model.model.named_modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)}
    dense = {key: layer for key, layer in layers.items() if layer.weight.shape[1] >= 3}
    assert {key for key, layer in dense.items() if layer.weight not in hidden} == expected
    assert hidden <= {layer.weight for layer in model.modules() if hasattr(layer, "weight") and layer.weight.ndim > 1}


def test_the_first_layer_takes_adamw_with_any_number_of_bands():
    model = DetectionModel("yolov8n.yaml", ch=8, verbose=False)
    assert model.model[0].conv.weight in set(Muon(model, 0.01, 0.9, 0.1).param_groups[1]["params"])


def test_a_bias_takes_adamws_step_and_its_matrix_an_orthogonal_one():
    torch.manual_seed(0)
    attention = torch.nn.MultiheadAttention(8, 2)
    before = {weight: weight.detach().clone() for weight in attention.parameters()}
    for weight in before:
        weight.grad = torch.randn_like(weight)
    Muon(attention, 0.1, 0.9, 0).step()
    for weight, start in before.items():
        update = (weight.detach() - start) / 0.1
        if weight.ndim == 1:
            torch.testing.assert_close(update.abs(), torch.ones_like(update), atol=1e-3, rtol=0)
        else:
            assert (torch.linalg.svdvals(update) / (0.2 * len(weight) ** 0.5) - 1).abs().max() < 0.35


def test_a_version_1_run_resumes_with_its_own_groups_and_can_be_interrupted_again(scenes, tmp_path):
    """The fixture is the first of three epochs on synthetic scenes. Its layers with a bias have AdamW's state."""

    def interrupt(trainer):
        raise KeyboardInterrupt

    checkpoint = shutil.copy(ROOT / "tests/fixtures/muon-version-1.pt", tmp_path / "last.pt")
    for epoch in (1, 2):
        model = YOLO(checkpoint)
        model.add_callback("on_model_save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.train(resume=True, data=scenes, save_dir=tmp_path / "run")
        optimizer, checkpoint = model.trainer.optimizer, model.trainer.last
        assert isinstance(optimizer, Muon) and model.trainer.epoch == epoch
        assert optimizer.state[model.trainer.model.model[2].weight]["step"] == 2 * (epoch + 1)
        assert all(state["exp_avg"].shape == weight.shape for weight, state in optimizer.state.items())


def test_the_rate_is_held_and_then_falls():
    assert [rate_factor(done, 0.1, False) for done in (0, 0.4, 0.7, 1, 1.2)] == pytest.approx([1, 1, 0.55, 0.1, 0.1])
    assert rate_factor(0.85, 0, True) == pytest.approx(0.1464, abs=1e-4)


def test_a_stock_detector_takes_it_and_the_rate_moves_every_batch(scenes):
    model, rates = YOLO("yolov8n.yaml"), []
    model.add_callback("on_train_batch_end", lambda trainer: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    model.train(data=scenes, imgsz=64, optimizer="muon", lr0=0.03, lrf=0.0, **QUICK | {"batch": 2, "nbs": 2})
    assert isinstance(model.trainer.optimizer, Muon)
    assert rates == pytest.approx([0.001, 0.002, 0.003 / 3 / 0.6])


@pytest.mark.parametrize("recipe", sorted(path.name for path in (ROOT / "cfg/recipes").iterdir()))
def test_every_recipe_is_found_by_name_and_holds_valid_keys(recipe):
    keys = resolve_recipe({"cfg": recipe})
    assert "lr0" in keys and keys["nbs"] in (8, 16, 32, 36)


def test_the_cpu_recipe_follows_the_clock(scenes):
    """Here the clock moves a tenth of an hour with each batch."""
    model, rates = YOLO("ms-p2-yolov8n.yaml"), []
    model.add_callback("on_train_batch_end", lambda trainer: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    model.add_callback(
        "on_train_batch_start", lambda trainer: setattr(trainer, "train_time_start", time() - len(rates) * 360)
    )
    model.train(cfg="small-objects-cpu.yaml", data=scenes, time=0.55, batch=1, nbs=1, plots=False, device="cpu")
    factors = [rate * 30 / step / model.trainer.args.lr0 for step, rate in enumerate(rates, 1)]  # less the warm-up
    assert factors == pytest.approx([rate_factor(step / 5.5, 0.01, False) for step in range(6)], abs=0.01)
    assert model.model.yaml["trained_on_windows"]["window"] == 160
