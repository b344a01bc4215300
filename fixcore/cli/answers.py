"""What `predict` does with each answer: it prints it, and may draw it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import click

from fixcore._utils.files import writing
from fixcore._utils.text import counted, plain
from fixcore.cli import common
from fixcore.errors import FixcoreError
from fixcore.io.loading import open_source
from fixcore.io.video import is_video
from fixcore.overlay import draw_frame
from fixcore.results import Prediction

LONGEST_VIDEO_SIDE = 4096  # Pixels, of a saved video.


class Answer(NamedTuple):
    path: Path
    result: Prediction | FixcoreError
    frame: int | None = None
    time: float | None = None


def report(answer: Answer, as_json: bool) -> None:
    record: dict[str, Any] = {"path": str(answer.path)}
    if answer.frame is not None:
        record |= {"frame": answer.frame, "time": answer.time}
    if isinstance(answer.result, Prediction):
        click.echo(json.dumps(record | answer.result.to_dict()) if as_json else _line(answer, answer.result))
        return
    common.complain(answer.result)
    if as_json:
        click.echo(json.dumps(record | {"error": str(answer.result)}))


def _line(answer: Answer, prediction: Prediction) -> str:
    remarks = [f"{prediction.score:.1%}", counted(len(prediction.fixations), "fixation")]
    if answer.frame is not None:
        remarks.append(f"frame {answer.frame}")
    if not prediction.familiar:
        remarks.append("unfamiliar")
    line = f"{answer.path}: {_names(prediction)} ({', '.join(remarks)})"
    if prediction._config.is_for_photos and prediction.findings:
        line += f" at {prediction.findings[0].x:.0f}, {prediction.findings[0].y:.0f}"
    return plain(line)


def _names(prediction: Prediction) -> str:
    return ", ".join(prediction.labels) or prediction.label


def save_plot(answer: Answer, style: str, folder: Path) -> Answer:
    """Under a name that is not taken: inputs may share a stem, and may be in this very folder."""
    if not isinstance(answer.result, Prediction):
        return answer
    stem = f"{answer.path.stem}-{answer.frame}" if answer.frame else answer.path.stem
    target, number = folder / f"{stem}.plot.png", 1
    try:
        with writing(target):
            while target.exists():
                number += 1
                target = folder / f"{stem}.plot-{number}.png"
            answer.result.plot(style).save(target)
    except FixcoreError as error:
        return answer._replace(result=error)
    return answer


def save_frame(answer: Answer, prediction: Prediction, writer: Any) -> None:
    caption = f"{_names(prediction)} {prediction.score:.0%}{'' if prediction.familiar else ', unfamiliar'}"
    picture = draw_frame(open_source(prediction._image), prediction.findings, caption, LONGEST_VIDEO_SIDE)
    # A pipe's times are those of reading, which may be far quicker than the frames were taken.
    writer.write(picture, answer.frame or 0, answer.time if is_video(answer.path) else None)
