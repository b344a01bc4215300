"""The benchmark's tables, from its JSON alone. A dash stands for a run that has not been made."""

from collections.abc import Callable
from statistics import mean

from benchmarks.pages import Results, markdown
from benchmarks.photos.measure import SETS
from benchmarks.photos.rivals import RIVALS
from benchmarks.photos.trials import TRIALS

OURS = {"labels": "Large", "boxes": "Large, with boxes", "small": "Small"}
MODELS = OURS | {kind: rival.title for kind, rival in RIVALS.items()}
MISSING = "–"


def tables(results: Results) -> dict[str, str]:
    makers = accuracy, files, costs, fixations, scenery, others
    return {make.__name__: make(results) for make in makers}


def runs_of(results: Results, name: str, kind: str) -> list[Results]:
    """One for each seed."""
    every = results["runs"] | results["rivals"]
    return [run for key, run in every.items() if key == f"{name}/{kind}" or key.startswith(f"{name}/{kind}-")]


def scores(results: Results, name: str, kind: str) -> list[float]:
    return [run["balanced_accuracy"] for run in runs_of(results, name, kind)]


def accuracy(results: Results) -> str:
    def cell(name: str, kind: str) -> str:
        if not (each := scores(results, name, kind)):
            return MISSING
        seeds = f" ({', '.join(f'{100 * score:.1f}' for score in each)})" if len(each) > 1 else ""
        return f"{100 * mean(each):.1f}{seeds}"

    return _by_model("Balanced accuracy (%)", cell)


def files(results: Results) -> str:
    def cell(name: str, kind: str) -> str:
        microseconds = results["microseconds"].get(f"{name}/{kind}-0" if kind in OURS else f"{name}/{kind}")
        return f"{microseconds / 1000:.1f}" if microseconds else MISSING

    return _by_model("Milliseconds from the file", cell)


def costs(results: Results) -> str:
    """Of each set's large models, with boxes where that is how it is meant to be learned."""
    columns = []
    for name in SETS:
        runs = runs_of(results, name, "boxes" if name == "drones" else "labels")
        curves = [run["balanced_accuracy_by_fixation"] for run in runs]
        shares = [mean(curve[min(step, len(curve)) - 1] for curve in curves) for step in (1, 3, 16)]
        shares += [mean(run[key] for run in runs if key in run) for key in ("pooled", "random", "in_box", "flips")]
        counts = [mean(run["mean_fixations"] for run in runs), max(run["minutes"] for run in runs)]
        columns.append([f"{value:.1f}" for value in (*(100 * share for share in shares), *counts)])
    titles = ["After one fixation (%)", "After three", "After all", "Pooled, with no decoder", "With random fixations"]
    titles += ["A fixation in a box", "Flips", "Mean fixations", "Most minutes to train"]
    return markdown(["Large", *SETS], map(list, zip(titles, *columns, strict=True)))


def fixations(results: Results) -> str:
    """Means over the seeds, whose budgets may differ. A curve goes on level from its budget."""
    rows, steps = [], (1, 2, 3, 6, 12, 16)
    for name in SETS:
        for kind in OURS:
            if runs := runs_of(results, name, kind):
                curves = [run["balanced_accuracy_by_fixation"] for run in runs]
                shares = [mean(curve[min(step, len(curve)) - 1] for curve in curves) for step in steps]
                shares.append(mean(run["pooled"] for run in runs))
                rows.append([f"`{name}`, {kind}", *(f"{100 * share:.1f}" for share in shares)])
    return markdown(["After so many fixations", *map(str, steps), "Pooled, without the decoder"], rows)


def scenery(results: Results) -> str:
    rows = []
    for title, run in _first_seeds(results):
        shares = [run["scenery"].get(key) for key in ("elsewhere", "without_finding", "by_chance", "blur", "guess")]
        shares.append(run.get("painted_out"))
        rows.append([title, *(MISSING if share is None else f"{share:.1%}" for share in shares)])
    header = [
        "",
        "Same answer elsewhere",
        "Without the finding",
        "By chance",
        "A blur scores",
        "A guess",
        "Painted out",
    ]
    return markdown(header, rows)


def others(results: Results) -> str:
    rows = []
    if painted := [run["painted_out"] for run in runs_of(results, "drones", "boxes")]:
        rows.append(["drones, painted out", f"{mean(painted):.1%} answered `background`"])
    named = {"sign-kinds with boxes: half of it": ("sign-kinds", "half_boxes")}
    named["That, updated with all"] = "sign-kinds", "updated_boxes"
    named["All, from the start"] = "sign-kinds", "boxes"
    for title, (name, kind) in (named | {name: (name, "labels") for name in TRIALS}).items():
        if runs := runs_of(results, name, kind):
            score, minutes = (mean(run[key] for run in runs) for key in ("balanced_accuracy", "minutes"))
            rows.append([title, f"{score:.1%} in {minutes:.1f} minutes"])
    if us := results["export_microseconds"]:
        times = f"{us['ours'] / 1000:.1f} ms, against dense MobileNetV3's {us['dense'] / 1000:.1f}"
        rows.append(["sign-kinds with boxes: `model.onnx` on a decoded scene", times])
    return markdown(["Run", "Result"], rows)


def _first_seeds(results: Results) -> list[tuple[str, Results]]:
    keys = [(name, kind) for name in SETS for kind in OURS if f"{name}/{kind}-0" in results["runs"]]
    return [(f"`{name}`, {kind}", results["runs"][f"{name}/{kind}-0"]) for name, kind in keys]


def _by_model(title: str, cell: Callable[[str, str], str]) -> str:
    rows = [[model, *(cell(name, kind) for name in SETS)] for kind, model in MODELS.items()]
    return markdown([title, *SETS], rows)
