"""Joins a Ray cluster, or starts a private one that opens no connection beyond this machine."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from yolo_ext.errors import InputError
from yolo_ext.host import set_environment

_LOG_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_OBJECT_STORE_BYTES = 100 * 2**20  # only names and boxes pass through; Ray would reserve a third of the memory


@contextmanager
def connect_ray(address: str) -> Iterator[None]:
    """Connect to Ray for the duration of the block. `auto` uses the program's own connection if it has one."""
    import ray

    if ray.is_initialized():
        if address != "auto":
            raise InputError(f"This program is connected to Ray already, so ray={address} cannot apply. Use ray=auto.")
        yield
        return
    sigterm_handler = signal.getsignal(signal.SIGTERM)  # ray.init replaces it
    try:
        if address == "local":
            _start_private_cluster()
        else:
            _join_cluster(address)
        yield
    finally:
        ray.shutdown()
        with suppress(ValueError, TypeError):  # not the main thread, or the handler was not set from Python
            signal.signal(signal.SIGTERM, sigterm_handler)


def _start_private_cluster() -> None:
    """Start Ray with two changes to its defaults, for which it has no public setting.

    It listens on every interface, and finds its address by opening a socket towards a public one, unless clusters are
    off as they are on Windows. And even without a dashboard or usage reports, its API server queries the metadata
    services of three clouds. A scan does not need that server.
    """
    import ray
    from ray._private import node, ray_constants

    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        set_environment(environment),
        _replace_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replace_attribute(node.Node, "start_api_server", lambda *_args, **_kwargs: None),
    ):
        no_tpu = {"TPU": 0.0}  # a TPU's type comes from a metadata service too
        ray.init(
            "local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, resources=no_tpu, **_LOG_OPTIONS
        )


@contextmanager
def _replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)  # raises if Ray has renamed it, so that Ray never starts with its default
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address, **_LOG_OPTIONS)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"ray={address}: this machine does not have the cluster's token. Run `ray get-auth-token` on the head "
            f"node, and save its output as ~/.ray/auth_token here. {error}"
        ) from error
    except Exception as error:  # Ray raises many types for a wrong address or version
        raise InputError(f"ray={address}: cannot join that cluster: {error}") from error
