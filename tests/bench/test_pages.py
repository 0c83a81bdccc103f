import numpy as np
import pytest
from browser import open_page

from yolo_ext.io.pages import make_jpeg_uri, render_template


def write_page(directory, body, **context):
    (directory / "page.html").write_text(f'{{% extends "base.html" %}}{{% block body %}}{body}{{% endblock %}}')
    (directory / "out.html").write_text(render_template(directory / "page.html", **context), encoding="utf-8")
    return directory / "out.html"


def test_text_stays_text_and_images_are_embedded(tmp_path):
    name = '<img src=x onerror="alert(1)">覆冰'
    uri = make_jpeg_uri(np.zeros((20, 30, 3), np.uint8))
    path = write_page(tmp_path, '<p>{{ name }}</p><img src="{{ uri }}">', name=name + "\udcff", uri=uri)
    with open_page(path) as page:
        assert page.inner_text("p") == name + "\\udcff"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [30]


def test_the_browser_check_fails_a_page_that_needs_another_file(tmp_path):
    (tmp_path / "page.html").write_text('<img src="sibling.png">')
    with pytest.raises(AssertionError, match=r"sibling\.png"), open_page(tmp_path / "page.html"):
        pass
