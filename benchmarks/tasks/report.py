"""The benchmark's tables, from its JSON alone."""

from benchmarks.pages import Results, markdown

PUBLISHED = {"mnist-28": 1.07, "mnist-translated-60": 1.2, "mnist-cluttered-60": 4.04, "mnist-cluttered-100": 8.11}


def tables(results: Results) -> dict[str, str]:
    makers = (machine, papers, ram, catch, clutter, megapixel, folder)
    return {make.__name__: make(results) for make in makers}


def machine(results: Results) -> str:
    timed_on = results["latencies"]["machine"]
    processor, runtime = f"{timed_on['processor']} ({timed_on['instruction_set']})", timed_on["versions"]["onnxruntime"]
    return f"Latencies are from one thread of {processor}, with dense networks in onnxruntime {runtime}."


def papers(results: Results) -> str:
    """Accuracies, each beside the best of its source paper."""
    published = {"mnist-cued-50": "95.73%", "mnist-plain-50": "92.37%"}
    published |= {name: f"{100 - error:.2f}%" for name, error in PUBLISHED.items()}
    rows = []
    for name, theirs in (published | {"mnist-megapixel": "about 80%", "catch": "about 85%"}).items():
        row = results["bundled"][name]
        early = f"{row['accuracy']:.2%} at {row['mean_fixations']:.1f}" if "at_budget" in row else ""
        rows.append([f"`{name}`", f"{row.get('at_budget', row['accuracy']):.2%}", early, theirs])
    return markdown(["Model", "Accuracy", "Stopping early, at so many fixations", "The paper"], rows)


def ram(results: Results) -> str:
    rows = [
        [
            f"`{name}`",
            _error(row["at_budget"]),
            f"{published}%",
            f"{_error(row['accuracy'])} at {row['mean_fixations']:.2f}",
            _error(row["random"]),
            f"{row['minutes']:.0f}",
        ]
        for name, published in PUBLISHED.items()
        for row in [results["bundled"][name]]
    ]
    return markdown(["Model", "Error", "RAM", "Stopping early", "Random fixations", "Minutes"], rows)


def catch(results: Results) -> str:
    row = results["bundled"]["catch"]
    ours = ["`catch`", f"{row['accuracy']:.2%}", f"{row['frames'] / 1e6:.1f}M", f"{row['minutes']:.0f}"]
    return markdown(["Agent", "Caught", "Training frames", "Minutes"], [ours, ["RAM", "about 85%", "20M", ""]])


def clutter(results: Results) -> str:
    rows, times = results["clutter"], results["latencies"]["clutter"]
    names = {
        "ours": "The recipe of `mnist-cluttered-60`",
        "ram": "RAM's network and training",
        "random": "Our network, random fixations",
        "dense": "A dense CNN",
    }
    lines = [
        [name, _error(rows[key]["at_budget"]), f"{rows[key]['minutes']:.1f}", _time(times.get(key))]
        for key, name in names.items()
    ]
    lines.append(["The bundled model, stopping early", "", "", _time(times["stopping"])])
    return markdown(["Model", "Error", "Minutes", "Latency"], lines)


def megapixel(results: Results) -> str:
    part, ours = results["megapixel"], results["bundled"]["mnist-megapixel"]
    times, side = results["latencies"]["megapixel"], part["shrunk"]["side"]
    rows = [
        ("`mnist-megapixel`", "ours", ours["accuracy"]),
        ("The same on the onnx backend", "onnx", None),
        ("From labels alone", "labels_only", part["labels_only"]["accuracy"]),
        ("The dense CNN at full size", "dense", None),
        (f"The dense CNN at {side}×{side}", "shrunk", part["shrunk"]["accuracy"]),
        ("Reading each pixel once (`np.max`)", "read", None),
    ]
    lines = [[name, f"{score:.1%}" if score else "", *_speed(times, key)] for name, key, score in rows]
    return markdown(["Model", "Accuracy", "Latency", "Against full size"], lines)


def folder(results: Results) -> str:
    row = results["cluttered_folder"]
    cells = [f"{row['accuracy']:.1%}", f"{row['mean_fixations']:.2f}", f"{row['random']:.1%}", f"{row['minutes']:.1f}"]
    return markdown(["Accuracy", "Mean fixations", "Random fixations", "Minutes"], [cells])


def _error(accuracy: float) -> str:
    return f"{1 - accuracy:.2%}"


def _time(microseconds: float | None) -> str:
    return f"{microseconds:,.0f} µs" if microseconds else ""


def _speed(times: dict[str, float], key: str) -> list[str]:
    return [_time(times[key]), f"{times['dense'] / times[key]:,.1f}×"] if key in times else ["", ""]
