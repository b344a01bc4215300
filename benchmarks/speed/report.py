"""The benchmark's tables, from its JSON alone. A time stands in one table, and the others give ratios."""

from benchmarks.pages import Results, markdown
from benchmarks.speed.dense import CHANNELS
from benchmarks.speed.measure import SIDES
from benchmarks.speed.runtimes import NATIVE


def label(name: str) -> str:
    return f"Dense CNN, {name}" if name in CHANNELS else f"fixcore, {name}"


def tables(results: Results) -> dict[str, str]:
    makers = [_machine, _dense, _sizes, _familiarity, _runtimes, _backends, _threads]
    return {make.__name__[1:]: make(results) for make in [*makers, _crop, _limits, _training]}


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


def _limits(results: Results) -> str:
    floor, rows = results["floor_us"], []
    for x in results["overviews_us"]:
        rows.append([_on(x), f"{x['call']:,.0f} µs, or {x['call'] / x['read']:.1f} times `image.max()`"])
    shares = {f"{_on(x)}, batched": x["share"] for x in results["photo_batches"]}
    shares["`mnist-cued-50`, batched"] = floor["arithmetic"] / results["batch_us"]
    rows += [[name, f"{share:.0%} of the peak rate"] for name, share in shares.items()]
    rows.append(["Cropping 64² from RGB photos", f"{results['colour_crop']:.1f} times a copy"])
    return markdown(["Work", "Against the hardware's limit"], rows)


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


def _training(results: Results) -> str:
    step, data = results["training_us"]["step"], results["training_us"]["data"]
    return markdown(["A step", "Of which making images and cropping"], [[f"{step / 1e3:.0f} ms", f"{data / step:.0%}"]])


def _on(row: Results) -> str:
    return "`{}` on {}×{}".format(row["model"], *row["size"])
