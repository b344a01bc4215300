from pathlib import Path

import click

from fixcore.cli import common
from fixcore.export import INPUT_TYPES, to_onnx


@click.command("export")
@click.argument("model")
@click.option("--out", type=common.FOLDER, required=True, help="The folder for model.onnx and step.onnx.")
@click.option(
    "--input-type",
    type=click.Choice(INPUT_TYPES),
    show_default="uint8, or float32 for a model of images too faint for 8 bits",
    help="The type of the graphs' images.",
)
def command(model: str, out: Path, input_type: str | None) -> None:
    """Export a model to ONNX, and check the graphs against torch."""
    paths = to_onnx(model, out, input_type=input_type)
    for path in [*paths, *out.glob("overview.onnx")]:
        click.echo(common.plain(path))
