"""The run over an archive, from listing it to indexing the tables."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path

from orbitrack.engine.cache import DetectionCache
from orbitrack.engine.estimate import estimate
from orbitrack.engine.failures import Fault, TaskError, retry, translate_errors
from orbitrack.engine.lock import Lease, exclusive
from orbitrack.engine.maintenance import remove, remove_missing
from orbitrack.engine.memory import Memory
from orbitrack.engine.planner import Planner, RunPlan
from orbitrack.engine.progress import logging_to_stderr, showing
from orbitrack.engine.provenance import as_told
from orbitrack.engine.scheduler import Scheduler
from orbitrack.engine.summary import Summary, recording
from orbitrack.engine.worker import Job, RunConfig, Worker
from orbitrack.errors import UsageError
from orbitrack.io import storage
from orbitrack.io.discovery import ListedScene
from orbitrack.ops.devices import model_threads
from orbitrack.settings import Settings
from orbitrack.tables.result import Result, storable
from orbitrack.tables.store import Published, Store

log = logging.getLogger(__name__)

Executor = Callable[[Scheduler, RunConfig, Settings], None]
"""Performs every task that a scheduler hands out."""


def execute_here(scheduler: Scheduler, config: RunConfig, settings: Settings) -> None:
    worker = Worker(config, settings.device, model_threads())
    while attempt := scheduler.take(replicas=1):
        scheduler.complete(attempt, worker.perform(attempt.task, partial(scheduler.advance, attempt)))


def run_with_progress(archive: str, out: str, settings: Settings, execute: Executor) -> Summary:
    """Like `run`, with its log and its progress on standard error."""
    with logging_to_stderr(verbose=settings.verbose):
        return run(archive, out, settings, execute, show_progress=True)


def _output_folder(out: str) -> str:
    out = storage.absolute(out)
    if storage.is_local(out) and Path(out).is_file():
        raise UsageError(f"{out} is a file. OUT must be a folder, new or from an earlier run.")
    return out


@translate_errors()
def run(
    archive: str,
    out: str,
    settings: Settings,
    execute: Executor = execute_here,
    *,
    show_progress: bool = False,
) -> Summary:
    """Bring the tables in `out` up to date with `archive`. `execute` is called only if there is work."""
    started_at, deadline = datetime.now(UTC), time.monotonic() + 3600 * (settings.max_hours or math.inf)
    archive, out = storage.absolute(archive), _output_folder(out)
    if settings.dry_run:
        return _dry_run(archive, out, settings)

    with _logging_bugs(out), ExitStack() as stack:
        planner = Planner(archive, out, settings)
        lease = stack.enter_context(exclusive(out, settings.patience))
        if lease.waited:
            planner = Planner(archive, out, settings)
        store = Store(out, lease.url)
        store.recover()
        published = store.published()
        plan = planner.plan(store, published)
        summary, jobs = plan.summary, _jobs_by_config(plan)
        _announce(plan)
        with recording(store, archive, settings, summary, started_at):
            plan.memory.save(out, archive)
            _follow_moves(store, archive, plan)
            for scene_id in summary.unchanged + summary.stale:
                if published[scene_id].redo_error:  # The change that called for that redo has been undone.
                    store.clear_failure(scene_id)
            if settings.prune and summary.missing:
                rows = {scene_id: published[scene_id] for scene_id in summary.missing}
                summary.pruned, summary.missing = remove_missing(store, archive, rows), []
            if jobs:
                import_module("pyarrow.compute")  # For the index, while replicas are still loading.
            for config, batch in jobs.items():
                scheduler = Scheduler(batch, summary, lease, settings.patience, deadline)
                with showing(scheduler) if show_progress else nullcontext():
                    execute(scheduler, replace(config, lease=lease.url), settings)
            _finalise(store, archive, plan, lease, settings.patience)
    return summary


def _dry_run(archive: str, out: str, settings: Settings) -> Summary:
    planner, store = Planner(archive, out, settings), Store(out)
    published = store.published()
    plan = planner.plan(store, published)
    _jobs_by_config(plan)  # A dry run is refused whenever the real one would be.
    _announce(plan)
    plan.summary.planned = {work.job.listed.id: work.reason for work in plan.work}
    plan.summary.frames, plan.summary.core_seconds = estimate(plan.work, published)
    return plan.summary


@translate_errors()
def save(results: Sequence[Result], out: str, overwrite: bool) -> None:
    """Publish results that were made elsewhere. Only with `overwrite` do they replace other footage's."""
    out = _output_folder(out)
    with exclusive(out, Settings().patience) as lease:
        store = Store(out, lease.url)
        store.recover()
        published = store.published()
        for result in () if overwrite else results:
            row, source = published.get(result.scene_id), result.scenes["source"][0].as_py()
            # An array has no location to be known by, so only the same result shows that it is the same.
            if row and not (
                row.source == source if source else row.result_id == result.scenes["result_id"][0].as_py()
            ):
                raise UsageError(
                    f"This output has another scene called {result.scene_id!r}: give `track` another "
                    "scene_id, use another output, or pass overwrite=True"
                )
        for result in results:
            store.publish(result)
            archive, settings = (result.scenes[name][0].as_py() for name in ("archive", "settings"))
            if memory := Memory.load(out, archive):  # Or the archive's next run would undo these settings.
                memory.scene_flags[result.scene_id], memory.rows[result.scene_id] = as_told(
                    json.loads(settings)
                )
                memory.save(out, archive)
        store.save_index(trusted={result.scene_id for result in results})


def _jobs_by_config(plan: RunPlan) -> dict[RunConfig, list[Job]]:
    """There is more than one only if the output remembers different models or trackers for its scenes."""
    jobs = defaultdict(list)
    for job, config, _ in plan.work:
        if config is None:
            model = storable(plan.memory.flags_of(job.listed.id)["model"])
            raise UsageError(
                f"This output remembers the model {model} for {job.listed.id!r}, but loads neither code nor "
                "a missing file on its own. Give --model again, or `--clear model` for the default."
            )
        jobs[config].append(job)
    return jobs


def _announce(plan: RunPlan) -> None:
    summary = plan.summary
    summary.remembered = {k: storable(v) if isinstance(v, str) else v for k, v in summary.remembered.items()}
    if summary.remembered:
        values = ", ".join(f"{name} {value}" for name, value in summary.remembered.items())
        log.info("remembered from earlier runs: %s (see --clear)", values)
    for location, reason in summary.passed_over.items():
        log.warning("passed over %s: %s", location, reason)
    for scene_id, reason in summary.excluded.items():
        if reason.endswith("unknown"):
            log.warning("left out %s: %s; a manifest can give it", scene_id, reason)


def _follow_moves(store: Store, archive: str, plan: RunPlan) -> None:
    """Carry cached detections over to each scene's new place and, if its id is the same, its rows too."""

    def follow(move: tuple[ListedScene, Published]) -> None:
        listed, row = move
        DetectionCache(store.layout.out, listed.id).adopt(row.scene_id, row.fingerprint, listed.fingerprint)
        if row.scene_id == listed.id:
            store.relocate(listed.id, archive, listed.url, listed.fingerprint)

    with ThreadPoolExecutor() as pool:
        list(pool.map(follow, plan.moves))


def _finalise(store: Store, archive: str, plan: RunPlan, lease: Lease, patience: float) -> None:
    summary = plan.summary
    # A scene that left another archive for this one, under a new id, would otherwise count twice.
    replaced = [row for listed, row in plan.moves if listed.id != row.scene_id and listed.id in summary.done]
    summary.pruned += remove(
        store, {row.scene_id: row.archive for row in replaced if row.archive != storable(archive)}
    )
    if plan.work or plan.moves or summary.pruned:
        retry(lambda: store.save_index(trusted=set(summary.done)), patience)
    else:
        retry(store.save_verified, patience)
    retry(lease.renew, patience)  # A run that has lost its lease must not report success.


@contextmanager
def _logging_bugs(out: str) -> Iterator[None]:
    """Keep the traceback of an unexpected error in the driver, as the scheduler does for a replica's."""
    try:
        yield
    except Exception as error:
        if (failure := TaskError.of(error)).fault is Fault.UNEXPECTED:
            error.add_note(failure.save(out, "run"))
        else:
            log.debug("%s", failure.traceback)
        raise
