"""The benchmark's tables, from its JSON alone."""

from benchmarks.pages import Results, markdown


def tables(results: Results) -> dict[str, str]:
    models = results["models"]
    names = [f"`{model}`" for model in models]
    files = (
        [name, f"{row['decode']:,.1f}", *(f"{row[model]:,.1f} ({row[model] / row['decode']:.2g}×)" for model in models)]
        for name, row in results["files"].items()
    )
    pyramids = (
        [
            name,
            *(f"{row[model]['milliseconds'] / 1e3:.1f} s, {row[model]['peak_megabytes']:.0f} MB" for model in models),
        ]
        for name, row in results["pyramids"].items()
    )
    threads = (
        [name, f"{row['1']:.2f}", f"{row['2']:.2f}", f"{row['1'] / row['2']:.2f}×"]
        for name, row in results["threads"].items()
    )
    return {
        "machine": f"Measured on {results['machine']['processor']}, with {results['machine']['cores']} cores.",
        "files": markdown(["Milliseconds", "Decoding alone", *names], files),
        "pyramids": markdown(["Pyramid", *names], pyramids),
        "threads": markdown([f"A list of files, {names[0]}", "One thread, ms a file", "Two", "Speed-up"], threads),
    }
