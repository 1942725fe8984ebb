"""Importing this module prepares the fork server. It computes nothing, so CUDA and OpenMP stay unstarted."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from orbitrack.engine.executors.forkserver import end_with_parent

MODULES = (
    "orbitrack.engine.executors.replica",
    "orbitrack.models.inference",
    "orbitrack.models.jdt.detector",
    "orbitrack.models.registry",
    "orbitrack.trackers.association",
)
TIMEOUT_SECONDS = 600


def _preload() -> None:
    end_with_parent()
    signal.alarm(TIMEOUT_SECONDS)  # It ends a server that hangs, and the driver then starts another.
    gc.disable()  # Collecting would take a third of the time, and find little.
    log = os.dup(2)
    for stream in 1, 2:  # Libraries warn as they load, which would garble the run's output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for module in MODULES:
        with suppress(Exception):  # The task that needs it meets the same error, and reports it.
            import_module(module)
    _spare_pandas()
    os.dup2(log, 2)
    gc.freeze()  # Replicas share these objects' memory until a collection writes to it.
    gc.enable()
    signal.alarm(0)


def _spare_pandas() -> None:
    """PyArrow spends 0.15 s on importing pandas for its first array, unless it can't find it then."""
    import pyarrow as pa

    path, sys.path = sys.path, []
    try:
        pa.array([0], from_pandas=True)
    finally:
        sys.path = path


_preload()
