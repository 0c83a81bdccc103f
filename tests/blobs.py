"""Small synthetic sources of masks and of attributes."""

import cv2
import numpy as np


def blob(seed, size_wh=(72, 56)):
    """A noisy picture with a red ellipse, and the ellipse as a mask of 0 and 1."""
    rng = np.random.default_rng(seed)
    mask = np.zeros(size_wh[::-1], np.uint8)
    centre, axes = (rng.uniform(*limits, 2) * size_wh for limits in ((0.3, 0.7), (0.15, 0.3)))
    cv2.ellipse(mask, tuple(centre.astype(int)), tuple(axes.astype(int)), rng.uniform(0, 180), 0, 360, 1, -1)
    mask = cv2.medianBlur(mask, 3)
    image = cv2.resize(rng.integers(0, 120, (8, 8, 3), np.uint8), size_wh) + rng.integers(
        0, 20, (*mask.shape, 3), np.uint8
    )
    image[mask > 0, 2] = 230
    return image, mask


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels)
    return path


def write_masks(root, count=6, image="images/{}.png", mask="masks/{}.png"):
    for i in range(count):
        pixels, truth = blob(i, (72 + 8 * (i % 2), 56))
        save(root / image.format(i), pixels)
        save(root / mask.format(i), truth * 255)
    return root


def write_scans(root, count=8):
    """Scans named scan0.png... whose `green` and `blue` can be seen. Returns them; the last one's blue is unknown."""
    rows = [[i % 2, i // 2 % 2] for i in range(count)]
    for i, (green, blue) in enumerate(rows):
        save(root / f"scan{i}.png", blob(i)[0] + np.array([110 * blue, 110 * green, 0], np.uint8))
    rows[-1][1] = -1
    lines = [f"scan{i}.png,{green},{'' if blue < 0 else blue}\n" for i, (green, blue) in enumerate(rows)]
    (root / "table.csv").write_text("image,green,blue\n" + "".join(lines))
    return rows
