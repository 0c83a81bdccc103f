from itertools import product

import pytest
import torch
from support import QUICK, build
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel, yaml_model_load

from yolo_ext.bench.study.definition import read_study
from yolo_ext.errors import InputError
from yolo_ext.training.families import check_family
from yolo_ext.training.transfer import transfer


def same(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True))


def test_yolov8_fills_ms_p2_by_role():
    stock, ours = build("yolov8s.yaml", nc=80, seed=1), build("ms-p2-yolov8s.yaml", nc=10)
    lateral = ours.model[10].conv.weight.clone()
    assert 0.8 < transfer(ours, stock) < 0.95
    a, b = ours.model, stock.model
    assert same(a[:10], b[:10])
    assert same(a[13], b[12]) and same(a[17].m, b[15].m)  # top-down P4 and P3
    assert same(a[18], b[16]) and same(a[20].m, b[18].m) and same(a[21], b[19])  # bottom-up
    assert torch.equal(a[10].conv.weight, lateral), "a row with no counterpart was filled"
    assert not torch.equal(a[20].cv1.bn.weight, b[18].cv1.bn.weight), "a norm moved without its convolution"
    assert same(a[-1].cv2[1], b[-1].cv2[0]) and same(a[-1].cv2[2], b[-1].cv2[1])  # by stride, not by position
    assert same(a[-1].cv2[0][1:], b[-1].cv2[0][1:])  # P2 starts from P3


def test_yolov5_fills_the_ice_model_and_class_rows_follow_their_names():
    stock, ours = build("yolov5s.yaml", nc=80, seed=1), build("yolov5s-ice.yaml", nc=4)
    stock.names, ours.names = {i: f"kind {i}" for i in range(80)}, {0: "ice", 1: "kind 7", 2: "a", 3: "b"}
    assert transfer(ours, stock) > 0.7
    a, b = ours.model, stock.model
    assert all(same(a[i], b[i]) for i in (*range(9), 10, 14, 18, 20, 21))
    assert same(a[13].m, b[13].m) and same(a[23].cv3, b[23].cv3) and same(a[-1].cv2, b[-1].cv2)
    assert torch.equal(a[-1].cv3[0][2].weight[1], b[-1].cv3[0][2].weight[7])


def test_an_inserted_row_loses_nothing():
    stock, yaml = build("yolov8n.yaml", seed=1), yaml_model_load("yolov8n.yaml")
    yaml["backbone"].append([-1, 1, "ASPP", [1024]])
    for row in yaml["head"]:
        row[0] = [i + (i >= 9) for i in row[0]] if isinstance(row[0], list) else row[0]
    ours = build(yaml)
    ours.load(stock)
    assert same(ours.model[:10], stock.model[:10]) and same(ours.model[11:], stock.model[10:])


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="same family and scale"):
        build("ms-p2-yolov8s.yaml").load(build("yolov8n.yaml"))
    with pytest.raises(InputError, match="fused"):
        build("ms-p2-yolov8n.yaml").load(build("yolov8n.yaml").fuse(verbose=False))


@pytest.mark.parametrize(
    ("name", "source", "cause", "expected"),
    [
        ("ms-p2-yolov8s.yaml", "yolo26s.yaml", "family yolo26", "yolov8s.pt"),
        ("ms-p2-yolov8n.yaml", "yolo11n.yaml", "family yolo11", "yolov8n.pt"),
        ("ms-p2-yolov8n.yaml", "yolov10n.yaml", "family yolov10", "yolov8n.pt"),
        ("ms-yolov8n.yaml", "yolov5n.yaml", "family yolov5", "yolov8n.pt"),
        ("yolov5s-ice.yaml", "yolov8s.yaml", "family yolov8", "yolov5su.pt"),
        ("yolov5n-ice.yaml", "ms-yolov8n.yaml", "family yolov8", "yolov5nu.pt"),
        ("ms-p2-yolov8s.yaml", "yolov8l.yaml", "another scale", "yolov8s.pt"),
        ("yolov5n-ice.yaml", "yolov5s.yaml", "another scale", "yolov5nu.pt"),
    ],
)
def test_another_family_or_scale_is_refused_and_the_right_file_named(name, source, cause, expected):
    with pytest.raises(InputError, match=f"{cause}.*scale: pretrained={expected}"):
        DetectionModel(name, verbose=False).load(DetectionModel(source, verbose=False))


def test_a_scale_that_differs_in_depth_alone_is_refused():
    with pytest.raises(InputError, match=r"another scale.*pretrained=yolo11l\.pt"):
        check_family(yaml_model_load("yolo11l.yaml"), yaml_model_load("yolo11m.yaml"))


@pytest.mark.parametrize("scale", "nsmlx")
@pytest.mark.parametrize(("study", "base"), [("ice", "yolov5{}.yaml"), ("ms-p2", "yolov8{}.yaml")])
def test_the_rows_of_a_study_take_each_others_weights_and_no_other_familys(study, base, scale):
    names = [base.format(scale), *(row.model for row in read_study(study).with_size(scale).rows)]
    configs = list(map(yaml_model_load, names))
    for config, source_config in product(configs, repeat=2):
        check_family(config, source_config)
    for config, family in product(configs, ("yolo11", "yolo12", "yolo26", "yolov10")):
        with pytest.raises(InputError, match=f"family {family}"):
            check_family(config, yaml_model_load(f"{family}{scale}.yaml"))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("ms-p2-yolov8n.yaml", "ms-yolov8n.yaml"),
        ("ms-p2-yolov8n.yaml", "yolov8n-p2.yaml"),
        ("yolov8n-p2.yaml", "ms-p2-yolov8n.yaml"),
        ("yolov5n-ice.yaml", "yolov5n-ice-t2.yaml"),
    ],
)
def test_a_related_model_fills_the_backbone_and_most_parameters(name, source):
    model, pretrained = DetectionModel(name, verbose=False), DetectionModel(source, verbose=False)
    assert transfer(model, pretrained) > 0.5 and same(model.model[:9], pretrained.model[:9])


@pytest.mark.parametrize("replacement", ["C3", "C3k2", "C3Ghost"])
@pytest.mark.parametrize("indices", [(8,), (2, 4, 6, 8)])
def test_a_model_with_replaced_backbone_layers_takes_its_familys_weights(indices, replacement):
    source, config = DetectionModel("yolov8n.yaml", verbose=False), yaml_model_load("ms-yolov8n.yaml")
    for index in indices:
        config["backbone"][index][2:] = replacement, config["backbone"][index][3][:1]
    model = DetectionModel(config, verbose=False)
    model.load(source)
    assert all(same(model.model[i], source.model[i]) for i in range(10) if i not in indices)


def test_the_scale_may_be_stated_by_multiples_or_by_the_channels_themselves():
    multiples, literal = yaml_model_load("yolov8n.yaml"), yaml_model_load("yolov8n.yaml")
    del multiples["scales"], literal["scales"]
    for row in literal["backbone"] + literal["head"]:
        if row[2] in ("Conv", "C2f", "SPPF"):
            row[1], row[3][0] = max(row[1] // 3, 1), row[3][0] // 4
    multiples |= {"depth_multiple": 0.33, "width_multiple": 0.25}
    for config in (multiples, literal):
        assert (
            transfer(DetectionModel("ms-p2-yolov8n.yaml", verbose=False), DetectionModel(config, verbose=False)) > 0.8
        )


def test_pretrained_key_transfers_and_prints_the_share(scenes, tmp_path, log):
    stock = YOLO("yolov8n.yaml")
    stock.save(tmp_path / "yolov8n.pt")
    model = YOLO("ms-p2-yolov8n.yaml")
    model.train(data=scenes, imgsz=64, pretrained=str(tmp_path / "yolov8n.pt"), freeze=1, **QUICK)
    assert "% of the parameters" in log.text
    assert torch.equal(model.model.model[0].conv.weight, stock.model.model[0].conv.weight.half().float())
