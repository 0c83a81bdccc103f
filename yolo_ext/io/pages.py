"""Self-contained HTML pages: one base template, with every value escaped and every image embedded."""

import base64
from pathlib import Path

import cv2
import jinja2
import numpy as np


def render_template(template_path: str | Path, **context: object) -> str:
    """Fill a Jinja2 template, which may extend `base.html` (blocks `title`, `style`, `body`) or include a sibling.

    The result always encodes as UTF-8: the invalid bytes of a badly encoded file name are shown as escapes.
    """
    template_path = Path(template_path)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template_path.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template_path.name).render(context).encode(errors="backslashreplace").decode()


def make_jpeg_uri(image: np.ndarray, quality: int = 80) -> str:
    """Return a uint8 BGR image as the `src` of an `<img>`."""
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(data.data).decode()}"
