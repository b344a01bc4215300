"""The tables of docs/photos.md. A dash stands for a run that has not been made."""

from collections.abc import Callable
from statistics import mean

from benchmarks.pages import Results, markdown
from benchmarks.photos.measure import SETS
from benchmarks.photos.rivals import RIVALS
from benchmarks.photos.trials import TRIALS

OURS = {"labels": "Large, from labels alone", "boxes": "Large, with boxes", "small": "Small, from labels alone"}
MODELS = OURS | {kind: rival.title for kind, rival in RIVALS.items()}
MISSING = "–"


def tables(results: Results) -> dict[str, str]:
    return {make.__name__: make(results) for make in (accuracy, files, details, fixations, scenery, updates, trials)}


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
        return f"{mean(each):.1%}{seeds}"

    return _by_model("Balanced accuracy", cell)


def files(results: Results) -> str:
    def cell(name: str, kind: str) -> str:
        microseconds = results["microseconds"].get(f"{name}/{kind}-0" if kind in OURS else f"{name}/{kind}")
        return f"{microseconds / 1000:.1f} ms" if microseconds else MISSING

    return _by_model("From the file to the label", cell)


def details(results: Results) -> str:
    """Of the first seed."""
    rows = []
    for title, run in _first_seeds(results):
        shares = [f"{run[key]:.0%}" for key in ("in_box", "random")] + [f"{run['flips']:.1%}"]
        rows.append([title, _retina(run), f"{run['mean_fixations']:.1f} of {run['chosen']['fixations']}", *shares])
        rows[-1].append(f"{run['minutes']:.1f}")
    header = ["", "Glimpse", "Fixations", "A fixation in a box", "At random", "Flips", "Minutes to train"]
    return markdown(header, rows)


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


def updates(results: Results) -> str:
    rows = []
    for kind in ("labels", "boxes"):
        cells = []
        for runs in (runs_of(results, "sign-kinds", f"{stage}{kind}") for stage in ("half_", "updated_", "")):
            accuracies, minutes = ([run[key] for run in runs] for key in ("balanced_accuracy", "minutes"))
            cells.append(f"{mean(accuracies):.1%} in {min(minutes):.1f} minutes" if runs else MISSING)
        rows.append([OURS[kind], *cells])
    return markdown(["`sign-kinds`", "Trained on half", "That, updated with all", "Trained on all"], rows)


def trials(results: Results) -> str:
    rows = []
    for name in TRIALS:
        for run in runs_of(results, name, "labels"):
            rows.append([f"`{name}`", f"{run['balanced_accuracy']:.1%}", _retina(run), f"{run['minutes']:.1f}"])
    for run in runs_of(results, "coffee-leaves", "multilabel"):
        score = f"{run['mean_average_precision']:.1%} mean average precision"
        rows.append(["`coffee-leaves`, several labels", score, _retina(run), f"{run['minutes']:.1f}"])
    return markdown(["Set", "Balanced accuracy", "Glimpse", "Minutes to train"], rows)


def _first_seeds(results: Results) -> list[tuple[str, Results]]:
    keys = [(name, kind) for name in SETS for kind in OURS if f"{name}/{kind}-0" in results["runs"]]
    return [(f"`{name}`, {kind}", results["runs"][f"{name}/{kind}-0"]) for name, kind in keys]


def _retina(run: Results) -> str:
    chosen = run["chosen"]
    scale = f"1/{chosen['glimpse_pool']} size" if chosen["glimpse_pool"] > 1 else "full size"
    scales = ", in 2 scales" if chosen["scales"] > 1 else ""
    return f"{chosen['size']} px at {scale}{scales}{', int8' if run['int8'] else ''}"


def _by_model(title: str, cell: Callable[[str, str], str]) -> str:
    rows = [[model, *(cell(name, kind) for name in SETS)] for kind, model in MODELS.items()]
    return markdown([title, *(f"`{name}`" for name in SETS)], rows)
