import io
import shlex
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import pytest
from data.samples import format_visdrone, make_image, read_splits, write_file

from yolo_ext.data.download import fetch_visdrone
from yolo_ext.errors import InputError
from yolo_ext.io.directories import MARKER
from yolo_ext.io.output import lock_directory

EXPECTED = {"train": "train", "val": "val", "test-dev": "test"}


def make_archive(seed, split):
    top = "" if split == "test-dev" else f"VisDrone2019-DET-{split}/"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as opened:
        opened.writestr(f"{top}images/{split}.jpg", cv2.imencode(".jpg", make_image(seed))[1].tobytes())
        opened.writestr(f"{top}annotations/{split}.txt", format_visdrone())
        opened.writestr("../../../escaped.md", "outside")
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        body, status = self.server.files[self.path], 200
        if self.server.accepts_ranges and "Range" in self.headers:
            body = body[int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")) :]
            status = 206 if body else 416
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        body = body[: len(body) // 2] if self.path == self.server.truncated_path else body
        self.server.byte_count += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {
            f"/VisDrone2019-DET-{split}.zip": make_archive(seed, split) for seed, split in enumerate(EXPECTED)
        }
        server.urls = [f"http://127.0.0.1:{server.server_port}{name}" for name in server.files]
        server.requested_paths, server.truncated_path = [], None
        server.accepts_ranges, server.byte_count = True, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_download_prepares_once_and_leaves_nothing_else(server, tmp_path):
    for _ in range(2):
        assert read_splits(fetch_visdrone(tmp_path / "visdrone", server.urls)) == EXPECTED
    assert server.requested_paths == list(server.files)
    assert [entry.name for entry in tmp_path.iterdir()] == ["visdrone"]


@pytest.mark.parametrize("fault", ["truncated", "web page", "damaged"])
def test_a_second_attempt_fetches_only_what_failed(server, tmp_path, fault):
    train, val, test = server.files
    valid_body = server.files[val]
    server.truncated_path = val if fault == "truncated" else None
    server.files[val] = {
        "truncated": valid_body,
        "web page": b"<html>",
        "damaged": valid_body[:200] + bytes(50) + valid_body[250:],
    }[fault]
    with pytest.raises(InputError, match="DET-val"):
        fetch_visdrone(tmp_path / "visdrone", server.urls)
    assert not (tmp_path / "visdrone").exists()
    server.truncated_path, server.files[val] = None, valid_body
    assert read_splits(fetch_visdrone(tmp_path / "visdrone", server.urls)) == EXPECTED
    assert sorted(server.requested_paths) == sorted([train, val, val, test])


@pytest.mark.parametrize("accepts_ranges", [True, False])
def test_an_interrupted_download_continues_where_the_server_allows(server, tmp_path, accepts_ranges):
    server.truncated_path, server.accepts_ranges = next(iter(server.files)), accepts_ranges
    for _ in range(2):
        with pytest.raises(InputError, match="bytes early"):
            fetch_visdrone(tmp_path / "visdrone", server.urls)
    repeated_bytes = 0 if accepts_ranges else 2 * (len(server.files[server.truncated_path]) // 2)
    server.truncated_path = None
    assert read_splits(fetch_visdrone(tmp_path / "visdrone", server.urls)) == EXPECTED
    assert server.byte_count == sum(map(len, server.files.values())) + repeated_bytes
    assert [entry.name for entry in tmp_path.iterdir()] == ["visdrone"]


def test_a_complete_partial_file_is_not_downloaded_again(server, tmp_path):
    write_file(tmp_path / "visdrone.download" / MARKER, "")
    for name, body in server.files.items():
        write_file(tmp_path / "visdrone.download" / f"{name[1:]}.part", body)
    assert read_splits(fetch_visdrone(tmp_path / "visdrone", server.urls)) == EXPECTED
    assert server.byte_count == 0


def test_an_archive_that_changed_between_attempts_is_downloaded_again(server, tmp_path):
    server.truncated_path = name = next(iter(server.files))
    with pytest.raises(InputError, match="bytes early"):
        fetch_visdrone(tmp_path / "visdrone", server.urls)
    server.truncated_path, server.files[name] = None, make_archive(7, "train")
    with pytest.raises(InputError, match="damaged"):
        fetch_visdrone(tmp_path / "visdrone", server.urls)
    assert read_splits(fetch_visdrone(tmp_path / "visdrone", server.urls)) == EXPECTED


def test_a_concurrent_download_is_refused(server, tmp_path):
    work_directory = write_file(tmp_path / "visdrone.download" / MARKER, "").parent
    unpacked_file = write_file(work_directory / "unpacked" / "a.txt", "in use")
    with lock_directory(work_directory), pytest.raises(InputError, match="Another command"):
        fetch_visdrone(tmp_path / "visdrone", server.urls)
    assert unpacked_file.exists() and not server.requested_paths


def test_offline_gives_the_command_to_type(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as raised:
        fetch_visdrone(tmp_path / "my sets" / "visdrone", server.urls)
    words = shlex.split(str(raised.value).splitlines()[-1])
    assert words[:2] == ["yolo-ext", "prepare"] and words[3] == f"out={tmp_path / 'my sets' / 'visdrone'}"
    assert not list((tmp_path / "my sets").iterdir())


@pytest.mark.parametrize("directory_name", ["visdrone", "visdrone.download"])
def test_a_foreign_directory_is_refused_before_downloading(server, tmp_path, directory_name):
    mine = write_file(tmp_path / directory_name / "notes.txt", "mine")
    with pytest.raises(InputError, match="did not write"):
        fetch_visdrone(tmp_path / "visdrone", server.urls)
    assert mine.exists() and not server.requested_paths


def test_an_http_error_is_named_and_its_body_is_not_stored(server, tmp_path):
    with pytest.raises(InputError, match="404"):
        fetch_visdrone(tmp_path / "visdrone", [f"{server.urls[0]}.missing"])
    assert not list(tmp_path.iterdir())
