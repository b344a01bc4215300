"""The tables of docs/alarm.md."""

from benchmarks.pages import Results, markdown

FINDINGS = {
    "first_finding_in_box": "The first finding is in the box",
    "finding_recall": "Boxes found, with their label",
    "finding_precision": "Findings that are true",
    "finding_iou": "Their IoU",
}


def tables(results: Results) -> dict[str, str]:
    return {make.__name__: make(results) for make in (findings, clips, costs)}


def findings(results: Results) -> str:
    rows = [[row["class"], *(f"{row[key]:.1%}" for key in FINDINGS)] for row in results["findings"]["classes"]]
    return markdown(
        ["Class", *FINDINGS.values()], [*rows, ["All", f"**{results['findings']['all']:.1%}**", "", "", ""]]
    )


def clips(results: Results) -> str:
    def row(title: str, own: list[Results]) -> list[str]:
        frames, cells = sum(clip["frames"] for clip in own), [title]
        for key in ("right", "in_box", "changes"):
            counts = [sum(clip[way][key] for clip in own) for way in ("alone", "together")]
            cells.append(" → ".join(str(count) if key == "changes" else f"{count / frames:.1%}" for count in counts))
        return cells

    rows = [row(f"`{name}`", [clip]) for name, clip in results["clips"].items()]
    header = ["Single frames → video", "Frames labelled rightly", "The first finding is in the box", "Changes of label"]
    return markdown(header, [*rows, row("All", list(results["clips"].values()))])


def costs(results: Results) -> str:
    us, visits = results["microseconds"], results["arrivals"]
    video = f"{us['video'] / 1000:.1f} ms, or {us['video'] / us['decoding']:.1f} times its decoding to RGB alone"
    extra = [f"{us[f'{size} findings'] / us[f'{size} call'] - 1:+.1%}" for size in ("large", "small")]
    memory = ", and ".join(f"{size:.1f} MB after {int(count):,} frames" for count, size in results["megabytes"].items())
    rows = [
        ["A frame of a 640×512 video, decoding included", video],
        [
            "A call whose findings are read, against one whose are not",
            f"{extra[0]}, or {extra[1]} for `crossing-signs`",
        ],
        [
            f"An object that arrives is told, in the slowest of {visits['visits']} scenes",
            f"At its frame {visits['found_by']}",
        ],
        ["The answer returns to the background", f"At frame {visits['left_by']} without it"],
        ["Resident memory, as `crossing-signs` watches a long file", memory],
    ]
    return markdown(["What", "Measured"], rows)
