import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import click
from tqdm import tqdm

from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import on_terminal, say
from fixcore.cli import common
from fixcore.cli.answers import Answer, report, save_frame, save_plot
from fixcore.errors import FixcoreError, UsageError, attempt, describe, require
from fixcore.io import folders, pipes, video
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.predictor import Predictor
from fixcore.results import PLOT_STYLES, Prediction

Paths = tuple[Path, ...]


class _Input(NamedTuple):
    """A file, or a folder that failed."""

    path: Path
    problem: str = ""


@click.command("predict")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, help="A bundled name, or a .safetensors or .onnx file.")
@click.option("-r", "--recursive", is_flag=True, help="Look in subfolders too.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on a line for each image.")
@click.option("--plot", type=common.FOLDER, help="Draw each episode into this folder.")
@click.option("--plot-style", type=click.Choice(PLOT_STYLES), default="beliefs", help="What --plot shows.")
@click.option(
    "--every", type=click.IntRange(1, 2**31), default=1, metavar="N", help="Take one in N of a video's frames."
)
@click.option("--save-video", type=common.FILE, help="Draw a video's findings into this new .mp4, .mov or .mkv file.")
@click.option("--start", type=(float, float), metavar="X Y", help="The first fixation, if not the model's own.")
@common.call_options
@common.engine
def command(
    paths: Paths,
    model: str,
    recursive: bool,
    as_json: bool,
    plot: Path | None,
    plot_style: str,
    every: int,
    save_video: Path | None,
    **options: Any,
) -> None:
    """Classify image files, the images in folders, and the frames of videos. - is MJPEG on standard input."""
    predictor, failed, passed_over = common.pop_predictor(model, options), False, Counter[str]()

    def classify(found: _Input) -> Answer:
        if found.problem:
            return Answer(found.path, FixcoreError(found.problem))
        return Answer(found.path, attempt(predictor, found.path, **options))

    def answers() -> Iterator[Answer]:
        for has_frames, group in groupby(paths, _has_frames):
            if has_frames:  # Each frame builds on the last, and threads would hold its answer back.
                for path in group:
                    yield from _watch(predictor, path, every, options)
            else:
                yield from ordered_map(classify, _files(group, recursive, plot, passed_over), predictor.threads)

    total = None
    if on_terminal() and not any(map(_has_frames, paths)):
        total = sum(1 for _ in _files(paths, recursive, plot, Counter()))
    with ExitStack() as stack:
        writer = stack.enter_context(_video_writer(save_video, paths)) if save_video else None
        bar = stack.enter_context(tqdm(total=total, leave=False, unit=" images", disable=not on_terminal()))
        for answer in answers():
            if writer and isinstance(answer.result, Prediction):
                save_frame(answer, answer.result, writer)
            if plot:
                answer = save_plot(answer, plot_style, plot)
            failed |= isinstance(answer.result, FixcoreError)
            bar.clear()  # So that the answer is printed above it.
            report(answer, as_json)
            bar.update()
            bar.refresh()
    if passed_over:
        say(folders.describe_passed_over(passed_over))
    if failed:
        raise SystemExit(1)


def _has_frames(path: Path) -> bool:
    return pipes.is_pipe(path) or (video.is_video(path) and not os.path.isdir(path))  # noqa: PTH112


def _watch(predictor: Predictor, path: Path, every: int, options: dict[str, Any]) -> Iterator[Answer]:
    """A frame that fails does not end the video."""
    classify = predictor._frame_classifier(**options)
    try:
        for number, time, image in video.encoded_frames(path, every):
            yield Answer(path, attempt(classify, image), number, time)
    except UsageError:
        raise
    except FixcoreError as error:
        yield Answer(path, error)


def _video_writer(file: Path, paths: Paths) -> Any:
    if len(paths) != 1 or not _has_frames(paths[0]):
        raise UsageError("--save-video takes the frames of one video or pipe")
    common.refuse_existing(file, "video")
    require("writing a video", av="video")
    from fixcore.io.video_file import VideoWriter

    return VideoWriter(file)


def _files(paths: Iterable[Path], recursive: bool, plots: Path | None, passed_over: Counter[str]) -> Iterator[_Input]:
    """The files that the paths stand for, and the folders that failed."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
            yield from _in_folder(path, recursive, plots, passed_over)
        else:
            yield _Input(path)


def _in_folder(path: Path, recursive: bool, plots: Path | None, passed_over: Counter[str]) -> Iterator[_Input]:
    def enter(folder: Path) -> bool:
        return recursive and folder.resolve() != (plots and plots.resolve())

    errors: list[OSError] = []
    empty = True
    for name in folders.walk(path, errors.append, enter):
        if folders.is_image(name):
            empty = False
            yield _Input(path / name)
        else:
            passed_over[Path(name).suffix.lower()] += 1
    for error in errors:
        yield _Input(Path(error.filename), problem=f"cannot read folder {error.filename}: {describe(error)}")
    if empty and not errors:
        hint = "" if recursive else " (-r looks in subfolders)"
        if any(video.is_video(Path("a" + suffix)) for suffix in passed_over):
            hint = " (name each video to read it)"
        yield _Input(path, problem=f"cannot read folder {path}: it holds no images{hint}")
