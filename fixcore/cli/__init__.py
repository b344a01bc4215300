"""The `fixcore` command. Each subcommand imports heavy libraries only when it runs."""

import io
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import click

import fixcore
from fixcore._utils.text import say
from fixcore.cli import bench, calibrate, evaluate, export, info, inspect, predict, profile, train
from fixcore.cli.common import complain
from fixcore.errors import FixcoreError, UsageError, describe


class _Commands(click.Group):
    """Whatever the user or the machine can cause ends in one line on stderr."""

    def main(self, *arguments: Any, standalone_mode: bool = True, **options: Any) -> Any:
        status = self._run(*arguments, **options)
        return sys.exit(status) if standalone_mode else status

    def _run(self, *arguments: Any, **options: Any) -> int | None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may not fit the console's encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
                options["standalone_mode"] = False  # Leave click's own errors to the handlers below.
                return super().main(*arguments, **options)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.UsageError as error:
            return _fail(error.format_message() + (f" (see {error.ctx.command_path} --help)" if error.ctx else ""), 2)
        except click.Abort:
            return _fail("interrupted", 1)
        except FixcoreError as error:
            return _fail(error, 2 if isinstance(error, UsageError) else 1)
        except OSError as error:
            return _fail(f"{error.filename}: {describe(error)}" if error.filename else describe(error), 1)
        except MemoryError:
            return _fail("there is not enough memory", 1)
        except (OverflowError, RecursionError) as error:
            return _fail(f"an input is too large, or nested too deeply ({describe(error)})", 1)


def _fail(cause: object, status: int) -> int:
    with suppress(OSError):
        complain(cause)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and report that too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


@click.group(
    cls=_Commands,
    commands=[
        module.command for module in (predict, inspect, train, evaluate, calibrate, export, bench, profile, info)
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(fixcore.__version__, prog_name="fixcore")
def main() -> None:
    """Classify an image from a few small crops instead of all its pixels."""
