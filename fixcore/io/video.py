"""A video's frames, one at a time: from a file, from a stream of images such as MJPEG, or from any iterable."""

import io
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fixcore.errors import FixcoreError, UsageError, attempt, describe, require
from fixcore.io import pipes
from fixcore.io.loading import load_image
from fixcore.io.pixels import is_array

_SUFFIX = re.compile(
    r"\.(3g[2p]|asf|avi|dav|dv|f[4l]v|h?26[45]|hevc|lrv|m2?ts|m[24]v|mkv|mov|mp4|mpe?g|mxf|ogv|ts|vob|webm|wmv|y4m)"
)


class VideoFrame(NamedTuple):
    number: int  # From 0.
    time: float | None  # In seconds from the first frame.
    image: Any  # Of any kind that a predictor takes.


def is_video(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix.lower()))


def read_frames(video: Any, every: int) -> Iterator[VideoFrame]:
    """The first frame, and then each `every`-th. Nothing is read until it is asked for."""
    if isinstance(video, str | os.PathLike):
        path = Path(video)
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
            raise UsageError(f"{path} is a folder: give a video file, or a list of the folder's images in their order")
        if pipes.is_pipe(path) and not is_video(path):
            return _decoded(_piped_frames(path, every))
        require("reading a video", av="video")
        from fixcore.io.video_file import decode_frames

        return (VideoFrame(*frame) for frame in decode_frames(path, every))
    if isinstance(video, io.RawIOBase):
        video = io.BufferedReader(video)
    if hasattr(video, "read1"):
        return _decoded(_split(video, getattr(video, "name", "the stream"), every))
    is_one_image = is_array(video) and (video.ndim < 3 or (video.ndim == 3 and video.shape[2] <= 4))
    if is_one_image or isinstance(video, bytes | bytearray | io.IOBase) or not isinstance(video, Iterable):
        given = "one image" if is_one_image else type(video).__name__
        raise UsageError(f"a video is a path, a binary stream of JPEGs or an iterable of images, not {given}")
    return (VideoFrame(number, None, image) for number, image in islice(enumerate(video), 0, None, every))


def encoded_frames(path: Path, every: int) -> Iterator[VideoFrame]:
    """As `read_frames`, but a pipe's images are left for the caller to open, and to report if they are damaged."""
    return read_frames(path, every) if is_video(path) else _piped_frames(path, every)


def _piped_frames(path: Path, every: int) -> Iterator[VideoFrame]:
    if path == pipes.STANDARD_INPUT and sys.stdin is None:
        raise FixcoreError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == pipes.STANDARD_INPUT else path.open("rb") as stream:
            yield from _split(stream, str(path), every)
    except OSError as error:
        raise FixcoreError(f"cannot read image {path}: {describe(error)}") from error


def _split(stream: Any, name: str, every: int) -> Iterator[VideoFrame]:
    """Such frames carry no times. Those of a pipe get that at which they were read."""
    is_live, first = not stream.seekable(), 0.0
    for number, data in islice(enumerate(pipes.split_images(stream)), 0, None, every):
        now, file = time.monotonic(), io.BytesIO(data)
        file.name, first = f"{name}, frame {number}", first if number else now
        yield VideoFrame(number, round(now - first, 6) if is_live else None, file)


def _decoded(frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
    """A camera's stream never ends, so a damaged frame is told of at once. It is an error only at the end."""
    first_error, count = None, 0
    for frame in frames:
        if not isinstance(pixels := attempt(load_image, frame.image), FixcoreError):
            yield frame._replace(image=pixels)
            continue
        if not first_error:  # Python keeps each warning's text for ever.
            warnings.warn(f"passing over damaged frames: {pixels}", stacklevel=1)
        first_error, count = first_error or pixels, count + 1
    if first_error:
        raise FixcoreError(f"{first_error}{f' (and {count - 1:,} later frames)' if count > 1 else ''}")
