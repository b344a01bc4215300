import gc
import json
from pathlib import Path
from typing import Any

import click

from fixcore._utils.files import write_files
from fixcore._utils.text import plain
from fixcore.cli import common, data_flags
from fixcore.datasets import read_manifest, summary
from fixcore.datasets.manifest_table import to_table
from fixcore.datasets.opening import after_opening, open_rows


@click.command("inspect")
@click.argument("folder", metavar="DATA", type=common.FOLDER)
@data_flags.flags
@click.option("--open", "open_images", is_flag=True, help="Open each image, to find damaged ones and more copies.")
@click.option("--out", type=common.FILE, help="Write the manifest into this new CSV file, which --labels reads back.")
@common.as_json
@common.threads
def command(folder: Path, open_images: bool, out: Path | None, as_json: bool, threads: int, **flags: Any) -> None:
    """Show what training would read from a folder, and each file that it would leave out."""
    common.refuse_existing(out, "table")
    gc.disable()  # It would spend a third of the time searching the rows, which hold no cycles.
    try:
        manifest = read_manifest(folder, data_flags.pop_options(flags))
    finally:
        gc.enable()
    if open_images:
        opened = open_rows(manifest.rows, threads)
        manifest = after_opening(manifest, {row.path: one for row, one in zip(manifest.rows, opened, strict=True)})
    if out:
        write_files({out: to_table(manifest)})
    if as_json:
        click.echo(json.dumps(summary.to_dict(manifest)))
        return
    # The summary comes last, where a long list cannot push it off the screen.
    lines = [f"{path}: {reason}" for path, reason in manifest.left_out.items()]
    click.echo("\n".join(map(plain, [*lines, "", *summary.describe(manifest)])).lstrip("\n"))
