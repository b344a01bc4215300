from pathlib import Path

import click

from fixcore._utils.text import plain
from fixcore.cli import common
from fixcore.export import FORMATS, INPUT_TYPES, export


@click.command("export")
@click.argument("model")
@click.option("--out", type=common.FOLDER, required=True, help="The folder for the files.")
@click.option("--format", type=click.Choice(FORMATS), default="onnx", help="c is the C library.")
@click.option(
    "--input-type",
    type=click.Choice(INPUT_TYPES),
    show_default="uint8, or float32 for a model of images too faint for 8 bits",
    help="The type of the ONNX graphs' images.",
)
def command(model: str, out: Path, format: str, input_type: str | None) -> None:
    """Export a model to ONNX or to C, and check the result."""
    for path in export(model, out, format=format, input_type=input_type):
        click.echo(plain(path))
