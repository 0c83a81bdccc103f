"""Records which images are in progress, so that the next run knows which ones may have killed the process."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from yolo_ext.scan.storage.store import ScanStore

JOURNAL = ".in-progress"
WriteJournal = Callable[[Iterable[bytes]], None]
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def open_crash_journal(output_directory: Path, store: ScanStore) -> Iterator[WriteJournal]:
    """Count a crash for each path in a leftover journal, then yield the function that sets the journal's paths.

    The journal outlives only a crash: an exception, Ctrl-C or a request to terminate clears it. It is a plain file,
    because a write that must survive only its process needs no fsync, unlike a commit of the store.
    """
    path = output_directory / JOURNAL
    leftover_paths = list(takewhile(bool, path.read_bytes().split(b"\0"))) if path.exists() else []
    with ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        file = stack.enter_context(path.open("wb", buffering=0))
        store.record_crash(leftover_paths)

        def write_journal(paths: Iterable[bytes]) -> None:
            if not file.closed:
                file.seek(0)
                file.write(b"\0".join([*paths, b"\0"]))  # an empty path ends the list, so no truncation is needed

        def clear_and_terminate(signal_number: int, _frame: object) -> None:
            write_journal([])
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)

        with suppress(ValueError):  # only the main thread can set a handler
            for signal_number in _STOP_SIGNALS:
                if signal.getsignal(signal_number) == signal.SIG_DFL:
                    signal.signal(signal_number, clear_and_terminate)
                    stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield write_journal
