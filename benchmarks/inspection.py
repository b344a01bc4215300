"""Whether a photo model keeps the recall that it was calibrated for, and knows what it has not seen.

python -m benchmarks.inspection --help
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image, ImageOps

from benchmarks import pages
from benchmarks.failures import FAILURES
from fixcore import Predictor, modelfile
from fixcore.cli import common
from fixcore.datasets import Manifest, Options, Row, read_manifest
from fixcore.evaluation import calibration
from fixcore.evaluation.metrics import balanced_accuracy
from fixcore.evaluation.unseen import rows_to_calibrate
from fixcore.io.loading import image_size

MODELS = {"coffee-leaves": "coffee-leaves", "road-signs": "crossing-signs"}  # By the set that each learned from.
SETS = (*MODELS, "potholes")
RECALL = 0.95


def operating_point(model: Path, dataset: Manifest, out: Path) -> dict[str, Any]:
    """Calibrated on the part that training held out, and then measured on val/."""
    predictor, background = Predictor(model), dataset.background
    examples = rows_to_calibrate(dataset, predictor._metadata)
    if set(examples) & set(dataset.split("val")):
        raise click.ClickException(f"{model} does not record the images that its training held out")
    point, _ = calibration.calibrate(
        predictor, examples, calibration.classes_to_flag(predictor.config, ()), "recall", RECALL
    )
    calibration.save_calibrated(model, out, background, point)
    flagged = np.array(
        [answer.label != background for answer in Predictor(out)([one.path for one in dataset.split("val")])]
    )
    clean = np.array([one.labels == (background,) for one in dataset.split("val")])
    for key, flags in {"recall": flagged[~clean], "false_alarms": flagged[clean]}.items():
        point[key]["val"] = [int(flags.sum()), len(flags)]
    return point


def familiarity(model: Path, own: list[Row], others: list[Row]) -> dict[str, list[int]]:
    """How many images of each kind are familiar, and how many there are."""
    predictor, (width, height) = Predictor(model), image_size(own[0].path)

    def familiar(images: Iterable[Any]) -> list[int]:
        answers = [predictor(image).familiar for image in images]
        return [sum(answers), len(answers)]

    return {
        "Its own `val/`": familiar(one.path for one in own),
        "Black, white and grey": familiar(np.full((height, width, 3), level, np.uint8) for level in (0, 64, 128, 255)),
        "Noise": familiar(_noise(height, width)),
        "Other sets": familiar(one.path for one in others),
        # Size alone gives some of them away.
        "Other sets, resized": familiar(Image.open(one.path).resize((width, height)) for one in others),
    }


def failures(model: Path, own: list[Row]) -> dict[str, dict[str, int]]:
    """Of the photos that are not background, under each failure: how many are caught, turn wrong, and do so unseen."""
    predictor = Predictor(model)
    subjects = [row for row in own if row.labels != (predictor.config.background,)]
    counts = {name: {"images": len(subjects), "caught": 0, "wrong": 0, "wrong_yet_familiar": 0} for name in FAILURES}
    for row in subjects:
        photo = Image.open(row.path).convert("RGB")
        was_right = predictor(photo).label in row.labels
        for name, fail in FAILURES.items():
            answer = predictor(fail(photo))
            wrong = was_right and answer.label not in row.labels
            counts[name]["caught"] += not answer.familiar
            counts[name]["wrong"] += wrong
            counts[name]["wrong_yet_familiar"] += wrong and answer.familiar
    return counts


def by_size(model: Path, own: list[Row]) -> dict[str, float]:
    """The balanced accuracy on photos at other sizes, by default and with `resize=False`."""
    predictor, answers = Predictor(model), defaultdict(list)
    for row in own:
        photo = Image.open(row.path).convert("RGB")
        answers["Own size"].append(predictor(photo).index)
        for name, resized in {"Half": photo.reduce(2), "Double": ImageOps.scale(photo, 2)}.items():
            answers[name].append(predictor(resized).index)
            answers[f"{name}, `resize=False`"].append(predictor(resized, resize=False).index)
    labels = [predictor.classes.index(row.labels[0]) for row in own]
    return {name: balanced_accuracy(labels, found) for name, found in answers.items()}


def _noise(height: int, width: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for channels in (1, 3):
        yield rng.integers(0, 256, (height, width, channels), np.uint8)
        for spread in (10, 40):
            yield rng.normal(128, spread, (height, width, channels)).clip(0, 255).astype(np.uint8)


def tables(results: pages.Results) -> dict[str, str]:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%} ({part} of {whole})"

    def cells(rate: dict[str, Any]) -> list[str]:
        return ["{:.1%} to {:.1%}".format(*rate["interval"]), share(*rate["val"])]

    def caught(counts: dict[str, int]) -> list[str]:
        return [f"{counts['caught'] / counts['images']:.0%}", "{wrong}, {wrong_yet_familiar}".format(**counts)]

    points, kinds, sizes = [], [], []
    failure_header, failure_rows = ["Failure"], {failure: [failure] for failure in FAILURES}
    for name, result in results.items():
        recall, alarms = (result["operating_point"][key] for key in ("recall", "false_alarms"))
        points.append([f"`{name}`", f"{recall['images']} + {alarms['images']}", *cells(recall), *cells(alarms)])
        kinds.append([f"`{name}`", *(share(*counts) for counts in result["familiar"].values())])
        sizes.append([f"`{name}`", *(f"{accuracy:.1%}" for accuracy in result["sizes"].values())])
        for failure, counts in result["failures"].items():
            failure_rows[failure] += caught(counts)
        failure_header += [f"`{name}`: caught, of {counts['images']}", "Turned wrong, and yet familiar"]
    header = ["Model", "Held out: to flag + background", "Recall, stated", "On `val/`", "False alarms, stated"]
    return {
        "summary": _summary(results),
        "recall": pages.markdown([*header, "On `val/`"], points),
        "familiar": pages.markdown(["Familiar to", *next(iter(results.values()))["familiar"]], kinds),
        "failures": pages.markdown(failure_header, failure_rows.values()),
        "sizes": pages.markdown(["Balanced accuracy", *next(iter(results.values()))["sizes"]], sizes),
    }


def _summary(results: pages.Results) -> str:
    columns = []
    for result in results.values():
        rates = [result["operating_point"][key]["val"] for key in ("recall", "false_alarms")]
        familiar = [result["familiar"][key] for key in ("Its own `val/`", "Other sets, resized")]
        caught, images, wrong, unseen = (
            sum(counts[key] for counts in result["failures"].values())
            for key in ("caught", "images", "wrong", "wrong_yet_familiar")
        )
        columns.append([f"{part / whole:.1%}" for part, whole in (*rates, *familiar, (images - caught, images))])
        columns[-1].append(f"{unseen} of {wrong}")
    titles = [
        "Recall, calibrated for 95%",
        "False alarms then",
        "Familiar: its own photos",
        "Familiar: other sets' photos, resized",
    ]
    titles += [f"Familiar: photos under {len(FAILURES)} camera failures", "Familiar: answers that those turned wrong"]
    return pages.markdown(
        ["On `val/`", *(f"`{name}`" for name in results)], map(list, zip(titles, *columns, strict=True))
    )


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help=f"A folder that holds {', '.join(SETS)}.")
@click.option("--model", "models", type=(click.Choice(SETS), str), multiple=True, help="A set, and a model of it.")
@click.option("--out", type=common.FOLDER, default="runs/inspection", help="The folder for the calibrated models.")
@pages.docs
def main(data: Path, models: tuple[tuple[str, str], ...], out: Path, docs: bool) -> None:
    """Calibrate the bundled photo models for 95% recall, and show them their own, spoiled and strange images."""
    warnings.filterwarnings("ignore", "this image is unlike")
    results = {}
    for name, model in models or MODELS.items():
        file = modelfile.resolve(model)
        config = modelfile.read_metadata(file).config
        labels = data / name / "labels.csv" if config.multilabel else None
        dataset = read_manifest(data / name, Options(labels), config.background)
        others = [one for other in SETS if other != name for one in read_manifest(data / other).split("val")]
        results[model] = {
            "operating_point": operating_point(file, dataset, out / f"{name}.safetensors"),
            "familiar": familiarity(file, dataset.split("val"), others),
            "failures": failures(file, dataset.split("val")),
            "sizes": by_size(file, dataset.split("val")),
        }
    pages.save(out / "inspection.json", results)
    pages.publish("inspection", out / "inspection.json", tables, docs)


if __name__ == "__main__":
    main()
