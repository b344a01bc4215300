"""Accuracy against the time from the file, for both our sizes and the rivals."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from benchmarks.pages import Results
from benchmarks.photos.measure import SETS
from benchmarks.photos.report import MODELS, scores

MARKERS = ("C0o", "C0s", "C9o", "C3^", "C1v")


def draw(results: Results, folder: Path) -> list[Path]:
    figure, legend = Figure(figsize=(11, 3.4), layout="constrained"), {}
    for axes, name in zip(figure.subplots(1, 4, sharey=True), SETS, strict=False):
        for (kind, title), marker in zip(MODELS.items(), MARKERS, strict=True):
            times = [us for run, us in results["microseconds"].items() if run in (f"{name}/{kind}", f"{name}/{kind}-0")]
            if times and (each := scores(results, name, kind)):
                [legend[title]] = axes.plot(times[0] / 1000, 100 * sum(each) / len(each), marker, markersize=8)
        axes.set(title=name, xscale="log", xlabel="ms from the file", xlim=(0.5, 200))
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.margins(y=0.15)
        axes.grid(alpha=0.3)
    figure.supylabel("Balanced accuracy (%)", fontsize="medium")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), fontsize="small")
    figure.savefig(folder / "rivals.png", dpi=110)
    return [folder / "rivals.png"]
