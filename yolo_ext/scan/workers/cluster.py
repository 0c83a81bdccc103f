"""Distributes a scan over Ray. Only this process writes the store, so no result is lost or duplicated."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from yolo_ext import host, telemetry
from yolo_ext.errors import InputError
from yolo_ext.scan.results import ImageResult, ModelDescription
from yolo_ext.scan.settings import ConfigMismatchError, ScanSettings
from yolo_ext.scan.workers.host_state import track_environment
from yolo_ext.scan.workers.ray_connection import connect_ray
from yolo_ext.scan.workers.worker import OnLoad, ScanWorker

_DEFAULT_THREADS = 4  # of a worker. Each holds its own torch, of some hundreds of megabytes
_IMAGES_PER_CALL = 8
_MAX_ATTEMPTS = 3
_START_TIMEOUT_SECONDS = 30  # that a first run waits for the other workers, which a busy cluster may never schedule


class WorkerResources(NamedTuple):
    cpu_count: int
    gpu_count: int


def plan_workers(
    nodes: Iterable[Mapping[str, float]], device: str | None, threads: int | None
) -> list[WorkerResources]:
    """Return one worker for each GPU of each node, and more for the remaining cores."""
    workers = []
    for node in nodes:
        cpu_count, gpu_count = int(node.get("CPU", 0)), 0 if device == "cpu" else int(node.get("GPU", 0))
        if gpu_count:
            cpus_per_worker = min(threads or _DEFAULT_THREADS, cpu_count // gpu_count)
            workers += [WorkerResources(cpus_per_worker, 1)] * gpu_count
            cpu_count -= cpus_per_worker * gpu_count
        if cpu_count and device != "cuda":
            cpus_per_worker = min(threads or _DEFAULT_THREADS, cpu_count)
            workers += [WorkerResources(cpus_per_worker, 0)] * (cpu_count // cpus_per_worker)
    return workers


class WorkerActor:
    """The Ray actor around a `ScanWorker`."""

    def load_model(self, source: Path, settings: ScanSettings) -> ModelDescription:
        for path in (source, settings.model):
            if not path.exists():
                raise InputError(f"A node of the Ray cluster does not see {path}. Mount it at that path on every node.")
        host.claim_process()  # the process belongs to this worker alone
        telemetry.disable_telemetry()
        self._worker = ScanWorker(source, settings)
        return self._worker.load_model()

    def scan_images(self, paths: list[bytes]) -> list[ImageResult]:
        return list(self._worker.scan_images(paths))


class _WorkerState(NamedTuple):
    actor: Any
    resources: WorkerResources
    failed_start_count: int = 0
    description: ModelDescription | None = None  # None while it loads the model
    paths: tuple[bytes, ...] = ()  # of its last call


class WorkerCluster(ExitStack):
    """Connects when it is first needed, and kills its workers on exit. The arguments are those of `ScanWorker`.

    Every worker that gets images has the same configuration. One that cannot have it is stopped.
    """

    def __init__(self, address: str, source: Path, settings: ScanSettings, on_load: OnLoad) -> None:
        super().__init__()
        if not find_spec("ray"):
            raise InputError("ray= needs Ray: pip install ray (the extra `ray`)")
        if settings.arguments.get("device") not in (None, "cpu", "cuda"):
            raise InputError("With ray=, device= is cpu or cuda, since Ray assigns the GPUs. Omit it to use both.")
        self._address, self._source, self._settings, self._on_load = address, source, settings, on_load
        self._description: ModelDescription | None = None
        self._busy: dict[Any, _WorkerState] = {}  # by the object reference of the pending call
        self._idle: deque[_WorkerState] = deque()
        self._retry_paths: deque[bytes] = deque()
        self._crash_counts: Counter[bytes] = Counter()

    def load_model(self) -> ModelDescription:
        """Start the workers unless they are started, and wait until one is ready."""
        if not self._description:
            self._start_workers()
            if not self._settings.stored_config:
                self._select_config()
            self._description = self._wait_for_worker()
            self._on_load(self._description)
        return self._description

    def scan_images(self, paths: Iterable[bytes]) -> Iterator[ImageResult]:
        """Yield one result for each path, in any order. Only a worker that has loaded the model gets images."""
        self.load_model()
        paths = iter(paths)
        batch = list(islice(paths, _IMAGES_PER_CALL))
        while batch or self._retry_paths or any(worker.paths for worker in self._busy.values()):
            if self._idle and self._retry_paths:
                self._submit_images([self._retry_paths.popleft()])  # alone, so that a crash identifies the image
            elif self._idle and batch:
                self._submit_images(batch)
                batch = list(islice(paths, _IMAGES_PER_CALL))
            else:
                yield from self._collect_results()

    def _start_workers(self) -> None:
        with track_environment(self):
            import ray

            self.enter_context(connect_ray(self._address))
        self.callback(self._kill_workers)
        nodes, arguments = [node["Resources"] for node in ray.nodes() if node["Alive"]], self._settings.arguments
        for resources in plan_workers(nodes, arguments.get("device"), arguments.get("threads")):
            self._start_worker(resources)
        if not self._busy:
            raise InputError(f"ray={self._address} has no {'GPU' if arguments.get('device') == 'cuda' else 'CPU'}.")

    def _kill_workers(self) -> None:
        import ray

        for worker in (*self._busy.values(), *self._idle):
            ray.kill(worker.actor)

    def _start_worker(self, resources: WorkerResources, failed_start_count: int = 0) -> None:
        import ray

        actor = ray.remote(WorkerActor).options(num_cpus=resources.cpu_count, num_gpus=resources.gpu_count).remote()
        self._submit_loading(_WorkerState(actor, resources, failed_start_count))

    def _wait_for_worker(self) -> ModelDescription:
        while not (self._idle and (description := self._idle[0].description)):
            self._collect_results()
        return description

    def _select_config(self) -> None:
        """Set the configuration of a first run: that of the workers, in float32 if their precisions differ."""
        import ray

        config, deadline = self._wait_for_worker().config, time.monotonic() + _START_TIMEOUT_SECONDS
        while self._busy and ray.wait(list(self._busy), timeout=max(0, deadline - time.monotonic()))[0]:
            self._collect_results()
        workers, self._idle = self._idle, deque()
        if len({worker.description.config["precision"] for worker in workers if worker.description}) > 1:
            config = {**config, "precision": "float32"}
        self._settings = replace(self._settings, stored_config=config)
        for worker in workers:
            self._admit_worker(worker)

    def _admit_worker(self, worker: _WorkerState) -> None:
        """Mark a loaded worker as idle, or have it load again if it did so before `stored_config` was set."""
        assert worker.description
        try:
            self._settings.check_config(worker.description.config)
        except ConfigMismatchError:
            self._submit_loading(worker)
        else:
            self._idle.append(worker)

    def _submit_loading(self, worker: _WorkerState) -> None:
        cpu_count, gpu_count = worker.resources
        machine = {"device": "0" if gpu_count else "cpu", "threads": max(1, cpu_count)}  # Ray shows it one GPU
        settings = replace(self._settings, arguments={**self._settings.arguments, **machine})
        self._busy[worker.actor.load_model.remote(self._source, settings)] = worker._replace(description=None)

    def _submit_images(self, paths: list[bytes]) -> None:
        worker = self._idle.popleft()
        self._busy[worker.actor.scan_images.remote(paths)] = worker._replace(paths=tuple(paths))

    def _collect_results(self) -> list[ImageResult]:
        """Wait for one call to end, and return the results that are then final."""
        import ray

        (reference,), _ = ray.wait(list(self._busy))
        worker = self._busy.pop(reference)
        try:
            value = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            ray.kill(worker.actor)
            if not (isinstance(error.cause, ConfigMismatchError) and (self._busy or self._idle)):
                raise error.cause from None
            print(f"A Ray worker is not used. {error.cause}", file=sys.stderr)
            return []
        except ray.exceptions.RayError as error:
            ray.kill(worker.actor)
            return self._replace_worker(worker, error)
        if not worker.paths:
            self._admit_worker(worker._replace(description=value))
            return []
        self._idle.append(worker._replace(paths=()))
        return list(value)

    def _replace_worker(self, worker: _WorkerState, error: Exception) -> list[ImageResult]:
        """Replace a dead worker and queue its images again. Returns an error for each that reached `_MAX_ATTEMPTS`."""
        failed_start_count = 0 if worker.paths else worker.failed_start_count + 1
        if failed_start_count == _MAX_ATTEMPTS:
            raise OSError(f"A Ray worker died {_MAX_ATTEMPTS} times as it started. Is yolo_ext on every node? {error}")
        self._start_worker(worker.resources, failed_start_count)
        self._crash_counts.update(worker.paths)
        self._retry_paths.extend(path for path in worker.paths if self._crash_counts[path] < _MAX_ATTEMPTS)
        message = f"{_MAX_ATTEMPTS} Ray workers died on this image, perhaps for lack of memory"
        return [ImageResult(path, message) for path in worker.paths if self._crash_counts[path] >= _MAX_ATTEMPTS]
