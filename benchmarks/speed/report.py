"""The benchmark's tables, from its JSON alone. A time stands in one table, and the others give ratios."""

from benchmarks.pages import Results, markdown
from benchmarks.speed.dense import CHANNELS
from benchmarks.speed.measure import SIDES
from benchmarks.speed.runtimes import NATIVE


def label(name: str) -> str:
    return f"Dense CNN, {name}" if name in CHANNELS else f"fixcore, {name}"


def tables(results: Results) -> dict[str, str]:
    makers = [_machine, _dense, _sizes, _overviews, _familiarity, _runtimes, _backends, _floor, _threads]
    return {make.__name__[1:]: make(results) for make in [*makers, _crop, _colour, _training]}


def _machine(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    row = [machine["processor"], str(machine["cores"]), machine["instruction_set"], versions]
    return markdown(["Processor", "Cores", "Instruction set", "Software"], [row])


def _dense(results: Results) -> str:
    rows = [[label(name), f"{x['accuracy']:.2%}", f"{x['us']:.0f}"] for name, x in results["dense"].items()]
    return markdown(["Model", "Accuracy", "µs an image"], rows)


def _sizes(results: Results) -> str:
    sizes = results["sizes_us"]
    ratios = {name: [us / sizes["native"][0] for us in sizes[name][1:]] for name in ("native", *CHANNELS)}
    rows = [[label(name), *(f"{x:,.{int(x < 10)}f}" for x in row)] for name, row in ratios.items()]
    return markdown([f"Times fixcore's time at {SIDES[0]}²", *(f"{side}²" for side in SIDES[1:])], rows)


def _overviews(results: Results) -> str:
    rows = [
        [_on(x), f"{x['call']:,.0f}", f"{x['call'] / x['read']:.1f}", f"{x['arithmetic'] / x['read']:.1f}"]
        for x in results["overviews_us"]
    ]
    return markdown(["Model and image", "µs a call", "The call, in reads", "Its arithmetic alone, in reads"], rows)


def _familiarity(results: Results) -> str:
    return markdown(
        ["Part of a photo's call", "Share"], [["The familiarity check", f"{results['familiarity_cost']:.1%}"]]
    )


def _runtimes(results: Results) -> str:
    times = results["runtimes_us"]
    rows = [[name, f"{times[name] / times[NATIVE]:.1f}"] for name in sorted(times, key=times.get)]
    return markdown(["Runtime", "Times the native engine's time"], rows)


def _backends(results: Results) -> str:
    bench, keys = results["bench"], ("images_per_second", "cold_start_ms", "peak_memory_mb")
    rows = [
        [name, f"{x['p99_us'] / x['p50_us']:.1f}", *(f"{x[key]:,.0f}" for key in keys)]
        for name, x in bench["backends"].items()
    ]
    rows.append(["Importing NumPy and Pillow alone", "", "", f"{bench['bare_start_ms']:,.0f}", ""])
    return markdown(["Backend", "p99 over median", "Images/s in batches", "Cold start, ms", "Peak MB"], rows)


def _floor(results: Results) -> str:
    floor, one = results["floor_us"], results["runtimes_us"][NATIVE]
    limit = "Reading the weights" if floor["reading"] > floor["arithmetic"] else "Arithmetic"
    rows = [
        ["Default model, one image, the whole `Predictor` call", limit, f"{max(floor.values()) / one:.0%}"],
        ["Default model, in a batch", "Arithmetic", f"{floor['arithmetic'] / results['batch_us']:.0%}"],
        *([f"{_on(x)}, in a batch", "Arithmetic", f"{x['share']:.0%}"] for x in results["photo_batches"]),
    ]
    return markdown(["Work", "Limit", "Share of the limit's speed"], rows)


def _threads(results: Results) -> str:
    names = {
        "batch": "One batch, with `threads=2`",
        "callers with batches": "Two callers, with half a batch each",
        "callers with images": "Two callers, with one image at a time",
    }
    rows = [[names[key], f"{gain:.2f}"] for key, gain in results["two_threads"].items()]
    return markdown(["Two threads", "Times one thread's speed"], rows)


def _crop(results: Results) -> str:
    rows, lines = results["profile"]["results"], []
    for ours in (row for row in rows if row["kernel"] == "cpp"):
        slower = {row["kernel"]: row["p50_us"] / ours["p50_us"] for row in rows if row["case"] == ours["case"]}
        speeds = "{glimpses_per_second:,.0f} {gb_per_second:.1f} {share_of_copy:.0%}".format(**ours).split()
        lines.append([ours["case"], *speeds, f"{slower['grid_sample']:.1f}", f"{slower['gather']:.1f}"])
    return markdown(
        ["Images, glimpse", "Glimpses/s", "GB/s", "Of a copy", "Times `grid_sample`", "Times gather"], lines
    )


def _colour(results: Results) -> str:
    row = ["64 glimpses of 64² from uint8 RGB photos", f"{results['colour_crop']:.1f}"]
    return markdown(["A call of `crop`", "Times a copy of its output"], [row])


def _training(results: Results) -> str:
    step, data = results["training_us"]["step"], results["training_us"]["data"]
    return markdown(["A step", "Of which making images and cropping"], [[f"{step / 1e3:.0f} ms", f"{data / step:.0%}"]])


def _on(row: Results) -> str:
    return "`{}` on {}×{}".format(row["model"], *row["size"])
