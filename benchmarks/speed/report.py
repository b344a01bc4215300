"""The benchmark's tables, from its JSON alone."""

from benchmarks.pages import Results, markdown
from benchmarks.speed.dense import CHANNELS
from benchmarks.speed.measure import SIDES
from benchmarks.speed.runtimes import NATIVE


def label(name: str) -> str:
    return f"Dense CNN, {name}" if name in CHANNELS else f"fixcore, {name}"


def tables(results: Results) -> dict[str, str]:
    times, dense, bench = results["runtimes_us"], results["dense"], results["bench"]
    floor, work, threads, training = (results[key] for key in ("floor_us", "work", "two_threads", "training_us"))
    runtimes = [
        [name, f"{us:,.0f}", f"{us / times[NATIVE]:.1f}"] for name, us in sorted(times.items(), key=lambda x: x[1])
    ]
    fastest = dense["early stop"]["us"]
    rivals = [
        [label(name), f"{x['accuracy']:.2%}", f"{x['us']:.0f}", f"{x['us'] / fastest:.1f}"] for name, x in dense.items()
    ]
    sizes = [[label(name), *(f"{us:,.0f}" for us in row)] for name, row in results["sizes_us"].items()]
    limits = [
        [f"{work['multiply_adds']:,} multiply-adds at the core's peak rate", f"{floor['arithmetic']:.1f} µs"],
        [f"{work['weight_bytes']:,} bytes of weights at the cache's bandwidth", f"{floor['reading']:.1f} µs"],
        ["One image, the whole `Predictor` call", f"{times[NATIVE] / max(floor.values()):.2f} times the larger"],
        ["A batch of 1,024", f"{floor['arithmetic'] / results['batch_us']:.0%} of the peak rate"],
    ]
    scaling = [
        ["One batch of 1,024, with `threads=2`", f"{threads['batch']:.2f}"],
        ["Two callers, with a batch of 512 each", f"{threads['callers with batches']:.2f}"],
        ["Two callers, with one image at a time", f"{threads['callers with images']:.2f}"],
    ]
    backends = [[name, *(f"{value:,.0f}" for value in row.values())] for name, row in bench["backends"].items()]
    apart = [
        ["Decoding a 50×50 PNG, which the latencies leave out", f"{bench['decode_p50_us']:.0f} µs"],
        ['`python -c "import numpy, PIL.Image"`, which each cold start includes', f"{bench['bare_start_ms']:.0f} ms"],
    ]
    step = [
        f"{training['step'] / 1e3:.0f} ms",
        f"{training['data'] / 1e3:.1f} ms",
        f"{training['data'] / training['step']:.0%}",
    ]
    return {
        "dense": markdown(["Model", "Accuracy", "µs an image", "Times the early stop's"], rivals),
        "sizes": markdown(["µs an image", *(f"{side}²" for side in SIDES)], sizes),
        "runtimes": markdown(["Runtime", "µs", "Times the native engine's"], runtimes),
        "floor": markdown(["Six fixations", "Measured"], limits),
        "threads": markdown(["Two threads", "Times one thread's speed"], scaling),
        "backends": markdown(
            ["Backend", "p50 µs", "p99 µs", "4096² p50 µs", "Images/s in batches", "Cold start ms", "Peak MB"], backends
        ),
        "apart": markdown(["Timed apart", "Measured"], apart),
        "crop": _crop(results["profile"]["results"]),
        "training": markdown(["A step", "Making scenes and cropping", "Share"], [step]),
    }


def _crop(rows: list[Results]) -> str:
    lines = []
    for ours in (row for row in rows if row["kernel"] == "cpp"):
        slower = {row["kernel"]: row["p50_us"] / ours["p50_us"] for row in rows if row["case"] == ours["case"]}
        speeds = "{glimpses_per_second:,.0f} {gb_per_second:.1f} {share_of_copy:.0%}".format(**ours).split()
        lines.append([ours["case"], *speeds, f"{slower['grid_sample']:.1f}", f"{slower['gather']:.1f}"])
    return markdown(["Images, patch", "Glimpses/s", "GB/s", "Of a copy", "Times `grid_sample`", "Times gather"], lines)
