"""`orbitrack run`: the main job."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from orbitrack.errors import OrbitrackError

if TYPE_CHECKING:
    from orbitrack.engine.summary import Summary


@click.command(
    epilog="\b\nExamples:\n"
    "  orbitrack run videos/ out/\n"
    "  orbitrack run s3://bucket/archive s3://bucket/tracks --settle 30 --max-hours 6"
)
@click.argument("archive")
@click.argument("out")
@click.option(
    "--model",
    metavar="MODEL",
    help="jdt, jdt-sim, hb-yolo, a .safetensors or .onnx file, "
    "or your own class as FILE.py:Class or module:Class.  [default: jdt]",
)
@click.option(
    "--tracker", metavar="link|botsort|centertrack|greedy", help="[default: the model's own; link for jdt]"
)
@click.option("--moving-only", is_flag=True, default=None, help="Leave out objects at rest.")
@click.option("--fps", type=float, metavar="RATE", help="Frames taken a second, in place of what files say.")
@click.option("--gsd", type=float, metavar="METRES", help="The size of a pixel on the ground.")
@click.option("--height", type=float, metavar="METRES", help="The ground above the ellipsoid, for RPCs.")
@click.option("--dem", metavar="FILE", help="An elevation raster, for RPCs.")
@click.option("--reference", metavar="FILE", help="A georeferenced image to align roughly placed scenes to.")
@click.option("--manifest", metavar="FILE", help="A CSV of such values for each scene. It overrides flags.")
@click.option("--stills", is_flag=True, default=None, help="Take each image for a scene of its own.")
@click.option(
    "--clear",
    multiple=True,
    metavar="SETTING|all",
    help="Drop a setting above, which OUT otherwise remembers.",
)
@click.option("--only", multiple=True, metavar="PATTERN", help="Only the scenes whose ids match. May repeat.")
@click.option("--aoi", metavar="FILE|W,S,E,N", help="Only the scenes that touch this area.")
@click.option("--since", metavar="TIME", help="Only the scenes taken on or after this date or time, in UTC.")
@click.option("--until", metavar="TIME", help="Only the scenes taken on or before this date or time.")
@click.option("--limit", type=int, metavar="N", help="Do at most N scenes, new ones first.")
@click.option("--max-hours", type=float, metavar="HOURS", help="Start no more work after this long.")
@click.option("--settle", type=float, metavar="MINUTES", help="Leave scenes that changed this recently.")
@click.option("--backfill", is_flag=True, default=None, help="Redo what another release of Orbitrack did.")
@click.option("--retry-failed", is_flag=True, default=None, help="Try the scenes that are skipped too.")
@click.option("--prune", is_flag=True, default=None, help="Remove the rows of scenes that have vanished.")
@click.option("--dry-run", is_flag=True, default=None, help="List what would be done, why, and its cost.")
@click.option("--address", metavar="auto|HOST:PORT", help="A Ray cluster to join.  [default: this machine]")
@click.option("--replicas", type=int, metavar="N", help="Copies of the model.  [default: as many as fit]")
@click.option("--device", metavar="auto|cpu|cuda", help="[default: auto, which takes GPUs if there are any]")
@click.option("--tile", type=int, metavar="PX", help="The side of the model's tiles.  [default: 1024]")
@click.option("--chunk", type=int, metavar="FRAMES", help="Frames in a unit of work.  [default: up to 512]")
@click.option(
    "--patience", type=float, metavar="SECONDS", help="The longest wait on a fault.  [default: 600]"
)
@click.option("--verbose", is_flag=True, default=None, help="Show the traceback of every error.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one object.")
@click.option("--config", metavar="FILE", help="A TOML file of these settings. Flags override it.")
def run(archive: str, out: str, config: str | None, as_json: bool, **flags: Any) -> None:
    """Track every new or changed scene in ARCHIVE, and publish the tables in OUT.

    ARCHIVE is a video, a Zarr store, a folder of frames or any tree of them. Both may be URLs. The exit
    status is 0 if every scene was done, 1 if some failed, and 2 if the call was wrong.
    """
    from orbitrack.engine.executors import run_on_replicas, start_early

    if not flags["dry_run"]:
        start_early(out, flags["address"])

    from orbitrack.engine.progress import printable
    from orbitrack.engine.run import run_with_progress
    from orbitrack.settings import load_settings

    flags |= {name: list(flags[name]) or None for name in ("only", "clear")}
    try:
        settings = load_settings(config, **flags)
        summary = run_with_progress(archive, out, settings, run_on_replicas)
    except OrbitrackError as error:
        if as_json:
            click.echo(json.dumps({"ok": False, "error": str(error)}, indent=2))
        raise
    if as_json:
        click.echo(json.dumps({"ok": summary.ok, "error": None, **vars(summary)}, indent=2))
    else:
        for line in _lines(summary, pruning=settings.dry_run and settings.prune):
            click.echo(printable(line))
    if not summary.ok:
        raise SystemExit(1)


def _lines(summary: "Summary", pruning: bool) -> Iterator[str]:
    for scene_id, reason in summary.planned.items():
        yield f"would do {scene_id}: {reason}"
    for scene_id in summary.missing if pruning else ():
        yield f"would prune {scene_id}"
    for scene_id, reason in summary.skipped.items():
        yield f"skipped {scene_id}, which failed before: {reason}"
    for scene_id, quality in summary.quality.items():
        if quality != "good":
            yield f"{quality} {scene_id}: {'; '.join(summary.notes.get(scene_id, ()))}"
    if summary.planned:
        hours = summary.core_seconds / 3600
        shown = f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}" if hours >= 0.001 else "under 0.001"
        yield f"Estimate: {summary.frames:,} frames, {shown} core-hours"
    yield str(summary)
