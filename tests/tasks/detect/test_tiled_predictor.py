"""`predict` and `track` with `tile=`, on synthetic scenes."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import DEVICES, build, run
from torchvision.ops import box_iou
from ultralytics import RTDETR, YOLO, cfg
from ultralytics.engine.results import Results
from ultralytics.utils import YAML
from ultralytics.utils.checks import check_yaml

from yolo_ext.data.synthetic import draw_scene
from yolo_ext.errors import InputError
from yolo_ext.inference.tiles import crop_tiles
from yolo_ext.io import raster
from yolo_ext.io.images import read_image, write_image
from yolo_ext.tiling import metadata

IMAGE, BOXES, CLASSES = draw_scene(np.random.default_rng(5), (480, 352))
FULL = {"quantize": 32, "device": "cpu"}


@pytest.fixture
def model(scene_detector):
    return YOLO(scene_detector)


def recall(result, boxes=BOXES):
    return float((box_iou(torch.tensor(boxes), result.boxes.xyxy.cpu()).amax(1) > 0.5).float().mean())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "arguments",
    [
        {"tile": "auto"},
        {"tile": 128, "overlap": 0.2},
        {"tile": "200x100", "fast": False},
        {"tile": 160, "tile_scale": 1.2},
    ],
)
def test_results_are_ordinary_and_in_the_originals_pixels(model, arguments, device):
    (result,) = model.predict(IMAGE, device=device, agnostic_nms=True, **arguments)
    assert type(result) is Results and result.orig_shape == (352, 480) and result.plot().shape == IMAGE.shape
    assert recall(result) > 0.85 and len(result) < 1.35 * len(BOXES)


def test_the_full_image_pass_adds_no_false_boxes_for_a_model_trained_on_tiles(model):
    rng = np.random.default_rng(7)
    results = model.predict([draw_scene(rng, (320, 240))[0] for _ in range(8)], tile="auto", **FULL)
    assert max(float(result.boxes.xywh[:, 2:].max()) for result in results) < 45  # the longest truck is 35 px


@pytest.mark.parametrize(("tile_size", "tile"), [(48, "auto"), (128, "auto"), (128, 224)])
def test_coarser_levels_find_objects_twice_the_size_that_the_model_knows(model, tile_size, tile):
    doubled = cv2.resize(IMAGE, None, fx=2.5, fy=2.5)
    long = 2.5 * BOXES[(BOXES[:, 2:] - BOXES[:, :2]).max(1) > 20]
    without = recall(model.predict(doubled, **FULL)[0], long)
    metadata.TilingMetadata(tile_size, 1.0, True).store(model.model)
    model.predictor = None
    assert recall(model.predict(doubled, tile=tile, **FULL)[0], long) > max(0.85, without + 0.2)


def test_in_a_pyramid_a_boxs_score_does_not_depend_on_conf(model):
    metadata.TilingMetadata(128, 1.0, True).store(model.model)
    low, high = (model.predict(IMAGE, conf=conf, **FULL)[0].boxes.data for conf in (0.1, 0.4))
    assert 0 < len(high) < len(low) and low[:, 4].min() > 0.1
    assert torch.allclose(low[low[:, 4] > 0.4], high, atol=1e-3)


def test_with_augment_a_mirrored_image_gives_the_mirrored_boxes(model):
    def scores_and_lefts(image, **arguments):
        boxes = model.predict(image, **arguments, **FULL)[0].boxes
        return boxes.conf[:10], boxes.xyxy[:10, 0], 480 - boxes.xyxy[:10, 2]

    mirrored = cv2.flip(IMAGE, 1)
    assert not torch.allclose(scores_and_lefts(IMAGE)[0], scores_and_lefts(mirrored)[0], atol=1e-3)
    (scores, lefts, _), (others, _, rights) = (scores_and_lefts(each, augment=True) for each in (IMAGE, mirrored))
    assert torch.allclose(scores, others, atol=0.01) and torch.allclose(lefts.sort()[0], rights.sort()[0], atol=0.5)
    assert recall(model.predict(IMAGE, tile=160, augment=True, conf=0.1, **FULL)[0]) > 0.85


def test_more_than_300_boxes_on_a_canvas_wider_than_7680_unless_the_user_caps_them(model):
    image, boxes, _ = draw_scene(np.random.default_rng(0), (9000, 128))
    (result,) = model.predict(image, tile="auto")
    assert len(result) > 300 and recall(result, boxes[boxes[:, 0] > 7680]) > 0.8
    assert torch.equal(model.predict(image, tile="auto", max_det=300)[0].boxes.data, result.boxes.data[:300])


def test_classes_filter_tiny_images_and_blank_ones(model):
    assert set(model.predict(IMAGE, tile="auto", classes=[1])[0].boxes.cls.tolist()) == {1}
    results = model.predict([IMAGE[:5, :3], np.zeros((300, 300, 3), np.uint8)], tile=640)
    assert [(result.orig_shape, len(result)) for result in results] == [((5, 3), 0), ((300, 300), 0)]


def test_every_kind_of_source_gives_the_same_boxes(model, tmp_path):
    twelve_bit = np.rint(IMAGE * (4095 / 255)).astype(np.uint16)
    write_image(tmp_path / "照片 b.png", IMAGE)
    write_image(tmp_path / "a.png", twelve_bit)
    write_image(tmp_path / "bands.tif", np.dstack([twelve_bit, twelve_bit[..., 0]]))
    turned = Image.fromarray(np.rot90(IMAGE[..., ::-1]))
    exif = turned.getexif()
    exif[274] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    tensor = (torch.from_numpy(IMAGE).flip(2).permute(2, 0, 1)[None] + 0.25).clamp(max=255) / 255
    expected = model.predict(IMAGE, tile=256)[0].boxes.data
    paths = [tmp_path / "照片 b.png", tmp_path / "a.png"]
    for source, count in (
        (tmp_path, 4),
        (paths, 2),
        (twelve_bit, 1),
        (Image.fromarray(IMAGE[..., ::-1]), 1),
        (tensor, 1),
    ):
        results = list(model.predict(source, tile=256, stream=True))
        assert len(results) == count and all(torch.equal(result.boxes.data, expected) for result in results)
    assert [result.path for result in model.predict(paths, tile=256)] == list(map(str, paths))


@pytest.mark.parametrize("tile", ["auto", False])
def test_a_directory_gives_the_same_results_when_it_is_prefetched_as_on_cuda(model, tmp_path, tile):
    for index in range(3):
        write_image(tmp_path / f"{index}.png", IMAGE[: 128 + 32 * index, :160])
    expected = model.predict(tmp_path, tile=tile, **FULL)
    model.predictor.model.prefetch = True
    actual = model.predict(tmp_path, tile=tile, **FULL)
    assert [(r.path, r.boxes.data.tolist()) for r in actual] == [(r.path, r.boxes.data.tolist()) for r in expected]
    assert all(map(len, actual))


@pytest.mark.parametrize("tile", ["auto", False])
def test_a_list_with_an_unreadable_file_is_an_error_and_not_a_shorter_list(model, tmp_path, tile):
    paths = [tmp_path / f"{name}.jpg" for name in "abc"]
    for path in paths:
        write_image(path, IMAGE)
    assert [result.path for result in model.predict([*paths[::-1], IMAGE], tile=tile)][:3] == list(
        map(str, paths[::-1])
    )
    paths[1].write_bytes(paths[1].read_bytes()[:9000])
    for source in (paths, [*paths, IMAGE]):
        with pytest.raises(InputError, match=r"b\.jpg: truncated"):
            model.predict(source, tile=tile)


@pytest.mark.parametrize("arguments", [{}, {"fast": False}, {"augment": True}])
def test_a_twelve_bit_image_is_not_black_without_tiles(model, tmp_path, arguments):
    write_image(tmp_path / "deep.tif", twelve_bit := np.rint(IMAGE[:128, :128] * (4095 / 255)).astype(np.uint16))
    expected = read_image(tmp_path / "deep.tif")
    for source in (tmp_path, tmp_path / "deep.tif", twelve_bit, [tmp_path / "deep.tif", twelve_bit]):
        for result in model.predict(source, tile=False, **arguments):
            assert np.array_equal(result.orig_img, expected) and recall(result, BOXES[(BOXES < 128).all(1)]) > 0.6


def test_the_upstream_command_saves_images_text_and_crops_and_names_a_damaged_file(scene_detector, tmp_path, log):
    (tmp_path / "in").mkdir()
    write_image(tmp_path / "in/good.jpg", IMAGE)
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/good.jpg").read_bytes()[:9000])
    saving = "save save_txt save_crop"
    command = f"yolo predict model={scene_detector} tile=auto {saving} save_dir={tmp_path}/out source={tmp_path}/in"
    cfg.entrypoint(command)
    rows = np.loadtxt(tmp_path / "out/labels/good.txt")
    assert len(rows) == len(list((tmp_path / "out/crops").rglob("*.jpg"))) > 30 and rows[:, 1:].max() <= 1
    assert cv2.imread(str(tmp_path / "out/good.jpg")).shape == IMAGE.shape
    assert "cut.jpg: truncated" in log.text
    with pytest.raises(SystemExit, match="truncated"):
        cfg.entrypoint(f"{command}/cut.jpg")


@pytest.mark.parametrize("tracker", ["ultralytics-tracker.yaml", "tracktrack.yaml", "bytetrack.yaml", "botsort.yaml"])
def test_tracks_keep_their_ids_across_tile_boundaries(model, tmp_path, tracker):
    video = cv2.VideoWriter(str(tmp_path / "pan.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 192))
    for shift in range(6):
        video.write(np.ascontiguousarray(IMAGE[:192, shift : shift + 320]))
    video.release()
    results = model.track(tmp_path / "pan.avi", tile=128, tracker=tracker, save=True)
    first, last = (set(result.boxes.id.tolist()) for result in (results[1], results[-1]))
    assert len(results) == 6 and len(first) > 5 and len(first & last) >= 0.7 * len(first)


def test_tiled_tracking_follows_the_low_scoring_boxes_that_prediction_finds(model):
    for branch in model.model.model[-1].cv3:
        branch[-1].bias.data -= 1.5  # the scores of small objects in real images
    frames = [np.ascontiguousarray(IMAGE[:192, shift : shift + 320]) for shift in range(12)]
    predicted = model.predict(frames[-1], tile=128, agnostic_nms=True)[0].boxes
    tracked = [model.track(frame, tile=128, agnostic_nms=True, persist=True)[0].boxes for frame in frames][-1]
    assert (predicted.conf < 0.55).float().mean() > 0.4
    assert (box_iou(predicted.xyxy, tracked.xyxy).amax(1) > 0.5).float().mean() > 0.85


def test_a_tracker_that_needs_feature_maps_is_refused(model, tmp_path):
    YAML.save(tmp_path / "reid.yaml", YAML.load(check_yaml("botsort.yaml")) | {"with_reid": True})
    with pytest.raises(InputError, match="with_reid"):
        model.track(IMAGE, tracker=str(tmp_path / "reid.yaml"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"format": "onnx", "imgsz": (128, 192), "batch": 2},
        {"format": "onnx", "dynamic": True},
        {"format": "onnx", "nms": True, "imgsz": 128},
        {"format": "openvino", "imgsz": 128},
    ],
    ids=["fixed", "dynamic", "with-nms", "openvino"],
)
def test_exports_carry_the_training_scale_and_work_through_the_same_key(model, tmp_path, arguments):
    metadata.TilingMetadata(128, 0.5, True).store(model.model)
    model.model.pt_path = str(tmp_path / "scenes.pt")
    exported = YOLO(model.export(device="cpu", **arguments))
    doubled = cv2.resize(IMAGE, None, fx=2, fy=2)
    for more in ({}, {"tile": 96}):
        assert recall(exported.predict(doubled, device="cpu", **more)[0], BOXES * 2) > 0.85
    assert exported.predictor.detector.backend_info.tiling == (128, 0.5, True)
    plain, augmented = (exported.predict(doubled, device="cpu", augment=each, conf=0.1)[0] for each in (False, True))
    assert recall(augmented, BOXES * 2) > 0.85 and augmented.boxes.conf[0] != plain.boxes.conf[0]


@pytest.mark.parametrize("kind", ["nms-free", "nms-free export", "detr"])
def test_one_tile_gives_the_upstream_result_for_heads_without_nms(tmp_path, kind):
    name = "yolov8n-rtdetr.yaml" if kind == "detr" else "yolo26n.yaml"
    model = RTDETR(name) if kind == "detr" else YOLO(name)
    arguments = {"conf": 1e-6, "imgsz": 160, "max_det": 300, "verbose": False, **FULL}
    if kind != "detr":
        model.model.load_state_dict(build(name, nc=80).state_dict())
        arguments["nms"] = False
    if "export" in kind:
        model.model.pt_path = str(tmp_path / "free.pt")
        model = YOLO(model.export(format="onnx", imgsz=160, nms=False, simplify=False, device="cpu"))
    upstream, tiled = (
        model.predict(IMAGE[:160, :160], **arguments, **more)[0].boxes for more in ({}, {"tile": "auto"})
    )
    assert len(upstream) > 20 < len(tiled)
    assert torch.cdist(tiled.xyxy[:10], upstream.xyxy.clamp(0, 160), p=float("inf")).amin(1).max() < 0.01


@pytest.fixture
def orthomosaic(tmp_path, monkeypatch):
    """12-bit values in UTM zone 50 north, with the scene in one corner and no data elsewhere."""
    import rasterio

    monkeypatch.setattr(raster, "WINDOWED_READ_PIXELS", 1000)
    pixels = np.full((3, 1400, 1600), 65535, np.uint16)
    pixels[:, :352, :480] = np.rint(IMAGE[..., ::-1].transpose(2, 0, 1) * (4095 / 255))
    place = {"crs": "EPSG:32650", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 0), "nodata": 65535}
    with rasterio.open(
        tmp_path / "ortho.tif", "w", "GTiff", 1600, 1400, 3, dtype="uint16", tiled=True, **place
    ) as file:
        file.write(pixels)
    return tmp_path / "ortho.tif"


def test_a_large_tiff_is_read_by_window_without_its_blank_areas_and_gives_geojson(
    model, orthomosaic, tmp_path, monkeypatch
):
    monkeypatch.setattr(raster.Raster, "__array__", None)  # nothing may ask for the whole of it
    arguments = {"tile": 256, "geojson": True, "save_dir": str(tmp_path / "out")}
    (result,) = model.predict(orthomosaic, save=True, save_crop=True, **arguments)
    assert result.orig_shape == (1400, 1600) and recall(result) > 0.85 and result[:3].plot().ndim == 3
    assert np.array_equal(result.orig_img[10:50, 400:480], IMAGE[10:50, 400:480])
    (base, _) = model.predictor.config.planner.plan_levels((1600, 1400))
    assert (len(base.tiles), len(list(crop_tiles(result.orig_img, 0, [base])))) == (8 * 7, 6)

    features = json.loads((tmp_path / "out/ortho.geojson").read_text())["features"]
    assert [feature["properties"]["name"] for feature in features] == [model.names[int(c)] for c in result.boxes.cls]
    # The corner lies where the zone's central meridian, 117 E, meets the equator. A degree there has these lengths.
    left, top = result.boxes.xyxy[0, :2].tolist()
    corner = [117 + left * 0.1 / 0.9996 / 111_319.5, -top * 0.1 / 0.9996 / 110_574.3]
    assert features[0]["geometry"]["coordinates"][0][0] == pytest.approx(corner, abs=1e-8)

    write_image(tmp_path / "plain.tif", IMAGE)
    with pytest.raises(InputError, match=r"plain\.tif is not a georeferenced"):
        model.predict(tmp_path / "plain.tif", **arguments)


def test_a_truncated_large_tiff_is_an_error(model, orthomosaic):
    with open(shutil.copy(orthomosaic, orthomosaic.with_name("cut.tif")), "r+b") as file:
        file.truncate(orthomosaic.stat().st_size // 2)
    with pytest.raises(InputError, match=r"cut\.tif"):
        model.predict(file.name, tile=256)


def test_a_small_job_does_not_pay_for_importing_torchvision_or_sympy(scene_detector, scenes):
    images = str(scenes.parent / "images/val")
    script = f"""import sys, ultralytics
assert len(ultralytics.YOLO({str(scene_detector)!r}).predict({images!r}, tile="auto", device="cpu")[0].boxes)
assert not {{"torchvision", "sympy"}} & set(sys.modules)"""
    run("python", "-c", script)


def test_metadata_from_a_newer_release_is_refused(model):
    model.model.yaml[metadata.MODEL_KEY]["version"] += 1
    with pytest.raises(InputError, match="newer yolo_ext"):
        model.predict(IMAGE, tile="auto")
