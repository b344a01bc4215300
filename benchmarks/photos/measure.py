"""Training each run once, scoring it on val/, and timing it beside its rivals."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pages
from benchmarks.photos import rivals, trials
from benchmarks.tasks.study import Call, Study, graph, report_on
from fixcore import Predictor, load_image, modelfile
from fixcore._utils.onnx_sessions import open_session
from fixcore.datasets import Options, Row, read_manifest
from fixcore.evaluation.metrics import balanced_accuracy
from fixcore.evaluation.unseen import rows_to_score, with_boxes_in_pixels
from fixcore.export import to_onnx

SETS = ("coffee-leaves", "road-signs", "sign-kinds", "potholes", "drones")
BACKGROUNDS = {
    "coffee-leaves": "healthy",
    "road-signs": "no_crosswalk",
    "sign-kinds": "none",
    "potholes": "none",
    "specks": "clean",
    "scans": "normal",
}
KINDS = ("labels", "boxes", "small")
BUNDLED = {"coffee-leaves/small-0": "coffee-leaves", "road-signs/small-0": "crossing-signs"}
UPDATE_STAGES = ("half", "updated")  # A model of half of the photos, and then its update with all.
# A run is SET/KIND-SEED, and a rival's is SET/RIVAL.
RUNS = (
    *(f"{name}/{kind}-{seed}" for name in SETS for kind in KINDS[:2] for seed in range(3)),
    *BUNDLED,
    *(f"sign-kinds/{stage}_boxes-0" for stage in UPDATE_STAGES),
    *(f"{name}/labels-0" for name in trials.TRIALS),
)
RIVAL_RUNS = tuple(f"{name}/{rival}" for name in SETS[:4] for rival in rivals.RIVALS)
TIMED = 24  # Photos of each set.
SHIFTS = range(1, 9)  # Pixels.


def trained(study: Study, run: str) -> Path:
    if run in BUNDLED:
        return modelfile.resolve(BUNDLED[run])
    name, variant = run.split("/")
    kind, seed = variant.split("-")
    stage, _, kind = kind.rpartition("_")
    folder = _folder(study, name)
    options: dict[str, Any] = {"background": BACKGROUNDS.get(name)}
    if stage == "half" and not (folder := study.out / "data" / f"half-{name}").exists():
        trials.first_half(study.data / name, folder)
    elif stage == "updated":
        options["init"] = trained(study, f"{name}/half_{kind}-{seed}")
    if kind == "boxes":
        options["annotations"] = folder / "boxes.csv"
    began = time.process_time()
    file = study.trained(run, folder, threads=1, seed=int(seed), **options)
    if not (record := file.with_name("time.json")).exists():
        pages.save(record, {"minutes": round((time.process_time() - began) / 60, 2)})
    return file


def minutes(study: Study, run: str) -> float:
    """Of processor time, which other work on the machine does not lengthen."""
    return json.loads(trained(study, run).with_name("time.json").read_text())["minutes"]


def fine_tuned(study: Study, run: str) -> dict[str, Any]:
    """For as long as our first run took."""
    (name, rival), record = run.split("/"), study.out / run / "rival.json"
    if not record.exists():
        limit, file = minutes(study, f"{name}/labels-0"), record.with_name("model.onnx")
        pages.save(record, rivals.fine_tune(rivals.RIVALS[rival], study.data / name, limit, file))
    return json.loads(record.read_text())


def is_trained(study: Study, run: str) -> bool:
    return run in BUNDLED or any((study.out / run / record).exists() for record in ("time.json", "rival.json"))


def score(study: Study, run: str) -> dict[str, Any]:
    name, predictor = run.partition("/")[0], Predictor(file := trained(study, run))
    folder, metadata = _folder(study, name), modelfile.read_metadata(file)
    boxes = folder / "boxes.csv" if name in SETS else None
    manifest, config, metrics = read_manifest(folder, Options(annotations=boxes)), metadata.config, metadata.metrics
    report = report_on(predictor, rows := rows_to_score(manifest, metadata))
    keys = ("balanced_accuracy", "mean_fixations", "balanced_accuracy_by_fixation")
    found = {key: report[key] for key in keys} | {"steps": metrics["steps"]}
    if run not in BUNDLED:
        found["minutes"] = minutes(study, run)
    if boxes:  # The road signs have boxes in train/ alone.
        boxed = [with_boxes_in_pixels(row) for row in manifest.split("train") if row.boxes]
        found["in_box"] = (report["subjects"] or report_on(predictor, boxed)["subjects"])["fixation_in_box"]
    if name in SETS and "_" not in run:
        found["flips"] = _flips(predictor, rows)
    if name == "drones":
        painted = sorted((study.data / "drones-painted-out").glob("*/*.jpg"))
        found["painted_out"] = float(np.mean([predictor(path).label == "background" for path in painted]))
    return found | {
        "random": report["random_fixations"]["balanced_accuracy_by_fixation"][-1],
        "pooled": metrics["test"]["pooled"],
        "scenery": metrics["scenery"],
        "int8": any(node.dtype == "int8" for node in config.convs),
        "chosen": {
            key: getattr(config, key) for key in ("size", "scales", "glimpse_pool", "overview_pool", "fixations")
        },
    }


def score_rival(study: Study, run: str) -> dict[str, Any]:
    record, val = fine_tuned(study, run), read_manifest(study.data / run.partition("/")[0]).split("val")
    classify, labels = _rival(study, run), [record["classes"].index(row.labels[0]) for row in val]
    answers = [classify(row.path).argmax() for row in val]
    return record | {"balanced_accuracy": round(balanced_accuracy(np.array(labels), np.array(answers)), 4)}


def speed(study: Study, name: str) -> dict[str, float]:
    """Microseconds from the file to the label, by run."""
    val = read_manifest(study.data / name).split("val")
    paths: list[Any] = [row.path for row in val[:: len(val) // TIMED]]
    ours = [f"{name}/{kind}-0" for kind in KINDS]
    calls: dict[str, tuple[Call, list[Any]]] = {}
    for run in (*ours, *(run for run in RIVAL_RUNS if run.startswith(name))):
        if is_trained(study, run):
            calls[run] = Predictor(trained(study, run)) if run in ours else _rival(study, run), paths
    return study.microseconds(calls)


def export_speed(study: Study) -> dict[str, float]:
    """Microseconds for a decoded street scene in onnxruntime: our large model's export, and the dense rival."""
    ours, rival = "sign-kinds/boxes-0", "sign-kinds/dense"
    if not (is_trained(study, ours) and is_trained(study, rival)):
        return {}
    val = read_manifest(study.data / "sign-kinds").split("val")
    scenes = [load_image(row.path) for row in val[:: len(val) // TIMED]]
    session = open_session(to_onnx(trained(study, ours), study.out / ours / "onnx")[0])
    calls: dict[str, tuple[Call, list[Any]]] = {
        "ours": (lambda scene: session.run(None, {"image": scene[None]}), scenes),
        "dense": (graph(study.out / rival / "model.onnx"), scenes),
    }
    return study.microseconds(calls)


def _rival(study: Study, run: str) -> Callable[[Any], Any]:
    """From a file to its logits."""
    session, read = (
        graph(study.out / run / "model.onnx"),
        partial(rivals.read, size=tuple(fine_tuned(study, run)["size"])),
    )
    return lambda path: session(read(path))


def _flips(predictor: Predictor, rows: list[Row]) -> float:
    """The share of the labels that change when the photo moves right and down, as a mean over the shifts."""
    changed = []
    for row in rows:
        pixels = load_image(row.path)
        label, padded = predictor(pixels).label, np.pad(pixels, [(SHIFTS[-1], 0), (SHIFTS[-1], 0), (0, 0)], "edge")
        for shift in SHIFTS:
            moved = padded[SHIFTS[-1] - shift :, SHIFTS[-1] - shift :][: len(pixels), : pixels.shape[1]]
            changed.append(predictor(moved).label != label)
    return round(float(np.mean(changed)), 4)


def _folder(study: Study, name: str) -> Path:
    if name in SETS:
        return study.data / name
    if not (folder := study.out / "data" / name).exists():
        trials.TRIALS[name](study.data, folder)
    return folder
