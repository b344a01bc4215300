"""Parting the images that follow one another in a pipe, as `ffmpeg -f image2pipe` and cameras write them.

Each is given as soon as its last byte has come, and only one is held at a time. Nothing is decoded here: a damaged
image is given like any other, and what matters is to find the start of the next.
"""

import re
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from PIL import Image

from fixcore.errors import FixcoreError
from fixcore.io.jpeg_segments import APP2, END_OF_IMAGE, MARKER, SOS, START_OF_IMAGE, read_header
from fixcore.io.loading import HEIF

STANDARD_INPUT = Path("-")

_READ_SIZE = 2**16
_LONGEST_MATCH = 16  # Of the patterns that are searched for, in bytes.

_JPEG = re.compile(rb"\xff\xd8\xff[\xc0-\xc4\xc9-\xcc\xdb\xdd\xe0-\xef\xfe]")  # With what may come first.
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_PNG = re.compile(rb"\x89PNG\r\n\x1a\n")
_PNG_END = b"IEND\xaeB`\x82"
_PNG_BOUNDARY = re.compile(re.escape(_PNG_END) + b"|" + _PNG.pattern)
_JPEG_OR_PNG = re.compile(_JPEG.pattern + b"|" + _PNG.pattern)
_PNM_HEADER = re.compile(rb"P([56])" + rb"(?:\s|#[^\n]*\n)+(\d+)" * 3 + rb"\s")
_LONGEST_PNM_HEADER = 4096
_MPO_PICTURES = 0xB002  # The tag that lists them.
_MOST_MPO_PADDING = 512  # The bytes by which a picture may be shorter than an MPO's index says.


class _Buffer:
    """The bytes of a stream that have come, and have not yet been taken. Positions count from the first of them."""

    def __init__(self, stream: BufferedReader) -> None:
        self._stream, self.data, self.taken = stream, bytearray(), 0

    def has(self, count: int) -> bool:
        """Wait until there are so many bytes, or the stream ends."""
        while len(self.data) < count:
            if not (more := self._stream.read1(_READ_SIZE)):
                return False
            self.data += more
        return True

    def peek(self, start: int, count: int) -> bytes:
        self.has(start + count)
        return bytes(self.data[start : start + count])

    def find(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        """Wait for the next match, and give its position."""
        while not (found := pattern.search(self.data, start)):
            start = max(start, len(self.data) - _LONGEST_MATCH)
            if not self.has(len(self.data) + 1):
                return None
        return found.start()

    def take(self, count: int) -> bytes:
        part = self.peek(0, count)
        del self.data[:count]
        self.taken += len(part)
        return part


def is_pipe(path: Path) -> bool:
    """Whether a path stands for images that follow one another: a pipe, or a file that takes a pipe's place."""
    if path == STANDARD_INPUT:
        return True
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            return not stat.S_ISDIR(mode)
        if path.suffix.lower() in (".mjpeg", ".mjpg"):
            return True
        if path != Path("/dev/stdin") and path.parent != Path("/dev/fd"):
            return False
        with path.open("rb", buffering=0) as file:  # A redirected TIFF is still read in parts.
            start = file.read(_LONGEST_MATCH)
            file.seek(0)
        return _end_finder(start) is not None
    except (OSError, ValueError):  # Reading it as an image will name the cause.
        return False


def split_images(stream: BufferedReader) -> Iterator[bytes]:
    """Each JPEG, PNG, BMP, WebP or binary PNM in a stream. A stream in any other format is one image.

    What lies between JPEGs or PNGs is passed over, such as a camera's trailer or the headers of a multipart response.
    The further pictures of an MPO belong to its first.
    """
    buffer = _Buffer(stream)
    start = buffer.peek(0, _LONGEST_MATCH)
    if _end_finder(start) is None and (_is_other_format(start) or buffer.find(_JPEG_OR_PNG, 0) is None):
        yield bytes(buffer.data) + stream.read()
        return
    attached: dict[int, int] = {}  # The size of each further picture of the last MPO, by its position in the stream.
    in_mpo, find_last_end = False, None
    while buffer.has(1):
        if buffer.data[:1].isspace():
            buffer.take(1)
            continue
        position = buffer.taken
        if (find_end := _end_finder(buffer.peek(0, _LONGEST_MATCH))) is None:
            # This is the rest of an image that lost its start if it ends as one does, or if its format has no trailers.
            rest = _skip_to_next_image(buffer)
            content = rest.rstrip(b"\0\r\n")
            if content.endswith((END_OF_IMAGE, _PNG_END)) or (content and find_last_end in _BY_LENGTH):
                yield rest
            continue
        image, find_last_end = buffer.take(find_end(buffer)), find_end
        # An editor may drop the pictures and keep their list, so the first must also have its size.
        in_mpo = position in attached and (in_mpo or abs(attached[position] - len(image)) <= _MOST_MPO_PADDING)
        if not in_mpo:
            further = _further_pictures(image) if find_end is _jpeg_end else []
            attached = {position + offset: size for offset, size in further}
            yield image


def _end_finder(start: bytes) -> Callable[[_Buffer], int] | None:
    """The function that finds the end of an image with these first bytes, if its format is one that can be parted."""
    for signature, find_end in _FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            return find_end
    return None


def _is_other_format(start: bytes) -> bool:
    """Whether a file of another format starts so. It may hold JPEGs that are not frames, such as a TIFF's tiles."""
    Image.init()
    start = start.ljust(_LONGEST_MATCH)  # Pillow's tests fail on fewer bytes.
    return bool(HEIF.match(start)) or any(accepts and accepts(start) for _, accepts in Image.OPEN.values())


def _skip_to_next_image(buffer: _Buffer) -> bytes:
    """Drop all before the next JPEG or PNG, and give the last of what was dropped."""
    tail, start = b"", 1
    while True:
        if found := _JPEG_OR_PNG.search(buffer.data, start):
            if _is_image_at(buffer, position := found.start()):
                return tail + buffer.take(position)
            start = position + 1
            continue
        tail = (tail + buffer.take(max(len(buffer.data) - _LONGEST_MATCH, 0)))[-_READ_SIZE:]
        start = 0
        if not buffer.has(len(buffer.data) + 1):
            return tail + buffer.take(len(buffer.data))


def _is_image_at(buffer: _Buffer, start: int) -> bool:
    """Whether a signature starts an image. One that a motion photo's video holds by chance has no second segment."""
    if _PNG.match(buffer.data, start):
        return True
    return _is_segment_at(buffer, start + 4 + int.from_bytes(buffer.peek(start + 4, 2)))


def _jpeg_end(buffer: _Buffer, start: int = 0) -> int:
    """The position after the end marker or, if there is none, of the next frame. Thumbnails in segments are skipped."""
    at = start + len(START_OF_IMAGE)
    while (found := buffer.find(MARKER, at)) is not None:
        at = found + 2
        if buffer.data[found:at] == END_OF_IMAGE:
            return at
        if buffer.data[found:at] == START_OF_IMAGE:
            if _JPEG.match(buffer.peek(found, 4)):
                return found
        elif _is_segment_at(buffer, found):  # Any other marker is what damage has made of a scan.
            end = at + int.from_bytes(buffer.peek(at, 2))
            if (following := _frame_within(buffer, at, end)) is not None:
                return following
            at = end
    return len(buffer.data)


def _frame_within(buffer: _Buffer, start: int, end: int) -> int | None:
    """Where the next frame starts, if a segment was cut short and its length reaches into that frame.

    A thumbnail ends inside its segment. A large preview may go on in the segment that follows, but its header does not.
    """
    segment_follows = _is_segment_at(buffer, end)
    for found in _JPEG.finditer(bytes(buffer.data[start : end + 3])):
        frame = start + found.start()
        if segment_follows and _header_end(buffer, frame) < end:
            continue
        if _frames_pass(buffer, frame, end):
            return frame
    return None


def _is_segment_at(buffer: _Buffer, at: int) -> bool:
    return _SEGMENT.match(buffer.peek(at, 2)) is not None


def _header_end(buffer: _Buffer, start: int) -> int:
    """Where the first scan's segment starts, or the last of the segments that follow one another."""
    last, at = start, start + len(START_OF_IMAGE)
    while _is_segment_at(buffer, at):
        last = at
        if buffer.data[at + 1] == SOS:
            break
        at += 2 + int.from_bytes(buffer.peek(at + 2, 2))
    return last


def _frames_pass(buffer: _Buffer, start: int, end: int) -> bool:
    """Whether frames that begin alike follow one another from `start` to beyond `end`, or to the stream's end."""
    opening = buffer.peek(start, 4)
    while buffer.peek(start, 4) == opening:
        start = _jpeg_end(buffer, start)
        if start > end or not buffer.has(start + 1):
            return True
        if buffer.data[start - 2 : start] != END_OF_IMAGE:
            break
    return False


def _further_pictures(image: bytes) -> list[tuple[int, int]]:
    """The offset and the size of each preview, gain map or second view that a JPEG lists. See CIPA DC-007, 5.2."""
    with suppress(FixcoreError, KeyError, TypeError, SyntaxError, struct.error):  # A damaged list names none.
        for marker, content, end in read_header(image).segments:
            if marker == APP2 and content.startswith(b"MPF\0"):
                index, tags = content.removeprefix(b"MPF\0"), Image.Exif()  # Offsets count from the index's start.
                tags.load(index)
                _, *others = struct.iter_unpack(f"{tags.endian}4xII4x", tags[_MPO_PICTURES])
                return [(end - len(index) + offset, size) for size, offset in others]
    return []


def _png_end(buffer: _Buffer) -> int:
    """The position after IEND, or of the next PNG. After a loss, the chunks' lengths would lead into the next image."""
    found = buffer.find(_PNG_BOUNDARY, 1)
    if found is None:
        return len(buffer.data)
    return found + len(_PNG_END) if buffer.data.startswith(_PNG_END, found) else found


def _pnm_end(buffer: _Buffer) -> int:
    while not (header := _PNM_HEADER.match(bytes(buffer.data[:_LONGEST_PNM_HEADER]))):
        if len(buffer.data) >= _LONGEST_PNM_HEADER or not buffer.has(len(buffer.data) + 1):
            return len(buffer.data)
    kind, width, height, white = map(int, header.groups())
    return header.end() + width * height * (3 if kind == 6 else 1) * (2 if white > 255 else 1)


def _bmp_end(buffer: _Buffer) -> int:
    """The size in the header. Some programs leave it at 0, and such a file takes the rest of the stream."""
    return int.from_bytes(buffer.peek(2, 4), "little") or 2**32


def _webp_end(buffer: _Buffer) -> int:
    return 8 + int.from_bytes(buffer.peek(4, 4), "little")


_FORMATS: dict[bytes, Callable[[_Buffer], int]] = {
    rb"\xff\xd8\xff": _jpeg_end,
    _PNG.pattern: _png_end,
    rb"P[56]\s": _pnm_end,
    rb"BM....\0\0\0\0": _bmp_end,
    rb"RIFF....WEBP": _webp_end,
}
_BY_LENGTH = (_pnm_end, _bmp_end, _webp_end)  # After a loss in one of these, the next start cannot be found.
