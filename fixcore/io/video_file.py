"""Reading and writing video files, through PyAV."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.logging
import numpy as np
from av.video.frame import VideoFrame
from PIL import Image

from fixcore._utils.files import writing
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.io.pixels import Pixels

MOST_PIXELS = 2**27  # In a frame.
# A playlist may pose as a video file, and name other files or hosts. With this, FFmpeg opens none of them.
_THIS_FILE_ALONE = {"protocol_whitelist": "none"}
# These state their length, while FFmpeg only estimates that of the others.
_WITH_LENGTH = ("mov", "matroska", "avi", "asf")
_SPARE_FRAMES, _SPARE_SECONDS = 2, 0.1  # By which the streams of a whole file may end before it.

# By suffix: the container, and the options under which a file that was never closed still plays.
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"}
OUTPUTS = {
    ".mp4": ("mp4", _FRAGMENTS),
    ".mov": ("mov", _FRAGMENTS),
    ".mkv": ("matroska", {"cluster_time_limit": "500", "flush_packets": "1"}),
}
USUAL_RATE = 25  # Frames a second, for those that have no times.
_TICK = Fraction(1, 90_000)  # Seconds.

_log_settings = threading.Lock()


def decode_frames(path: Path, every: int) -> Iterator[tuple[int, float | None, Pixels]]:
    """The number, the time and the upright pixels of each `every`-th frame. Damage is raised after the last."""
    with _reading(path), path.open("rb") as file:
        if not file.peek(1):
            raise FixcoreError("it is empty")
        with av.open(file, options=_THIS_FILE_ALONE, metadata_errors="replace") as container:
            for number, (time, frame) in enumerate(_with_times(_frames(container), container)):
                if number % every == 0:
                    yield number, time, _upright(frame)


def _with_times(frames: Iterator[Any], container: Any) -> Iterator[tuple[float | None, Any]]:
    """Seconds from the first frame. They go on rising where the clock starts again, as in joined recordings."""
    last, offset, period = None, 0.0, 1 / USUAL_RATE
    for frame in frames:
        # AVI has only the times of decoding, which are in the order of the frames that come out.
        stamp = frame.dts if container.format.name == "avi" else frame.pts
        time = None if stamp is None else float(stamp * frame.time_base) + offset
        if last is None:
            if time is not None:
                last, offset = 0.0, -time
        elif time is None or time <= last:
            last += period
            offset += 0 if time is None else last - time
        else:
            last, period = time, time - last
        yield None if last is None else round(last, 6), frame


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except av.InvalidDataError as error:
        cause = "it is not a video, or it was cut short before its index was written"
        raise FixcoreError(f"cannot read video {path}: {cause}") from error
    except (av.FFmpegError, OSError, ValueError, FixcoreError) as error:
        raise FixcoreError(f"cannot read video {path}: {describe(error)}") from error


def _frames(container: Any) -> Iterator[Any]:
    """All that can be decoded. FFmpeg takes the end of a file that was cut for that of a whole one."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise FixcoreError("it has no video that can be decoded")
    if stream.width * stream.height > MOST_PIXELS:
        raise FixcoreError(f"its frames are {stream.width}×{stream.height}, and the limit is {MOST_PIXELS:,} pixels")
    stream.codec_context.options = {"max_pixels": str(MOST_PIXELS)}
    count, damaged_from, end = 0, None, 0.0
    for packet, is_sound in _packets(container):
        if packet is not None and packet.pts is not None:  # Of any stream, as the sound may outlast the pictures.
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        try:
            frames = stream.decode(packet) if packet is None or packet.stream is stream else []
        except av.FFmpegError:
            frames, is_sound = [], False
        if damaged_from is None and (not is_sound or any(frame.is_corrupt for frame in frames)):
            damaged_from = count
        count += len(frames)
        yield from frames

    if not count:
        raise FixcoreError("none of its frames can be decoded")
    spare = _SPARE_SECONDS + _SPARE_FRAMES * end / count
    if end and end + spare < (stated := _stated_end(container, stream)):
        raise FixcoreError(
            f"it is cut short or damaged: it ends after {count:,} frames, at {end:.1f} of {stated:.1f} seconds"
        )
    if damaged_from is not None:
        raise FixcoreError(f"it is damaged or cut short from about frame {damaged_from:,}, and gave {count:,} frames")


def _packets(container: Any) -> Iterator[tuple[Any, bool]]:
    """Each packet, and whether the file was sound on the way to it. If it breaks off, None empties the decoder."""
    packets = container.demux()
    while True:
        try:
            with _logged_errors() as errors:
                packet = next(packets, None)
        except av.FFmpegError:
            yield None, False
            return
        if packet is None:
            return
        yield packet, not (packet.is_corrupt or any(name == container.format.name for _, name, _ in errors))


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """A demuxer passes over what it cannot parse, and says so only in FFmpeg's log, which PyAV keeps off."""
    with _log_settings:
        level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as errors:
                yield errors
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips)


def _stated_end(container: Any, stream: Any) -> float:
    """In seconds, or 0. An AVI file that has lost its index states only its number of frames."""
    if not container.format.name.startswith(_WITH_LENGTH):
        return 0
    if container.format.name == "avi" and stream.frames:
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base


def _upright(frame: Any) -> Pixels:
    """In RGB by the frame's own colour matrix and range, with 16 bits if it has more than 8."""
    is_deep = max(component.bits for component in frame.format.components) > 8
    pixels = frame.to_ndarray(format="rgb48le" if is_deep else "rgb24", threads=1)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # It takes a stored (x, y) to (a x + c y, b x + d y). Cameras write only quarter turns and mirrors.
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


class VideoWriter(ExitStack):
    """Writes a new file, from the first picture on. Whatever ends its `with` block, the file plays."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if path.suffix.lower() not in OUTPUTS:
            raise UsageError(f"the name of a video to write must end in {', '.join(OUTPUTS)}, not {path.name!r}")
        self._path, self._last_tick = path, -1
        self._stream: Any = None

    def write(self, picture: Image.Image, number: int, seconds: float | None) -> None:
        """A picture of another size than the first is stretched to that."""
        if picture.width % 2 or picture.height % 2:  # Colour is stored for each 2×2 pixels.
            picture = picture.crop((0, 0, picture.width + picture.width % 2, picture.height + picture.height % 2))
        with self._writing():
            self._stream = self._stream or self._open(*picture.size)
            frame = VideoFrame.from_image(picture).reformat(
                self._stream.width, self._stream.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            seconds = number / USUAL_RATE if seconds is None else seconds
            self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
            frame.pts, frame.time_base = self._last_tick, _TICK
            self._stream.container.mux(self._stream.encode(frame))

    def _open(self, width: int, height: int) -> Any:
        name, options = OUTPUTS[self._path.suffix.lower()]
        file = self.enter_context(self._path.open("xb", buffering=0))
        container = av.open(file, "w", format=name, options=options)
        settings = {"preset": "veryfast", "tune": "zerolatency", "g": str(USUAL_RATE), "colorspace": "bt709"}
        stream: Any = container.add_stream("libx264", USUAL_RATE, settings, width=width, height=height, time_base=_TICK)
        self.callback(self._close, container, stream)
        return stream

    def _close(self, container: Any, stream: Any) -> None:
        with self._writing(), container:
            container.mux(stream.encode(None))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with writing(self._path):
                yield
        except av.FFmpegError as error:
            raise FixcoreError(f"cannot write {self._path}: {describe(error)}") from error
