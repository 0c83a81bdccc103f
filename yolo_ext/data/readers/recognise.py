"""Choosing the reader for a label file by what it holds."""

import json
from pathlib import Path

from yolo_ext.data.annotations import DataWarning
from yolo_ext.data.readers import visdrone
from yolo_ext.data.readers.annotation import Annotation, read_text
from yolo_ext.data.readers.coco import read_coco
from yolo_ext.data.readers.labelme import read_labelme
from yolo_ext.data.readers.voc import read_voc
from yolo_ext.data.readers.yolo import read_yolo
from yolo_ext.errors import InputError

FORMAT_SUFFIXES = {"yolo": ".txt", "visdrone": ".txt", "voc": ".xml", "coco": ".json", "labelme": ".json"}
LOOKED_FOR = (
    "YOLO .txt, VisDrone .txt, Pascal VOC .xml and LabelMe .json files with the stem of an image, "
    "and COCO .json files that list images"
)


def read_label_file(path: Path, warnings: list[DataWarning], keypoint_columns: int = 0) -> list[Annotation]:
    """Read a .txt, .xml or .json file. The list is empty when the file holds something other than labels.

    Raises:
        InputError: The file as a whole cannot be read.
    """
    suffix = path.suffix.lower()
    if suffix == ".txt":
        is_visdrone = visdrone.ROW.search(read_text(path))
        return [visdrone.read_visdrone(path) if is_visdrone else read_yolo(path, keypoint_columns)]
    if not path.read_bytes().strip():
        raise InputError(f"{path}: the file is empty, so its export failed. Export it again, or delete it")
    if suffix == ".xml":
        return [annotation] if (annotation := read_voc(path)) else []
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid UTF-8 JSON: {error}") from error
    if not isinstance(document, dict):
        return []
    if isinstance(document.get("shapes"), list):
        return [read_labelme(path, document)]
    if "categories" in document and all(isinstance(document.get(key), list) for key in ("images", "annotations")):
        return read_coco(path, document, warnings)
    return []
