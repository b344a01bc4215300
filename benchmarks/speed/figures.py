"""The benchmark's figures."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.pages import Results
from benchmarks.speed.dense import CHANNELS
from benchmarks.speed.measure import SIDES
from benchmarks.speed.report import label
from fixcore.kernels import profiler


def draw(results: Results, folder: Path) -> list[Path]:
    figure = Figure(figsize=(10, 3.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    _accuracy(left, results["dense"])
    _sizes(right, results["sizes_us"])
    for axes in (left, right):
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(folder / "speed.png", dpi=110)
    profiler.plot(results["profile"], folder / "crop.png")
    return [folder / "speed.png", folder / "crop.png"]


def _accuracy(axes: Axes, models: Results) -> None:
    def curve(names: list[str], style: str, legend: str) -> None:
        points = [(models[name]["us"], 100 * models[name]["accuracy"]) for name in names]
        axes.plot(*zip(*points, strict=True), style, label=legend, markersize=12 if "*" in style else 5)
        for name, point in zip(names, points, strict=True):
            if len(names) > 1:
                axes.annotate(name.split()[0], point, xytext=(4, -11), textcoords="offset points", fontsize="small")

    curve([name for name in models if name.endswith("fixations")], "C0o-", "fixcore, by number of fixations")
    curve(["early stop"], "C0*", "fixcore, stopping early")
    curve(list(CHANNELS), "C3s-", "Dense CNNs in onnxruntime")
    axes.set(xscale="log", xlabel="µs for a 50×50 image", ylabel="Test accuracy (%)")
    axes.margins(0.1)
    axes.set_xticks([20, 50, 100, 200], ["20", "50", "100", "200"])


def _sizes(axes: Axes, sizes: Results) -> None:
    for (name, times), style in zip(sizes.items(), ("C0o-", "C0o--", "C3s:", "C3s--", "C3s-"), strict=True):
        axes.plot(SIDES, times, style, label=label(name), markersize=4)
    axes.set(xscale="log", yscale="log", xlabel="Side of the image (pixels)", ylabel="µs for an image")
    axes.set_xticks(SIDES, map(str, SIDES))
