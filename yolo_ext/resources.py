"""The CPU's threads, precision and allocator, and the memory budget of a cache."""

import ctypes
import os
import platform
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache

import psutil
import torch

from yolo_ext import host

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@contextmanager
def use_threads(thread_count: int | None) -> Iterator[None]:
    """Run a block on `thread_count` threads, or on the current count. Outside a command, restore the count after it."""
    previous_count = torch.get_num_threads()
    if thread_count and thread_count != previous_count:
        torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        if not host.is_command() and torch.get_num_threads() != previous_count:
            torch.set_num_threads(previous_count)


def iterate_on_threads[Item](items: Generator[Item], thread_count: int | None) -> Iterator[Item]:
    """Advance a generator on `thread_count` threads. The caller's code between two items runs on its own count."""
    with closing(items):
        while True:
            with use_threads(thread_count):
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item


def get_cache_budget() -> int:
    """The bytes that `cache=ram` may hold in one loader: half the available memory, divided among the local ranks."""
    return int(psutil.virtual_memory().available) // 2 // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def count_loader_workers() -> int:
    """The number of processes that each hold a copy of the calling dataset."""
    return getattr(torch.utils.data.get_worker_info(), "num_workers", 1)


def has_bf16() -> bool:
    """Whether the CPU computes in bfloat16 itself. Emulating it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def has_fused_convolution(dtype: torch.dtype) -> bool:
    """Whether oneDNN can run a convolution and its activation as one kernel."""
    x86 = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
    return x86 and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())


def tune_allocator() -> None:
    """In a command, have glibc reuse large blocks, which the kernel would otherwise map and zero on every pass.

    glibc cannot report its settings, so a library call could not restore them.
    """
    if host.is_command() and (libc := _load_glibc()):
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    if libc := _load_glibc():
        libc.malloc_trim(0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
