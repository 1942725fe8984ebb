"""The `orbitrack` command: finds a subcommand, and turns errors into one line and an exit status."""

import atexit
import gc
import importlib
from typing import Any

import click

from orbitrack import __version__
from orbitrack.errors import OrbitrackError, UsageError

# Each is the click command of that name in the module of that name, listed in the order of use.
COMMANDS = (
    "demo",
    "run",
    "status",
    "sql",
    "count",
    "export",
    "report",
    "render",
    "forget",
    "ingest",
    "link",
    "evaluate",
    "simulate",
    "train",
    "adapt",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"orbitrack.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return self._invoke_translating_errors(ctx)
        except OrbitrackError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)

    def _invoke_translating_errors(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (OrbitrackError, BrokenPipeError, click.ClickException, click.exceptions.Exit):
            raise
        except Exception:
            # Imported only now, because it brings the storage libraries, which `--help` should not wait for.
            from orbitrack.engine.failures import translate_errors

            with translate_errors():
                raise


@click.group(cls=Commands, epilog="Example: orbitrack run videos/ out/")
@click.version_option(__version__)
def main() -> None:
    """Turn satellite video into tracks of vehicles, ships and aircraft."""
    atexit.register(gc.freeze)  # Or Python's last collection spends up to 0.3 s on what is about to vanish.
