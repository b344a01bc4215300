"""All that the teacher does before the model trains. What it has done is not done again when a run resumes."""

import hashlib
import io
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from fixcore._utils.files import write_files
from fixcore._utils.schema import parse
from fixcore.errors import FixcoreError
from fixcore.migration import migrate_recipe
from fixcore.training import evaluate, recipes
from fixcore.training.clock import Clock, duration
from fixcore.training.data.folds import with_folds
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import Sample, used_range
from fixcore.training.data.splits import interleave
from fixcore.training.recipe import Recipe
from fixcore.training.teacher.backbone import Backbone
from fixcore.training.teacher.head import Head, Readout
from fixcore.training.teacher.reading import Reader
from fixcore.training.teacher.selection import SCALE, Selection, median_area, starting_factor
from fixcore.training.teacher.targets import reading_back, remove_targets, target_file, write_targets

TARGETS_SHARE, REPORT_SHARE = 0.25, 0.08  # Of the time that is left, under a limit.
LOST_SHARE = 0.1  # Of the training images.
REPORTED = {"accuracy", "balanced_accuracy", "mean_average_precision"}
STEP_PIXELS = 10_000  # The teacher takes about as long for these as a training step takes for one image.

# "recipe", with what validation chose; the chosen "head", its "featureless" classes and the "components"; the "skills"
# by factor; and once all is done, the teacher's "figures" on each split.
Findings = dict[str, Any]


def load_findings(folder: Path) -> Findings:
    if not (file := folder / "findings.pt").exists():
        return {}
    with reading_back(file):
        findings = torch.load(file, weights_only=True)
        return findings | {"recipe": migrate_recipe(findings["recipe"])[0]}


def readout_of(findings: Findings) -> Readout:
    """Findings that do not list the featureless classes have the background for their only one."""
    readout = Readout.of(parse(Recipe, findings["recipe"]).model)
    return readout._replace(featureless=findings.get("featureless", readout.featureless))


def clear(folder: Path) -> None:
    """Remove the teacher's own files. The user may keep others in a folder of that name, such as its weights."""
    with suppress(OSError):
        (folder / "findings.pt").unlink(missing_ok=True)
        remove_targets(folder)
        folder.rmdir()


def prepare_teacher(folder: Path, recipe: Recipe, data: ImageDataset, device: torch.device, clock: Clock) -> None:
    """Fill `folder` with the findings, and with the targets of as many training images as the time allows."""
    findings = load_findings(folder)
    question = hashlib.sha256(ascii([recipe, [(one.id, one.labels, one.boxes) for one in data.train]]).encode())
    if findings and findings["question"] != question.hexdigest() and parse(Recipe, findings["recipe"]) != recipe:
        findings = {}  # They are those of another command, which ended before its first checkpoint.
    if "figures" in findings:
        return
    reader = Reader(Backbone(recipe.teacher.weights, device), recipe.model, *used_range(data.train))
    if not findings:
        clear(folder)
        clock.report(_estimate(reader, recipe, data, clock))
        findings = _select(reader, recipe, data, clock) | {"question": question.hexdigest()}
        _save(folder, findings, data)

    recipe, head, components = parse(Recipe, findings["recipe"]), Head(*findings["head"]), Head(*findings["components"])
    reader, samples = replace(reader, config=recipe.model), with_folds(data.train)[0]
    least = len({sample.labels for sample in samples})
    for i, sample in enumerate(clock.track(samples, "Finding the subjects", TARGETS_SHARE, least=least)):
        if not (file := target_file(folder, sample)).exists() and sample.source_if_readable():
            write_targets(file, reader, head, components, sample, cached=i < findings["cached"])
    splits = {"held_out": data.held_out, "test": interleave(data.val, data.classes)}
    readout = readout_of(findings)
    findings["figures"] = {
        name: _score(reader, head, readout, data, each, clock) for name, each in splits.items() if each
    }
    _save(folder, findings, data)


def _select(reader: Reader, recipe: Recipe, data: ImageDataset, clock: Clock) -> Findings:
    selection = Selection(reader, recipe, data.train, clock)
    trial, choices = selection.run()
    recipes.override(tables := asdict(recipe), choices | {"teacher.choose": ()})
    return {
        "recipe": tables,
        "head": tuple(trial.fit.head),
        "featureless": trial.fit.readout.featureless,
        "components": tuple(trial.components),
        "skills": {factor: round(each.skill, 4) for factor, each in selection.trials.items()},
        "cached": len(trial.peaks),
    }


def _score(
    reader: Reader, head: Head, readout: Readout, data: ImageDataset, samples: list[Sample], clock: Clock
) -> dict[str, float]:
    config, scored, evidence = reader.config, list[Sample](), []
    for sample in clock.track(samples, "Scoring the teacher", REPORT_SHARE):
        if sample.source_if_readable():
            features = reader.features(reader.pixels(sample, config.glimpse_pool), cached=len(scored) < 500)
            scored.append(sample)
            evidence.append(head(features).logsumexp(dim=(0, 1)))
    if not scored:
        return {}
    logits = readout.logits(torch.stack(evidence))[:, None].expand(-1, config.fixations, -1)
    episodes = evaluate.Episodes(data.encode(scored), logits, torch.zeros_like(logits[..., 0]), torch.empty(0))
    figures = episodes.summary(config)
    return {"images": len(scored)} | {key: figures[key] for key in figures.keys() & REPORTED}


def _estimate(reader: Reader, recipe: Recipe, data: ImageDataset, clock: Clock) -> str:
    """From the teacher's pace on a patch. Trying a scale costs half as much again as its features."""
    for _ in range(2):  # The first pass is slow.
        began = time.perf_counter()
        reader.features(patch := torch.zeros(1, 256, 256))
    pace = (time.perf_counter() - began) / patch.numel()
    factor = starting_factor(data.train, recipe)
    pixels = (len(data.samples) + len(data.val)) * median_area(data.train) / factor**2
    steps = recipe.steps or recipe.epochs * len(data.train) / recipe.batch_size
    least = clock.elapsed() + pace * (1.5 * 1.25 * pixels + steps * recipe.batch_size * STEP_PIXELS)
    if least > clock.limit:
        return f"The whole run would take about {duration(least)}: it will be shortened, to end in time."
    finer = f", or {duration(min(least + pace * 5 * pixels, clock.limit))} if the teacher tries a finer scale"
    return f"The whole run will take about {duration(least)}{finer * (factor > 1 and SCALE in recipe.teacher.choose)}."


def _save(folder: Path, findings: Findings, data: ImageDataset) -> None:
    """Not if many images have vanished, as when their drive has: a resumed run would build on that."""
    if (lost := sum(sample.lost for sample in data.train)) > 1 + LOST_SHARE * len(data.train):
        raise FixcoreError(f"{lost:,} of the images can no longer be read: bring them back, and pass --resume")
    torch.save(findings, buffer := io.BytesIO())
    write_files({folder / "findings.pt": buffer.getvalue()})
