"""The pixel rule, on synthetic images."""

import cv2
import numpy as np
import pytest

from yolo_ext.io.pixels import Levels, estimate_levels, to_bgr8

NOISE = np.random.default_rng(0).normal(128, 150, (30, 40, 3))
SCENE = cv2.resize(NOISE, (320, 240)).clip(1, 255).round().astype(np.uint8)


def get_max_error(pixels, expected=SCENE):
    return np.abs(to_bgr8(pixels).astype(int) - expected).max()


@pytest.mark.parametrize("exposure", [1, 0.55])
@pytest.mark.parametrize(
    ("dtype", "full_scale"),
    [
        *((np.uint16, scale) for scale in (255, 1023, 4095, 16383, 65535)),
        (np.int16, 1023),
        (np.int64, 255),
        (np.float16, 1),
        (np.float32, 1),
        (np.float32, 255),
        (np.float64, 4095),
    ],
)
def test_every_depth_gives_the_8_bit_image(dtype, full_scale, exposure):
    expected = np.rint(SCENE * float(exposure))
    values = expected / 255 * full_scale
    assert get_max_error((values if full_scale == 1 else np.rint(values)).astype(dtype), expected) == 0


@pytest.mark.parametrize("expected", [SCENE // 100, SCENE // 8 + 220, np.full_like(SCENE, 160)])
def test_8_bit_values_are_kept_in_any_integer_type(expected):
    assert get_max_error(expected.astype(np.uint16), expected) == 0


@pytest.mark.parametrize(
    ("dtype", "darkest", "brightest"),
    [
        (np.uint16, 51_200, 52_220),
        (np.uint16, 7000, 9000),
        (np.int16, -400, 350),
        (np.float32, -30, -5),
        (np.float32, -12, 8),
        (np.float32, 255, 290),
        (np.float32, 0, 40),
        (np.float32, 15, 35),
        (np.float64, 0, 1e-6),
    ],
)
def test_thermal_values_are_stretched(dtype, darkest, brightest):
    assert get_max_error((darkest + SCENE / 255 * (brightest - darkest)).astype(dtype)) <= 2


@pytest.mark.parametrize("offset", [0, 51_200])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [(np.uint16, 65535), (np.uint16, 0), (np.int32, -(2**31)), (np.float64, -1.7e308)]
    + [(np.float32, fill) for fill in (3.4e38, -3.4e38, np.nan, np.inf, -9999)],
)
def test_an_undeclared_border_takes_no_part_in_the_levels(dtype, fill, offset):
    clean = SCENE.astype(dtype) * 4 + offset
    image = to_bgr8(np.pad(clean, ((60, 60), (60, 60), (0, 0)), constant_values=fill))
    assert np.array_equal(image[60:-60, 60:-60], to_bgr8(clean))
    assert (image[:60] == (255 if fill == 65535 else 0)).all()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (4, 0), (4, 51_200)])
@pytest.mark.parametrize("outlier", [3, 1023, 1024, 60_000])
def test_one_outlier_changes_no_other_pixel(dtype, gain, offset, outlier):
    clean = SCENE.astype(dtype) * gain + offset
    changed = clean.copy()
    changed[0, 0] = outlier
    assert np.array_equal(to_bgr8(changed)[1:], to_bgr8(clean)[1:])


def get_max_jump(samples, probe):
    """Return the largest change of the `probe` values' grey levels between consecutive samples."""
    levels = np.array([estimate_levels(sample) for sample in samples])
    grey = (255 * (probe - levels[:, :1]) / (levels[:, 1:] - levels[:, :1])).clip(0, 255)
    return np.abs(np.diff(grey, axis=0)).max()


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_levels_are_continuous_in_gain_and_offset(dtype):
    ramp = np.linspace(0, 1, 200)
    gains = np.geomspace(0.01 if dtype == np.float32 else 100, 200_000, 3000)[:, None]  # steps of 0.6% or less
    spans = (0.5, 30, 200, 3000) if dtype == np.float32 else (200, 3000)
    frames = [ramp * gains] + [(ramp + np.linspace(-1.5, 4, 2000)[:, None]) * span for span in spans]
    for values in frames:
        assert get_max_jump(values.astype(dtype), values[:, 10:-10]) < 7


def test_levels_are_continuous_in_the_size_of_a_hot_area():
    clean = np.random.default_rng(0).integers(51_200, 52_220, 80_000).astype(np.uint16)
    samples = (np.where(np.arange(len(clean)) < count, 64_000, clean) for count in range(0, 1000, 2))
    assert get_max_jump(samples, clean[:200]) < 3


def test_a_small_object_on_a_constant_background_is_visible():
    pixels = np.full((200, 200), 52_000, np.uint16)
    pixels[0, :3] = 52_100, 51_900, 52_001
    assert to_bgr8(pixels)[0, :4, 0].tolist() == pytest.approx([255, 0, 132, 128], abs=1)


@pytest.mark.parametrize("seed", range(20))
def test_any_array_keeps_its_shape_and_the_order_of_its_values(seed):
    random = np.random.default_rng(seed)
    dtype = random.choice(["int8", "uint16", ">i2", "int64", "float16", "float32", "float64", "bool"])
    values = np.sort(random.normal(random.normal(0, 20), 10 ** random.uniform(-3, 1), random.integers(1, 40)))
    pixels = np.sort(values.astype(int).astype(dtype) if dtype == "uint16" else values.astype(dtype))[None]
    with np.errstate(all="raise", under="ignore"):
        image = to_bgr8(pixels)
    assert image.shape == (*pixels.shape, 3) and (np.diff(image[0, :, 0].astype(int)) >= 0).all()


def test_given_levels_scale_a_window():
    assert to_bgr8(np.full((4, 4), 160, np.uint16), Levels(0, 4095))[0, 0].tolist() == [10] * 3
