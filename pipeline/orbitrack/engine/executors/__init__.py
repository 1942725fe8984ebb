"""Where tasks run: in worker processes on this machine, or in Ray actors on a cluster.

Every replica imports this package, so the rest of it is imported on first use. A run with nothing to do needs
no executor, and a run on one machine never imports Ray.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orbitrack.engine.scheduler import Scheduler
    from orbitrack.engine.worker import RunConfig
    from orbitrack.settings import Settings


def cluster_address(address: str | None) -> str | None:
    """Return the address of the Ray cluster to join, or None to work on this machine."""
    # Ray sets this inside a job. As a URL it is meant for `ray job submit`, and names no cluster to join.
    inherited = os.environ.get("RAY_ADDRESS", "")
    address = address or ("" if "://" in inherited else inherited)
    return None if address in ("", "local") else address


def start_early(out: str, address: str | None) -> None:
    """If there is sure to be work on this machine, load the replicas' libraries while the driver plans it."""
    if "://" not in out and not os.path.exists(out) and not cluster_address(address):  # noqa: PTH110
        from orbitrack.engine.executors.forkserver import start_server

        start_server()


def run_on_replicas(scheduler: "Scheduler", config: "RunConfig", settings: "Settings") -> None:
    """Perform all of a scheduler's tasks on replicas, wherever the settings place them."""
    from orbitrack.engine.executors.pool import ReplicaPool
    from orbitrack.engine.worker import Worker

    if address := cluster_address(settings.address):
        from orbitrack.engine.executors.ray import RayExecutor, connect, path_on_nodes

        config = replace(config, model=path_on_nodes(config.model))
        with connect(address, settings.verbose):
            ReplicaPool(scheduler, RayExecutor(partial(Worker, config), settings), settings.patience).run()
    else:
        from orbitrack.engine.executors.local import LocalExecutor

        ReplicaPool(scheduler, LocalExecutor(partial(Worker, config), settings), settings.patience).run()


@contextmanager
def dask_scheduler(address: str | None) -> Iterator[Callable[..., Any] | str]:
    """Yield a value for Dask's `scheduler=`: a cluster's cores, or else this machine's threads."""
    if address := cluster_address(address):
        from ray.util.dask import ray_dask_get

        from orbitrack.engine.executors.ray import connect

        with connect(address):
            yield ray_dask_get
    else:
        yield "threads"
