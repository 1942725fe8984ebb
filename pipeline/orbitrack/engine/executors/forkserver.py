"""The process that imports torch and Numba once, and from which this machine's replicas are then forked.

It is started before the driver has imported anything large, so this module needs only the standard library.
"""

import ctypes
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_ENVIRONMENT = ONE_THREAD | {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # It reads the metadata of every installed package.
    "PYTHONSAFEPATH": "1",  # A file in the working directory must not stand in for a library.
}


def start_server() -> bool:
    """Start it unless it is running, without waiting. False if replicas have to start from nothing."""
    if sys.platform == "linux":  # On macOS, the system's own libraries don't survive a fork.
        multiprocessing.set_forkserver_preload(["orbitrack.engine.executors.preload"])
        with suppress(OSError), _launching():  # TMPDIR may be too long a path for its socket.
            multiprocessing.forkserver.ensure_running()
            return True
    return False


def start_process(target: Callable[..., None], *arguments: Any) -> BaseProcess | None:
    """Call `target` in a new process, once the server has its libraries. None if the server died instead."""
    process: BaseProcess
    if start_server():
        process = multiprocessing.get_context("forkserver").Process(target=target, args=arguments)
        try:
            process.start()
        except (EOFError, ConnectionError):
            return None
    else:
        process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
        with _launching():
            process.start()
    return process


def end_with_parent() -> None:
    """Have Linux kill this process when its parent ends. Elsewhere a closed pipe has to end it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


@contextmanager
def _launching() -> Iterator[None]:
    """What a new interpreter inherits. Ctrl-C reaches the whole process group, and is left to the driver."""
    wanted = _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    earlier = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        with handling(signal.SIGINT, signal.SIG_IGN):
            yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(earlier)


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Set a signal's handler for a while. Only the main thread may, so in any other this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous or signal.SIG_DFL)
