"""The benchmark's tables, from its JSON alone."""

from benchmarks.pages import Results, markdown

FINDINGS = {
    "first_finding_in_box": "The first finding is in the box",
    "finding_recall": "Boxes found, with their label",
    "finding_precision": "Findings that are true",
    "finding_iou": "Their IoU",
}


def tables(results: Results) -> dict[str, str]:
    return {make.__name__: make(results) for make in (findings, clips, summary)}


def findings(results: Results) -> str:
    rows = [[row["class"], *(f"{row[key]:.1%}" for key in FINDINGS)] for row in results["findings"]["classes"]]
    return markdown(
        ["Class", *FINDINGS.values()], [*rows, ["All", f"**{results['findings']['all']:.1%}**", "", "", ""]]
    )


def clips(results: Results) -> str:
    rows = [[f"`{name}`", *_totals([clip])] for name, clip in results["clips"].items()]
    header = ["Single frames → video", "Frames labelled rightly", "The first finding is in the box", "Changes of label"]
    return markdown(header, rows)


def _totals(clips: list[Results]) -> list[str]:
    frames, cells = sum(clip["frames"] for clip in clips), []
    for key in ("right", "in_box", "changes"):
        counts = [sum(clip[way][key] for clip in clips) for way in ("alone", "together")]
        cells.append(" → ".join(str(count) if key == "changes" else f"{count / frames:.1%}" for count in counts))
    return cells


def summary(results: Results) -> str:
    us, visits = results["microseconds"], results["arrivals"]
    video = f"{us['video'] / 1000:.1f} ms, or {us['video'] / us['decoding']:.1f} times its decoding alone"
    extra = [f"{us[f'{size} findings'] / us[f'{size} call'] - 1:+.1%}" for size in ("large", "small")]
    memory = " and ".join(f"{size:.1f} MB" for size in results["megabytes"].values())
    frames = " and ".join(f"{int(count):,}" for count in results["megabytes"])
    found, (right, _, changes) = results["findings"], _totals(list(results["clips"].values()))
    worst = min(found["classes"], key=lambda row: row["first_finding_in_box"])
    in_box = f"{found['all']:.1%}, and at worst {worst['first_finding_in_box']:.1%} ({worst['class']})"
    rows = [
        ["The first finding lies in the true box", in_box],
        ["Frames labelled rightly, singly → as video", right],
        ["Changes of label, likewise", changes],
        ["A frame of 640×512 video", video],
        ["Reading the findings", f"{extra[0]}, or {extra[1]} for `crossing-signs`"],
        [f"An arrival is told, in the slowest of {visits['visits']} scenes", f"At frame {visits['found_by']}"],
        ["A departure", f"At frame {visits['left_by']}"],
        [f"Memory after {frames} frames", memory],
    ]
    return markdown(["What", "Measured"], rows)
