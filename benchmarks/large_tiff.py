"""Time and peak memory of the whole `yolo predict tile=auto` command on a synthetic orthomosaic (Linux).

python benchmarks/large_tiff.py model.pt [side]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import in_new_process, peak_gb, print_table

BLOCK = 1024


def write_orthomosaic(path: Path, side: int) -> None:
    """One scene, repeated. The corner below the diagonal has no data, as around a real flight."""
    import rasterio

    from yolo_ext.data.synthetic import draw_scene

    scene = draw_scene(np.random.default_rng(0), (BLOCK, BLOCK))[0][..., ::-1].clip(1).transpose(2, 0, 1)
    place = {"crs": "EPSG:32650", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 3_400_000), "nodata": 0}
    layout = {"dtype": "uint8", "tiled": True, "compress": "lzw", "BIGTIFF": "YES"}
    with rasterio.open(path, "w", "GTiff", side, side, 3, **layout, **place) as file:
        for top in range(0, side, BLOCK):
            for left in range(max(0, top - side // 2 // BLOCK * BLOCK), side, BLOCK):
                part = scene[:, : side - top, : side - left]
                file.write(part, window=((top, top + part.shape[1]), (left, left + part.shape[2])))


def predict(weights: str, image: Path) -> tuple[int, float]:
    from ultralytics.cfg import entrypoint

    out = image.with_name("out")
    entrypoint(f"yolo predict model={weights} source={image} tile=auto geojson=True save save_dir={out} device=cpu")
    return (out / "ortho.geojson").read_text().count('"Polygon"'), peak_gb("cpu")


if __name__ == "__main__":
    side = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_orthomosaic, Path(folder, "ortho.tif"), side)
        start = time.perf_counter()
        row = (*in_new_process(predict, sys.argv[1], Path(folder, "ortho.tif")), time.perf_counter() - start)
    print_table(f"{side} x {side} px", ("boxes", "peak memory, GB", "seconds"), [row])
