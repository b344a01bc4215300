"""The `fixcore` command. Each subcommand imports heavy libraries only when it runs."""

import warnings
from typing import Any

import click

import fixcore
from fixcore._utils.text import say
from fixcore.cli import bench, evaluate, export, info, predict, profile, train
from fixcore.cli.common import complain
from fixcore.errors import FixcoreError, UsageError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
                return super().invoke(ctx)
        except FixcoreError as error:
            complain(error)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(
    cls=_Commands,
    commands=[module.command for module in (predict, train, evaluate, export, bench, profile, info)],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(fixcore.__version__, prog_name="fixcore")
def main() -> None:
    """Classify an image from a few small crops instead of all its pixels."""
