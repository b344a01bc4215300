import json
from contextlib import suppress
from itertools import groupby
from typing import Any

import click

import fixcore
from fixcore import modelfile
from fixcore._utils.text import counted
from fixcore.backends import BACKENDS, require_backend
from fixcore.cli import common
from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.inputs.familiarity import seen_sizes
from fixcore.kernels import ENGINE_ERROR, _native
from fixcore.layers import parameter_count
from fixcore.predictor import Predictor
from fixcore.stopping import StopRule
from fixcore.training.recipes import bundled_recipes


@click.command("info")
@click.argument("model", required=False)
@common.as_json
def command(model: str | None, as_json: bool) -> None:
    """Describe a model, or list the bundled models, recipes and usable backends."""
    report, rows = _installation() if model is None else _model(model)
    if as_json:
        click.echo(json.dumps(report))
    else:
        common.echo_table(rows)


def metric_rows(metadata: modelfile.Metadata) -> list[tuple[str, object]]:
    """What the trainer measured, if it was the trainer that made this model."""
    metrics, budget = metadata.metrics, metadata.config.fixations
    layout = "{accuracy_at_budget:.2%} at {budget} fixations"
    if metadata.config.thresholds or metadata.config.stop_head:
        layout += "; {accuracy:.2%} stopping early, at {mean_fixations:.2f}"
    try:
        rows: list[tuple[str, object]] = [("training", f"{metrics['steps']} steps in {metrics['minutes']:.1f} minutes")]
        if "frames" in metrics:
            return [*rows, ("frames", f"{metrics['frames']:,}"), ("caught", f"{metrics['test']['caught']:.2%}")]
        own = metadata.recipe.get("task", {}).get("kind") == "pictures"
        if own:
            layout += " (balanced: {balanced_accuracy:.2%})"
        if metadata.config.multilabel:
            layout += ", mean average precision: {mean_average_precision:.2%}"
        for name, figures in {"held-out": metrics["held_out"], "val/" if own else "test": metrics.get("test")}.items():
            if not figures:
                continue
            rows.append((f"{name} accuracy", layout.format(budget=budget, **figures)))
            if "pretraining" in figures:
                rows.append((f"{name}, given fixations", f"{figures['pretraining']['accuracy']:.2%}"))
        if policy := metrics.get("policy"):
            against = "{with_random_fixations:.2%} balanced, against the policy's {balanced_accuracy:.2%}"
            rows.append(("held-out, random fixations", against.format(**policy)))
        for split, both in metrics.get("update", {}).items():
            change = "{before:.2%} before and {after:.2%} now, balanced, on {images:,} images that neither learned from"
            rows.append((f"update, {'held-out' if split == 'held_out' else 'val/'}", change.format(**both)))
        return [*rows, *metrics.get("report", {}).items()]
    except (AttributeError, KeyError, TypeError, ValueError):
        return [(key, json.dumps(value)) for key, value in metrics.items() if key not in ("data", "operating_point")]


def operating_point_rows(point: dict[str, Any]) -> list[tuple[str, object]]:
    """A point without a `confidence` keeps its promise on average."""

    key, bound = ("recall", "at least") if "target_recall" in point else ("false_alarms", "at most")
    target, promised = point[f"target_{key}"], point[f"promised_{key}"]
    sure = f"with {point['confidence']:.0%} confidence" if "confidence" in point else "on average"
    promise = f"{bound} {promised:.1%} on new images, {sure}"
    if promised < target if key == "recall" else promised > target:
        promise += f". The data are too few for {target:.1%}"

    rows: list[tuple[str, object]] = [("flags", ", ".join(point.get("flag", ["all but the background"])))]
    for name in ("recall", "false_alarms"):
        own = point[name]
        counts = f"{own.get('rate', own['flagged'] / own['images']):.1%}, {own['flagged']:,} of {own['images']:,}"
        if own.get("groups", own["images"]) < own["images"]:
            counts += f" in {counted(own['groups'], 'group')}"
        expected = "expect {:.1%} to {:.1%} on new images (95% interval)".format(*own["interval"])
        rows.append((name.replace("_", " "), f"{counts}; {promise if name == key else expected}"))
    return rows


def _model(model: str) -> tuple[dict[str, Any], list[tuple[str, object]]]:
    path = modelfile.resolve(model)
    metadata = Predictor(path)._metadata if modelfile.is_onnx(path) else modelfile.load(path)[0]
    config = metadata.config
    parameters = parameter_count(config)
    core = f"{config.layers} layers" if config.core == "transformer" else config.core
    rows: list[tuple[str, object]] = [("file", path), ("classes", ", ".join(config.classes))]
    if config.background:
        rows.append(("background", config.background))
    rows += [
        ("labels", "several an image" if config.multilabel else "one an image"),
        ("retina", _retina(config)),
        ("network", f"{parameters:,} parameters, {config.encoder} encoder, {core} of width {config.width}"),
        ("moves", f"by an overview at 1/{config.overview_pool}" if config.has_overview else config.action),
        ("trained on", _training_images(config)),
        ("fixations", f"{config.fixations} by default, {config.cache_length} at most"),
        ("stop thresholds", _thresholds(config)),
        ("learned stop", "yes" if config.stop_head else "no"),
        ("familiarity", _familiarity(config)),
        *metric_rows(metadata),
    ]
    with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):  # Most models have none.
        point = operating_point_rows(metadata.metrics["operating_point"])
        rows += [("calibrated", "after any figures above were measured"), *point]
    return metadata.to_dict() | {"parameters": parameters}, rows


def _retina(config: Config) -> str:
    colours = "grey" if config.channels == 1 else "RGB"
    covering = f", covering {config.window}×{config.window} pixels" if config.glimpse_pool > 1 else ""
    return f"{config.size}×{config.size}{covering}, {colours}, scales {config.scales}"


def _thresholds(config: Config) -> str:
    each = ["never" if value is None else f"{value:.4g}" for value in StopRule.of(config, None).thresholds]
    return "never" if set(each) == {"never"} else " ".join(each)


def _familiarity(config: Config) -> str:
    signs = ["size", "brightness"]
    if config.familiarity:
        signs.append("features")
    if config.camera_tests:
        signs.append(f"{len(config.camera_tests)} tests for a failing camera")
    return f"by {', '.join(signs[:-1])} and {signs[-1]}"


def _training_images(config: Config) -> str:
    sizes = seen_sizes(config) or "sizes not recorded"
    return "{}, brightness {:.2f} to {:.2f}".format(sizes, *config.seen_brightness) if config.seen_brightness else sizes


def _installation() -> tuple[dict[str, Any], list[tuple[str, object]]]:
    unusable = {}
    for name in BACKENDS:
        try:
            require_backend(name)
        except FixcoreError as error:
            unusable[name] = str(error)
    lists = {
        "models": modelfile.bundled_models(),
        "recipes": bundled_recipes(),
        "backends": [name for name in BACKENDS if name not in unusable],
        "instruction_sets": [] if ENGINE_ERROR else _native.instruction_sets(),
    }
    rows: list[tuple[str, object]] = [("version", fixcore.__version__)]
    rows += [(key.replace("_", " "), ", ".join(names)) for key, names in lists.items() if key != "recipes"]
    for file, names in groupby(lists["recipes"], key=lambda name: name.partition("/")[0]):
        variants = ", ".join(name.partition("/")[2] for name in names if name != file)
        rows.append(("recipe", file + (f", with the variants {variants}" if variants else "")))
    rows += [(f"no {name}", reason) for name, reason in unusable.items()]
    return {"version": fixcore.__version__, **lists, "unusable_backends": unusable}, rows
