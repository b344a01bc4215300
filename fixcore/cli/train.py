import os
import tomllib
from pathlib import Path
from typing import Any

import click

from fixcore import modelfile
from fixcore.cli import common, data_flags
from fixcore.cli.info import metric_rows
from fixcore.training.photos import DEFAULT_TEACHER
from fixcore.training.recipes import bundled_recipes


def _overrides(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    overrides = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise click.BadParameter(f"{setting!r} is not KEY=VALUE")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text  # A string needs no quotes.
        except (RecursionError, ValueError):
            raise click.BadParameter(f"the value of {key} is too long, or nested too deeply") from None
    return overrides


@click.command("train")
@click.argument("recipe", metavar="RECIPE_OR_FOLDER")
@click.option("--out", type=common.FOLDER, help="The run's folder.", show_default="runs/RECIPE")
@common.data
@data_flags.flags
@click.option(
    "--size",
    type=click.Choice(["large", "small"]),
    help="Of a model of photos. A small one is faster, and is distilled from a large one.",
    show_default="large",
)
@click.option(
    "--teacher",
    help="The pretrained network for photos: a file, a name on Hugging Face, or none.",
    show_default=DEFAULT_TEACHER,
)
@click.option("--init", metavar="MODEL", help="Update this model, in a fraction of the time that a new one takes.")
@click.option("--minutes", type=float, help="Shorten the schedule if it would not end in about this time.")
@click.option("--seed", type=int, help="The seed, if not the recipe's.")
@click.option("--resume", is_flag=True, help="Continue the run in --out.")
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True, callback=_overrides, help="Change a key of the recipe."
)
@common.device
@click.option("--threads", type=click.IntRange(1, 1024), help="CPU threads.", show_default="1, or for photos up to 8")
def command(recipe: str, out: Path | None, **options: Any) -> None:
    """Train on a folder that has a subfolder for each class, or from a bundled recipe or a TOML file.

    RECIPE/VARIANT names a variant of a recipe.
    """
    from fixcore.training import train

    path = Path(recipe)
    has_variant = path.parent.is_file() or recipe in bundled_recipes()
    name = Path(path.parent.stem, path.name) if has_variant else path.absolute().stem
    try:
        model = train(recipe, out=out or Path("runs", name), **options)
    except KeyboardInterrupt:
        click.echo("Interrupted. The same command with --resume continues from the last checkpoint.", err=True)
        raise SystemExit(130) from None
    if os.environ.get("RANK", "0") == "0":  # Under torchrun, one process speaks for all.
        common.echo_table([("model", model), *metric_rows(modelfile.load(model)[0])])
