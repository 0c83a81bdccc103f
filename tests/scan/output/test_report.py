import base64
import sys
from pathlib import Path
from urllib.request import url2pathname

import cv2
import numpy as np
import pytest
from browser import open_page
from scan.helpers import read_table, write_scene
from ultralytics import YOLO

from yolo_ext.scan.output.alerts import AlertRule
from yolo_ext.scan.output.crops import draw_crop
from yolo_ext.scan.output.report import ReportContext, select_crop_paths, write_report
from yolo_ext.scan.output.statistics import ScanStatistics
from yolo_ext.scan.results import ImageRecord
from yolo_ext.scan.source.exif import CaptureMetadata
from yolo_ext.scan.source.listing import SourceFile

MARKUP = "</script><img src=x onerror=alert(1)>"
RULE = AlertRule("ice:0.5", ["ice"], 0.25)


def make_record(path, score, time=None):
    return ImageRecord(
        SourceFile(path.encode(), 1, 0), "ok", None, (9, 9), CaptureMetadata(time), np.array([[0, 0, 9, 9, score, 0]])
    )


def write_page(directory, statistics):
    write_report(directory / "report.html", statistics, ReportContext(directory))
    return directory / "report.html"


def list_shown_paths(page):
    return page.locator("#alerts a").all_inner_texts()


def test_the_page_ranks_filters_and_keeps_names_as_text(run_scan, arguments, source, out, tmp_path):
    model = YOLO(arguments["model"])
    model.model.names = {0: MARKUP, 1: "覆冰", 2: "person"}
    model.save(tmp_path / "named.pt")
    unusual_name = "线路 #1&amp;" if sys.platform == "win32" else '线路 #1"><img src=x onerror=alert(1)>'
    write_scene(source / unusual_name / "a.jpg", 5, time="2026:01:15 08:30:00")
    write_scene(source / unusual_name / "b.jpg", 6, time="2026:03:02 09:00:00")
    (source / unusual_name / "c.jpg").write_bytes(b"bad")
    run_scan(model=tmp_path / "named.pt", alert="0,1")
    alerts = [row for row in read_table(out) if row["alert_score"]]
    ranked = [row["path"] for row in sorted(alerts, key=lambda row: -float(row["alert_score"]))]
    with open_page(out / "report.html") as page:
        assert list_shown_paths(page) == ranked and len(ranked) == 6
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 100).length") == 6
        assert MARKUP in page.inner_text("#classes") and f"{unusual_name}/c.jpg" in page.inner_text("#failures")
        links = page.evaluate("[...document.querySelectorAll('#alerts a')].map(a => new URL(a.href).pathname)")
        assert [Path(url2pathname(link)) for link in links] == [source / path for path in ranked]
        page.get_by_role("button", name=unusual_name).click()
        assert sorted(list_shown_paths(page)) == [f"{unusual_name}/a.jpg", f"{unusual_name}/b.jpg"]
        page.locator("#periods button").nth(1).click()
        assert list_shown_paths(page) == [f"{unusual_name}/b.jpg"]
        page.click("#clear")
        page.select_option("#class", label="覆冰")
        assert set(list_shown_paths(page)) == {row["path"] for row in alerts if row["count_覆冰"] != "0"}
        page.select_option("#class", "")
        page.fill("#search", "CAM1")
        assert list_shown_paths(page) == [path for path in ranked if path.startswith("cam1")]
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_page_stays_small_at_100000_images(tmp_path):
    days = (np.datetime64("2025-01-01") + np.arange(365)).astype(str)
    rows = (
        make_record(f"tower {i % 2000}/{i}.jpg", 0.5 + i / 200_000, f"{days[i % 365]} 08:00:00") for i in range(100_000)
    )
    statistics = ScanStatistics(rows, RULE)
    assert len(select_crop_paths(statistics)) <= 300
    write_page(tmp_path, statistics)
    assert (tmp_path / "report.html").stat().st_size < 10e6
    with open_page(tmp_path / "report.html") as page:
        assert page.locator("*").count() < 2000 and list_shown_paths(page)[0] == "tower 1999/99999.jpg"
        page.click("#alert-pages >> text=Next")
        assert page.inner_text("#alert-pages span") == "31\N{EN DASH}60 of 100,000"
        page.fill("#search", "tower 7/7.jpg")
        assert list_shown_paths(page) == ["tower 7/7.jpg"]


def test_class_table_lists_an_alert_class_without_detections(tmp_path):
    rule = AlertRule("nest,ice:0.5", ["ice", "nest", "tower"], 0.25)
    with open_page(
        write_page(tmp_path, ScanStatistics([make_record("a.jpg", 0.9), make_record("b.jpg", 0.3)], rule))
    ) as page:
        cells = [text.split() for text in page.locator("#classes tr").all_inner_texts()]
    assert cells == [["Class", "Alerts", "Images", "Boxes"], ["ice", "1", "2", "2"], ["nest", "0", "0", "0"]]


def test_chart_shows_every_alert_on_one_scale(tmp_path):
    flight = [make_record(f"flight/{i}.jpg", 0.9 if i < 6 else 0.3, "2026-01-01 08:00:00") for i in range(18)]
    no_alerts = [make_record(f"later/{i}.jpg", 0.3, "2026-01-01 09:00:00") for i in range(9)]
    undated = [make_record(f"undated/{i}.jpg", 0.9) for i in range(15)]
    with open_page(write_page(tmp_path, ScanStatistics([*flight, *no_alerts, *undated], RULE))) as page:
        bars = page.locator("#periods i").all()
        assert [bar.get_attribute("class") for bar in bars] == ["others", "alerts", "others", "alerts"]
        heights = np.array([bar.bounding_box()["height"] for bar in bars])
        np.testing.assert_allclose(heights / heights[0] * 12, [12, 6, 9, 15], rtol=0.01)
        assert "without one: 15, of which 15 with an alert" in page.inner_text("#legend")
        page.locator("#periods button").last.click()
        assert sorted(list_shown_paths(page)) == sorted(f"undated/{i}.jpg" for i in range(15))


def test_directory_with_low_scores_still_gets_a_crop():
    statistics = ScanStatistics(
        [*(make_record(f"many/{i}.jpg", 0.9) for i in range(500)), make_record("few/a.jpg", 0.5)], RULE
    )
    assert b"few/a.jpg" in select_crop_paths(statistics) and len(select_crop_paths(statistics)) == 121


def test_periods_use_one_clock_and_a_unit_that_fits():
    dated = [make_record("a.jpg", 0.9, "2026-01-01 08:10:00"), make_record("b.jpg", 0.3, "2026-01-01 08:50:00")]
    statistics = ScanStatistics([*dated, make_record("undated.jpg", 0.9)], RULE)
    counts = {period: (group.read_count, group.alert_count) for period, group in statistics.periods.items()}
    assert counts == {"2026-01-01 08": (2, 1), "undated": (1, 1)}
    assert list(ScanStatistics([make_record("undated.jpg", 0.9)], RULE).periods) == ["1970-01-01 00"]
    days = (np.datetime64("2025-01-01") + np.arange(730)).astype(str)
    assert len(ScanStatistics([make_record("a.jpg", 0.9, f"{day} 08:00:00") for day in days], RULE).periods) == 24


@pytest.mark.parametrize("box", [(900, 500, 920, 510), (0, 0, 30, 30), (1970, 970, 2000, 1000), (100, 100, 1900, 700)])
def test_drawn_box_surrounds_the_object(box):
    image = np.zeros((1000, 2000, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    crop = draw_crop(image, np.array([box], float))
    object_box, drawn_box = (cv2.boundingRect((crop[..., band] > 128).astype(np.uint8)) for band in (0, 2))
    assert object_box[2] > 20 and np.abs(np.subtract(object_box, drawn_box)).max() <= 8
    assert not image[..., 2].any() and crop.shape[0] <= 216 and crop.shape[1] <= 288


def test_a_changed_image_gets_a_new_crop(run_scan, source, out):
    def read_crops():
        parts = (out / "report.html").read_text("utf-8").split("data:image/jpeg;base64,")[1:]
        return {base64.b64decode(part.partition('"')[0]) for part in parts}

    run_scan()
    before = read_crops()
    write_scene(source / "cam0/00.jpg", 9)
    run_scan()
    assert len(read_crops()) == 4 and len(read_crops() & before) == 3
