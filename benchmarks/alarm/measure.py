"""Scoring and timing findings and videos."""

import csv
import resource
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.pages import DOCS
from benchmarks.tasks.study import report_on
from fixcore import Prediction, Predictor, load_image
from fixcore._utils.timing import time_in_turns
from fixcore.datasets import Box, Options, read_manifest
from fixcore.evaluation.localisation import points_at
from fixcore.evaluation.unseen import rows_to_score
from fixcore.io.video import read_frames

BEFORE, DURING, AFTER = 10, 8, 8  # Frames, of an object's visit.
LATE = 500  # The frame of the first visit.
TIMED_FRAMES = 40  # Of each clip.


def findings(predictor: Predictor, folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder, Options(annotations=folder / "boxes.csv"))
    report = report_on(predictor, rows_to_score(manifest, predictor._metadata))
    return {
        "all": report["subjects"]["first_finding_in_box"],
        "classes": [row for row in report["per_class"] if row["images"]],
    }


def clips(predictor: Predictor, folder: Path) -> dict[str, Any]:
    """Each frame alone, and then as a video. One without a box has no right answer, but its label may still change."""
    boxes: dict[str, dict[int, Box]] = defaultdict(dict)
    with (folder / "boxes.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            x0, y0, x1, y1 = (float(row[key]) for key in ("x0", "y0", "x1", "y1"))
            boxes[row["video"]][int(row["frame"])] = Box(x0, y0, x1, y1, row["label"])
    results = {}
    for name, truth in boxes.items():
        alone = [predictor(frame.image) for frame in read_frames(folder / name, 1)]
        together = list(predictor.video(folder / name))
        results[name] = {"frames": len(truth), "alone": _score(alone, truth), "together": _score(together, truth)}
    return results


def _score(answers: Sequence[Prediction], truth: dict[int, Box]) -> dict[str, int]:
    boxed = [(answer, truth[i]) for i, answer in enumerate(answers) if i in truth]
    return {
        "right": sum(answer.label == box.label for answer, box in boxed),
        "in_box": sum(bool(answer.findings) and points_at(answer.findings[0], box) for answer, box in boxed),
        "changes": sum(one.label != other.label for one, other in pairwise(answers)),
    }


def arrivals(predictor: Predictor, data: Path) -> dict[str, Any]:
    """A scene with its object painted out, then with it, and then without it again: the frames until each is told.

    It takes every tenth scene in which the model tells both from single frames. The first visit comes late.
    """
    found, left = list[int](), list[int]()
    for path in sorted((data / "drones" / "val").glob("*/*.jpg"))[::10]:
        full, empty = load_image(path), load_image(data / "drones-painted-out" / path.parent.name / path.name)
        if predictor(full).findings and not predictor(empty).findings:
            before = BEFORE if found else LATE
            seen = [bool(p.findings) for p in predictor.video([empty] * before + [full] * DURING + [empty] * AFTER)]
            found.append([*seen[before : before + DURING], True].index(True) + 1)
            left.append([*seen[before + DURING :], False].index(False) + 1)
    return {"visits": len(found), "found_by": max(found), "left_by": max(left)}


def speed(predictor: Predictor, folder: Path, seconds: float) -> dict[str, float]:
    """For a frame, as a mean over the start of each clip."""
    paths = sorted(folder.glob("*.mp4"))
    frames = [next(read_frames(path, 1)).image for path in paths]

    def through(open_frames: Callable[[Path], Any]) -> None:
        for path in paths:
            for _ in zip(range(TIMED_FRAMES), open_frames(path), strict=False):
                pass

    videos = {"decoding": partial(through, partial(read_frames, every=1)), "video": partial(through, predictor.video)}
    times = {name: one.p50 / len(paths) / TIMED_FRAMES for name, one in time_in_turns(videos, seconds).items()}
    street = load_image(DOCS.parent / "examples" / "streets" / "crosswalk.jpg")
    for size, own, images in (("large", predictor, frames), ("small", Predictor("crossing-signs"), [street])):
        calls = {f"{size} call": partial(own, images), f"{size} findings": partial(_findings, own, images)}
        times |= {name: one.p50 / len(images) for name, one in time_in_turns(calls, seconds).items()}
    return {name: round(1e6 * value, 1) for name, value in times.items()}


def _findings(predictor: Predictor, images: list[Any]) -> list[Any]:
    return [prediction.findings for prediction in predictor(images)]


def memory(frames: int) -> dict[str, float]:
    """The resident megabytes after a hundredth of a long H.264 file, and after all of it, with a small model."""
    sizes = {}
    with tempfile.TemporaryDirectory() as folder:
        _write_long_video(path := Path(folder, "long.mkv"), frames)
        for count, prediction in enumerate(Predictor("crossing-signs").video(path), start=1):
            if prediction.findings and count in (frames // 100, frames):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes[str(count)] = round(pages * resource.getpagesize() / 1e6, 1)
    return sizes


def _write_long_video(path: Path, frames: int) -> None:
    """A hundred frames of a street that sways, encoded once and repeated."""
    street = load_image(DOCS.parent / "examples" / "streets" / "crosswalk.jpg")
    with av.open(path, "w") as container:
        stream: Any = container.add_stream("libx264", 25, {"tune": "zerolatency"}, width=300, height=400)
        pictures = (
            av.VideoFrame.from_ndarray(np.roll(street, round(4 * np.sin(i * np.pi / 50)), 1)) for i in range(100)
        )
        container.start_encoding()
        packets = [(bytes(one), one.is_keyframe) for picture in pictures for one in stream.encode(picture)]
        for number in range(frames):
            data, is_keyframe = packets[number % len(packets)]
            packet: Any = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 25), is_keyframe
            packet.pts = packet.dts = number
            container.mux(packet)
