"""These start a real Ray, private to this machine."""

import ipaddress
import os
import time

import numpy as np
import psutil
import pytest
import support
from scan.helpers import build_command, fill_source, read_statuses, read_table, read_tables

from yolo_ext.errors import InputError
from yolo_ext.scan.results import ImageResult, ModelDescription
from yolo_ext.scan.workers import cluster
from yolo_ext.scan.workers.cluster import WorkerCluster, WorkerResources, plan_workers
from yolo_ext.scan.workers.ray_connection import connect_ray


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-these-tests")  # or Ray writes one into the home directory
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    monkeypatch.setattr(cluster, "plan_workers", lambda *arguments: plan_workers(*arguments)[:2])
    return pytest.importorskip("ray")


def assert_private():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for each in psutil.net_connections() if each.pid in {process.pid for process in processes}]
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    commands = [" ".join(process.as_dict(["cmdline"])["cmdline"] or []) for process in psutil.Process().children()]
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)  # it would query cloud metadata services


def test_killed_worker_loses_and_duplicates_no_result(ray, run_scan, source, out, tmp_path, monkeypatch):
    fill_source(source, 20)
    (source / "bad.jpg").write_bytes(b"bad")
    original_submit, batches = WorkerCluster._submit_images, []

    def submit_and_kill(self, paths):
        batches.append(paths)
        if len(batches) != 2:
            return original_submit(self, paths)
        assert_private()
        worker = psutil.Process(ray.get(self._idle[0].actor.__ray_call__.remote(lambda _: os.getpid())))
        worker.suspend()  # so that it cannot finish the batch first
        original_submit(self, paths)
        worker.kill()

    monkeypatch.setattr(WorkerCluster, "_submit_images", submit_and_kill)
    summary = run_scan(ray="local")
    assert (summary.read, summary.failed, summary.scanned) == (20, 1, 21) and not ray.is_initialized()
    assert all([path] in batches for path in batches[1])
    run_scan(out=tmp_path / "without-ray")
    assert read_tables(out) == read_tables(tmp_path / "without-ray")


def test_scan_joins_a_running_cluster(ray, run_scan, arguments, out, tmp_path, monkeypatch):
    class CrashingActor:
        def load_model(self, source, settings):
            if settings.arguments["conf"] == 0.5:
                raise InputError("this node lacks something")
            return ModelDescription(["car"], {"precision": "float32"}, "float32")

        def scan_images(self, paths):
            if b"cam0/02.jpg" in paths:
                os._exit(1)
            return [ImageResult(path, boxes=np.zeros((0, 6))) for path in paths]

    run_scan(out=tmp_path / "without-ray")
    with connect_ray("local"):
        address = ray.get_runtime_context().gcs_address
        command = ["yolo-ext", *build_command(arguments | {"ray": address})]
        home = tmp_path / "second-machine"
        environment = {"HOME": str(home), "USERPROFILE": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        token_file = home / ".ray/auth_token"
        token_file.parent.mkdir(parents=True)
        with monkeypatch.context() as patch:
            token = os.environ["RAY_AUTH_TOKEN"]
            patch.delenv("RAY_AUTH_TOKEN")
            for next_token in ("token-of-another-cluster", token):  # the first attempt has no token file
                refused = support.run(*command, check=False, **environment)
                assert refused.returncode == 1 and "does not have the cluster's token" in refused.stdout
                assert "Traceback" not in refused.stdout and not out.exists()
                token_file.write_text(next_token)
            support.run(*command, **environment)
        assert read_tables(out) == read_tables(tmp_path / "without-ray")

        monkeypatch.setattr(cluster, "WorkerActor", CrashingActor)
        summary = run_scan(ray="auto", out=tmp_path / "fatal")
        assert summary.read == 3 and read_statuses(tmp_path / "fatal")["cam0/02.jpg"] == "error"
        for changes, message in [({"conf": 0.5, "ray": "auto"}, "lacks something"), ({"ray": "local"}, "already")]:
            with pytest.raises(InputError, match=message):
                run_scan(out=tmp_path / "refused", **changes)
        assert ray.is_initialized()


def test_unlike_workers_share_one_precision(ray, run_scan, source, out, tmp_path, monkeypatch, capsys):
    """The actors simulate two kinds of node. Each returns one box, whose score encodes its precision."""
    scores = {"bfloat16": 0.5, "float32": 0.75}

    class SimulatedActor:
        def load_model(self, source, settings):
            has_bf16 = not ray.get_runtime_context().get_assigned_resources().get("CPU")
            self.precision = "bfloat16" if has_bf16 and settings.overrides.get("quantize") != 32 else "float32"
            config = {"precision": self.precision, "iou": 0.6, "max_det": 10}
            settings.check_config(config)
            return ModelDescription(["car"], config, self.precision)

        def scan_images(self, paths):
            time.sleep(0.02)  # so that every worker gets images
            return [ImageResult(path, boxes=np.array([[0, 0, 9, 9, scores[self.precision], 0]])) for path in paths]

    def scan_scores(workers, output_directory):
        monkeypatch.setattr(cluster, "plan_workers", lambda *_: workers)
        run_scan(ray="auto", out=output_directory)
        return [float(row["alert_score"]) for row in read_table(output_directory)]

    def wait_for_every_worker(self):
        while self._busy:
            self._collect_results()
        return original_wait(self)

    bfloat16_worker, float32_worker = WorkerResources(0, 0), WorkerResources(1, 0)
    original_wait = WorkerCluster._wait_for_worker
    monkeypatch.setattr(cluster, "WorkerActor", SimulatedActor)
    monkeypatch.setattr(cluster, "_IMAGES_PER_CALL", 1)
    with connect_ray("local"):
        assert scan_scores([bfloat16_worker, float32_worker], out) == [0.75] * 4
        assert scan_scores([bfloat16_worker], tmp_path / "bfloat16") == [0.5] * 4
        fill_source(source / "new", 4)
        assert scan_scores([bfloat16_worker], out) == [0.75] * 8
        with pytest.raises(InputError, match="with precision=bfloat16, but this run resolves to precision=float32"):
            scan_scores([float32_worker], tmp_path / "bfloat16")
        monkeypatch.setattr(WorkerCluster, "_wait_for_worker", wait_for_every_worker)
        assert scan_scores([float32_worker, bfloat16_worker], tmp_path / "bfloat16") == [0.5] * 8
    assert capsys.readouterr().err.count("A Ray worker is not used") == 1


def test_device_index_is_rejected(ray, run_scan):
    with pytest.raises(InputError, match="cpu or cuda"):
        run_scan(ray="local", device="0")


@pytest.mark.parametrize(
    ("device", "threads", "expected"),
    [
        (None, None, [WorkerResources(4, 1), WorkerResources(4, 1), WorkerResources(4, 0), WorkerResources(2, 0)]),
        ("cuda", 8, [WorkerResources(6, 1), WorkerResources(6, 1)]),
        ("cpu", 6, [WorkerResources(6, 0), WorkerResources(6, 0), WorkerResources(2, 0)]),
    ],
)
def test_workers_fit_their_nodes(device, threads, expected):
    assert plan_workers([{"CPU": 12.0, "GPU": 2.0}, {"CPU": 2.0}, {"memory": 1e9}], device, threads) == expected
