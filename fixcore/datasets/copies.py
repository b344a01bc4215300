"""Copies of a photo: files with the same bytes, images with the same pixels, and those that only look the same."""

import hashlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.io.pixels import Pixels
from fixcore.io.sources import ImageSource, read_thumbnail

WHOLE_UP_TO = 2**20  # Pixels. Larger images are known by a thumbnail.
_PREVIEW_SIDE = 512  # About the longest side of that thumbnail, in pixels.
_PROBE = 4096  # The bytes that are compared before whole files are.

# A look is the signs of an image's 16×16 lowest frequencies. Saving it again or resizing it changes few of them.
_SIDE, _FREQUENCIES = 32, 16  # The side in pixels to which an image is reduced, and the frequencies along it.
_SMALLEST = 64  # The shortest side in pixels of an image that has a look.
_COSINES = np.cos(np.pi * np.outer(np.arange(1, _FREQUENCIES + 1), np.arange(_SIDE) + 0.5) / _SIDE)
_SAME, _SIMILAR = 16, 40  # The most signs in which a copy differs, and another photo of the same scene.
_MOST_COPIES = 8  # More photos with one look are the frames of a fixed camera.
_BATCH = 256  # The looks that are compared with all others at a time.


class Fingerprint(NamedTuple):
    pixels: str  # A hash of them, which tags and the file's format do not change.
    look: str  # Empty for an image that is too small to be told from others by it.


def identical_files(folder: Path, names: Sequence[str]) -> list[list[str]]:
    """The sets of files with the same bytes. A file is read only as far as it takes to tell it from the others."""

    def size(name: str) -> int:
        return os.stat(f"{folder}/{name}").st_size  # noqa: PTH116 (making a Path takes longer than the call)

    def middle(name: str) -> bytes:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(max(file.seek(0, os.SEEK_END) - _PROBE, 0) // 2)
            return hashlib.blake2b(file.read(_PROBE), digest_size=16).digest()

    def whole(name: str) -> bytes:
        with (folder / name).open("rb") as file:
            return hashlib.file_digest(file, "blake2b").digest()

    sets = [list(names)]
    for key in (size, middle, whole):
        sets = [same for some in sets for same in _equal_by(key, some)]
    return [same for same in sets if size(same[0]) > 0]


def leaked(copies: Sequence[Sequence[str]], splits: Mapping[str, str]) -> dict[str, str]:
    """The images of val and test to leave out as copies of training images, each with that reason.

    A split that is nothing but copies stays, as whoever made it means to score the training images.
    """
    reasons: dict[str, str] = {}
    for same in copies:
        if original := next((name for name in same if splits[name] == "train"), None):
            reasons |= {name: f"a copy of a training image ({original})" for name in same if splits[name] != "train"}
    totals, lost = Counter(splits.values()), Counter(splits[name] for name in reasons)
    return {name: reason for name, reason in reasons.items() if lost[splits[name]] < totals[splits[name]]}


def preview(source: ImageSource) -> Pixels:
    """All of a small image, or a thumbnail of a large one."""
    if math.prod(source.size) <= WHOLE_UP_TO:
        return source.region(0, 0, *source.size, 1)
    return read_thumbnail(source, preview_factor(source.size))


def preview_factor(size: tuple[int, int]) -> int:
    """The factor for a preview: a power of two from 8 to 256, which JPEGs and pyramids give cheaply."""
    return int(np.clip(2 ** math.ceil(math.log2(max(size) / _PREVIEW_SIDE)), 8, 256))


def fingerprint(pixels: Pixels, size: tuple[int, int]) -> Fingerprint:
    """Make a fingerprint from the `preview` of an image of this size."""
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:12]
    if min(pixels.shape[:2]) < _SMALLEST:
        return Fingerprint(digest, "")
    plane = Image.fromarray(pixels[..., pixels.shape[2] // 2].astype(np.float32))  # Green, or grey.
    factor = 1 if plane.size == size else preview_factor(size)
    extent = 0, 0, size[0] / factor, size[1] / factor  # A thumbnail's last blocks may be partial.
    small = np.asarray(plane.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, extent))
    return Fingerprint(digest, np.packbits(_COSINES @ small @ _COSINES.T > 0).tobytes().hex())


def same_pixels(fingerprints: Mapping[str, Fingerprint]) -> list[list[str]]:
    return _equal_by(lambda name: fingerprints[name].pixels, list(fingerprints))


def lookalikes(looks: Sequence[str], known: Sequence[str]) -> Iterator[list[int]]:
    """For each look, the indices of the `known` ones of which it is a copy, perhaps resized, mirrored or turned.

    Frames of one scene look alike too, and may differ in just the small thing that matters. So a look has copies only
    if it is unlike all the others.
    """
    others = _signs(known).reshape(len(known), _FREQUENCIES**2)
    mirror = np.resize(np.array([-1, 1], np.float32), _FREQUENCIES)  # A flip negates the odd frequencies.
    for start in range(0, len(looks), _BATCH):
        signs = _signs(looks[start : start + _BATCH])
        agreement = np.zeros((len(signs), len(others)), np.float32)
        for turned in (signs, signs.transpose(0, 2, 1)):
            for view in (turned, turned * mirror, turned * mirror[:, None], turned * np.outer(mirror, mirror)):
                np.maximum(agreement, view.reshape(len(signs), -1) @ others.T, out=agreement)
        for differences in (_FREQUENCIES**2 - agreement) / 2:
            near = np.flatnonzero(differences <= _SIMILAR)
            yield near.tolist() if len(near) <= _MOST_COPIES and (differences[near] <= _SAME).all() else []


def merged(sets: Sequence[Sequence[str]]) -> list[list[str]]:
    """Join the sets that share a name, by union-find. The smaller of two is always moved into the larger."""
    homes: dict[str, list[str]] = {}  # The joined set that each name is in so far.
    for names in sets:
        joined: list[str] = []
        for name in names:
            home = homes.setdefault(name, [name])
            if home is not joined:
                small, joined = sorted((home, joined), key=len)
                joined += small
                homes |= dict.fromkeys(small, joined)
    return [sorted(home) for name, home in homes.items() if name == home[0]]


def _signs(looks: Sequence[str]) -> NDArray[np.float32]:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(looks)), np.uint8))
    return bits.reshape(-1, _FREQUENCIES, _FREQUENCIES).astype(np.float32) * 2 - 1


def _equal_by(key: Callable[[str], Hashable], names: Sequence[str]) -> list[list[str]]:
    """The sets of two or more names that have the same key."""
    sets = defaultdict(list)
    for name in names:
        try:
            value = key(name)
        except OSError:  # Whoever decodes it will report it.
            continue
        sets[value].append(name)
    return [same for same in sets.values() if len(same) > 1]
