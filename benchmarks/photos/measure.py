"""Training each run once, scoring it on val/, and timing it beside its rivals."""

import json
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pages
from benchmarks.photos import rivals, trials
from benchmarks.tasks.study import Call, Study, graph, report_on
from fixcore import Predictor, load_image
from fixcore.datasets import Options, read_manifest
from fixcore.evaluation.metrics import balanced_accuracy
from fixcore.evaluation.unseen import rows_to_score, with_boxes_in_pixels

SETS = ("coffee-leaves", "road-signs", "potholes")
SEEDS = ("0", "1", "2")
TRIALS, TRIAL_STEPS = ("specks", "grey-leaves"), 700
RUNS = (*(f"{name}/{run}" for name in SETS for run in (*SEEDS, "boxes")), "coffee-leaves/labels", *TRIALS)
RIVALS = tuple(f"{name}/fine-tuned" for name in SETS)
BACKGROUNDS = {"coffee-leaves": "healthy", "road-signs": "no_crosswalk", "potholes": "none", "specks": "clean"}
TIMED = 24  # Images of each set.


def trained(study: Study, run: str) -> Path:
    """The first run on a set computes the teacher's features, and the others find them in the cache."""
    os.environ["FIXCORE_CACHE"] = str(study.out / "cache")
    name, _, kind = run.partition("/")
    folder = _folder(study, name)
    options: dict[str, Any] = {
        "boxes": {"annotations": folder / "boxes.csv"},
        "labels": {"labels": folder / "labels.csv"},
    }
    options[""] = {"overrides": {"steps": TRIAL_STEPS}}
    began = time.process_time()
    background = None if kind == "labels" else BACKGROUNDS.get(name)  # In the table, it is the lack of a label.
    file = study.trained(run, folder, threads=1, background=background, **options.get(kind) or {"seed": int(kind)})
    if not (record := file.with_name("time.json")).exists():
        pages.save(record, {"minutes": round((time.process_time() - began) / 60, 2)})
    return file


def minutes(study: Study, run: str) -> float:
    """Of processor time, which other work on the machine does not lengthen."""
    return json.loads(trained(study, run).with_name("time.json").read_text())["minutes"]


def fine_tuned(study: Study, run: str) -> dict[str, float]:
    """For as long as our first run took, the teacher included."""
    name, file = run.partition("/")[0], study.out / f"{run}.json"
    if not file.exists():
        pages.save(file, rivals.fine_tune(study.data / name, minutes(study, f"{name}/0")))
    return json.loads(file.read_text())


def score(study: Study, run: str) -> dict[str, Any]:
    name, _, kind = run.partition("/")
    folder, predictor = _folder(study, name), Predictor(trained(study, run))
    labels = folder / "labels.csv" if kind == "labels" else None
    boxes = folder / "boxes.csv" if name in SETS and not labels else None
    manifest, metrics = read_manifest(folder, Options(labels, boxes)), predictor._metadata.metrics
    report = report_on(predictor, rows_to_score(manifest, predictor._metadata))
    keys = ("balanced_accuracy", "mean_average_precision", "mean_fixations", "balanced_accuracy_by_fixation")
    found = {key: report[key] for key in keys} | {"minutes": minutes(study, run), "steps": metrics["steps"]}
    if boxes and kind in ("0", "boxes"):  # The signs have boxes in train/ alone.
        boxed = [with_boxes_in_pixels(row) for row in manifest.split("train") if row.boxes]
        found["subjects"] = report["subjects"] or report_on(predictor, boxed)["subjects"]
    config = predictor.config
    return found | {
        "random": report["random_fixations"]["balanced_accuracy_by_fixation"][-1],
        "teacher": metrics["teacher"]["test"],
        "chosen": {key: getattr(config, key) for key in ("glimpse_pool", "scales", "overview_pool", "background")},
    }


def speed(study: Study, name: str) -> dict[str, Any]:
    """A rival's decoded image is shrunk for it, untimed. Ours is whole."""
    predictor, val = Predictor(file := trained(study, f"{name}/0")), read_manifest(study.data / name).split("val")
    examples, sessions = val[:: len(val) // TIMED], {key: graph(x) for key, x in rivals.graphs(study.out).items()}
    arrays = [load_image(one.path) for one in examples]
    calls: dict[str, tuple[Call, list[Any]]] = {
        "native": (predictor, arrays),
        "native, all fixations": (partial(predictor, early_stop=False), arrays),
        "onnx": (Predictor(file, "onnx"), arrays),
        "native, files": (predictor, [one.path for one in examples]),
    }
    for key, factor in {"teacher": predictor.config.glimpse_pool, "fine_tuned": None}.items():
        calls[key] = sessions[key], [rivals.shrunk(one, factor) for one in examples[:2]]
        calls[f"{key}, files"] = partial(_from_file, sessions[key], factor), examples[:2]
    labels = np.array([predictor.classes.index(one.labels[0]) for one in val])
    answers = (np.array([predictor(read(one.path)).index for one in val]) for read in (Path, load_image))
    files, decoded = (balanced_accuracy(labels, each) for each in answers)
    return {"microseconds": study.microseconds(calls), "from_files": files, "from_arrays": decoded}


def _from_file(session: Call, factor: int | None, example: Any) -> Any:
    return session(rivals.shrunk(example, factor))


def _folder(study: Study, name: str) -> Path:
    if name in SETS:
        return study.data / name
    if (folder := study.out / "data" / name).exists():
        return folder
    return trials.specks(folder) if name == "specks" else trials.grey_leaves(study.data / "coffee-leaves", folder)
