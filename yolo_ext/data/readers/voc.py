"""Pascal VOC XML: one file to an image, with boxes in pixels."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from yolo_ext.data.annotations import check_object_count
from yolo_ext.data.readers.annotation import Annotation, Shape, class_name, make_rotated_box, numbers, stated_size
from yolo_ext.errors import InputError

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def read_voc(path: Path) -> Annotation | None:
    """Read one VOC file, or return None for XML of another kind. Objects marked `difficult` are kept."""
    data = path.read_bytes()
    try:  # expat decodes no multi-byte encoding, such as GBK, by itself
        declaration = _DECLARED_ENCODING.match(data)
        root = ElementTree.fromstring(data.decode(declaration[1].decode()) if declaration else data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not well-formed XML in UTF-8 or in its declared encoding: {error}") from error
    if root.tag.rpartition("}")[2] != "annotation":
        return None
    size = stated_size(root.findtext("{*}size/{*}width"), root.findtext("{*}size/{*}height"))
    annotation = Annotation(path, "voc", stated_wh=size)
    objects = root.findall(".//{*}object")
    check_object_count(len(objects), path)
    for element, where in zip(objects, _places(path, data, len(objects)), strict=True):
        with annotation.row(where):
            annotation.shapes.append(_parse_object(element, where))
    return annotation


def _parse_object(element: ElementTree.Element, where: str) -> Shape:
    name = class_name(element.findtext("{*}name"))
    if (rotated := element.find("{*}robndbox")) is not None:  # roLabelImg
        x, y, width, height, radians = numbers(rotated.findtext(f"{{*}}{tag}") for tag in _ROTATED_BOX_TAGS)
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return make_rotated_box(name, where, box, math.degrees(radians))
    left, top, right, bottom = numbers(element.findtext(f"{{*}}bndbox/{{*}}{tag}") for tag in _BOX_TAGS)
    attributes = {
        attribute.findtext("{*}name", "").strip(): attribute.findtext("{*}value")
        for attribute in element.iterfind(".//{*}attribute")
    }
    return make_rotated_box(name, where, (left, top, right, bottom), *numbers([attributes.get("rotation") or 0]))


def _places(path: Path, data: bytes, count: int) -> list[str]:
    """Name each object by its line, which ElementTree does not keep, or else by its position."""
    lines = [n for n, line in enumerate(data.splitlines(), 1) for _ in re.finditer(rb"<object[\s>/]", line + b" ")]
    if len(lines) == count:
        return [f"{path}:{line}" for line in lines]
    return [f"{path}, object {number}" for number in range(1, count + 1)]
