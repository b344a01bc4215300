from pathlib import Path

import click

from fixcore.cli import common
from fixcore.export import to_onnx


@click.command("export")
@click.argument("model")
@click.option("--out", type=common.FOLDER, required=True, help="The folder for model.onnx and step.onnx.")
def command(model: str, out: Path) -> None:
    """Export a model to ONNX, and check the graphs against torch."""
    for path in to_onnx(model, out):
        click.echo(common.plain(path))
