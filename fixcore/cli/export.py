from pathlib import Path

import click

from fixcore.cli import common
from fixcore.export import to_onnx
from fixcore.modelfile import read_metadata, resolve


@click.command("export")
@click.argument("model")
@click.option("--out", type=common.FOLDER, required=True, help="The folder for model.onnx and step.onnx.")
def command(model: str, out: Path) -> None:
    """Export a model to ONNX, and check the graphs against torch."""
    paths = to_onnx(model, out)
    for path in [*paths, *[out / "overview.onnx"] * read_metadata(resolve(model)).config.has_overview]:
        click.echo(common.plain(path))
