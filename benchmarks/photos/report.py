"""The tables of docs/photos.md."""

from statistics import mean

from benchmarks.pages import Results, markdown
from benchmarks.photos.measure import SEEDS, SETS, TRIALS


def tables(results: Results) -> dict[str, str]:
    return {make.__name__: make(results) for make in (accuracy, fixations, speed, files, labels, trials)}


def accuracy(results: Results) -> str:
    def column(name: str) -> list[str]:
        runs, boxes = [results["runs"][f"{name}/{seed}"] for seed in SEEDS], results["runs"][f"{name}/boxes"]
        scores = [run["balanced_accuracy"] for run in runs]
        return [
            f"**{mean(scores):.1%}** ({', '.join(f'{100 * score:.1f}' for score in scores)})",
            f"{runs[0]['teacher']['balanced_accuracy']:.1%}",
            f"{results['rivals'][f'{name}/fine-tuned']['balanced_accuracy']:.1%}",
            f"{mean(run['random'] for run in runs):.1%}",
            f"{boxes['balanced_accuracy']:.1%}",
            f"{boxes['teacher']['balanced_accuracy']:.1%}",
            f"{runs[0]['minutes']:.1f}",
        ]

    rows = [
        "fixcore, from labels alone",
        "The teacher",
        "ResNet-18, fine-tuned at 224 px",
        "fixcore, fixating at random",
    ]
    rows += ["fixcore, with boxes", "The teacher, with boxes", "Minutes to train, the teacher included"]
    return _by_set("Balanced accuracy", rows, [column(name) for name in SETS])


def fixations(results: Results) -> str:
    def column(name: str) -> list[str]:
        runs, boxes = [results["runs"][f"{name}/{seed}"] for seed in SEEDS], results["runs"][f"{name}/boxes"]
        curve = [mean(step) for step in zip(*(run["balanced_accuracy_by_fixation"] for run in runs), strict=True)]
        return [
            _choices(runs[0]),
            ", ".join(f"{100 * score:.1f}" for score in curve),
            f"{mean(run['mean_fixations'] for run in runs):.1f}",
            *(f"{run['subjects']['fixation_in_box']:.0%}" for run in (runs[0], boxes)),
        ]

    rows = ["Scales and background", "Balanced accuracy after each fixation", "Mean fixations, stopping early"]
    rows += ["Images with a fixation in a true box", "The same, trained with boxes"]
    return _by_set("", rows, [column(name) for name in SETS])


def speed(results: Results) -> str:
    rows = {
        "native": "fixcore",
        "native, all fixations": "fixcore, all six fixations",
        "onnx": "fixcore's onnx backend",
    }
    return _times(results, "A decoded image", rows | {"fine_tuned": "ResNet-18 at 224 px", "teacher": "The teacher"})


def files(results: Results) -> str:
    rows = {"native, files": "fixcore", "fine_tuned, files": "ResNet-18 at 224 px", "teacher, files": "The teacher"}
    scores = ["{from_files:.1%} and {from_arrays:.1%}".format(**results["speed"][name]) for name in SETS]
    return f"{_times(results, 'From the file', rows)}\n| Our accuracy from files and arrays | {' | '.join(scores)} |"


def labels(results: Results) -> str:
    run = results["runs"]["coffee-leaves/labels"]
    cells = [f"{each['mean_average_precision']:.1%}" for each in (run, run["teacher"])]
    return markdown(
        ["Mean average precision", "The teacher's", "Mean fixations"], [[*cells, f"{run['mean_fixations']:.1f}"]]
    )


def trials(results: Results) -> str:
    rows = [
        [f"`{name}`", f"{run['balanced_accuracy']:.1%}", f"{run['teacher']['balanced_accuracy']:.1%}", _choices(run)]
        for name in TRIALS
        for run in [results["runs"][name]]
    ]
    return markdown(["Set", "fixcore", "The teacher", "Scales and background"], rows)


def _times(results: Results, title: str, rows: dict[str, str]) -> str:
    """The last row is the teacher's, and the others are compared with it."""
    columns = []
    for name in SETS:
        *times, teacher = (results["speed"][name]["microseconds"][key] / 1000 for key in rows)
        columns.append([*(f"{time:.2f} ms ({teacher / time:.1f}×)" for time in times), f"{teacher:.1f} ms"])
    return _by_set(title, list(rows.values()), columns)


def _choices(run: Results) -> str:
    chosen = run["chosen"]
    glimpses = f"1/{chosen['glimpse_pool']} size" if chosen["glimpse_pool"] > 1 else "full size"
    background = f"background `{chosen['background']}`" if chosen["background"] else "no background"
    glimpses += ", in 2 scales" * (chosen["scales"] > 1)
    return f"Glimpses at {glimpses}; overview at 1/{chosen['overview_pool']}; {background}"


def _by_set(title: str, rows: list[str], columns: list[list[str]]) -> str:
    return markdown([title, *(f"`{name}`" for name in SETS)], map(list, zip(rows, *columns, strict=True)))
