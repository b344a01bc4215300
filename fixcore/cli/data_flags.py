"""The data flags, which inspect, train, evaluate and calibrate share."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from fixcore._utils.text import say
from fixcore.cli.common import together
from fixcore.datasets import Manifest, Options, read_manifest
from fixcore.datasets.summary import describe_left_out

_PATH = click.Path(path_type=Path)


def _pairs(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    return {value.strip(): split.strip() for value, _, split in pairs}


flags = together(
    click.option("--labels", type=_PATH, help="A CSV of each image's path and labels."),
    click.option("--annotations", type=_PATH, help="VOC, COCO, YOLO, masks or a CSV of boxes: a file or a folder."),
    click.option("--background", metavar="CLASS", help="The class that means there is nothing to find, or none."),
    click.option("--group", metavar="REGEX", help="Keep together the images whose paths match this alike."),
    click.option("--path-column", metavar="NAME", help="The table's column of images."),
    click.option("--label-column", metavar="NAME", help="Its column of labels, or several of 0 and 1, as in a,b,c."),
    click.option("--split-column", metavar="NAME", help="Its column of splits, or none."),
    click.option("--split-values", metavar="PAIRS", callback=_pairs, help="What its splits are, as in 0=train,1=val."),
    click.option(
        "--label-separator", metavar="MARK", help="Between labels: comma, semicolon, space, another, or none."
    ),
    click.option(
        "--folders",
        type=click.Choice(["classes", "splits", "batches"]),
        help="What the folders are, where that has two readings.",
    ),
    click.option(
        "--unlisted",
        type=click.Choice(["background", "skip"]),
        help="What to do with images that the annotations do not mention.",
    ),
)


def pop_options(arguments: dict[str, Any]) -> Options:
    """Take the data flags out of a command's arguments."""
    return Options(**{field.name: arguments.pop(field.name) for field in fields(Options)})


def read_for_model(folder: Path, options: Options, background: str) -> Manifest:
    """The manifest for a model with this background. How it was read goes to stderr."""
    manifest = read_manifest(folder, options, background)
    for line in manifest.notes + describe_left_out(manifest.left_out):
        say(line)
    return manifest
