"""MNIST (LeCun, Cortes and Burges), from a folder of IDX files or a verified download."""

import gzip
import hashlib
import math
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import torch
from torch import Tensor

from fixcore._utils.files import StrPath, cache_dir, write_files
from fixcore.errors import FixcoreError, describe

CLASSES = tuple("0123456789")
SIDE = 28

_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_MD5 = {  # Of the uncompressed bytes.
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


class Digits(NamedTuple):
    images: Tensor  # (N, 28, 28) uint8
    labels: Tensor  # (N,) int64

    def select(self, rows: Tensor | slice) -> "Digits":
        return Digits(self.images[rows], self.labels[rows])

    def to(self, device: torch.device) -> "Digits":
        return Digits(self.images.to(device), self.labels.to(device))


def training_digits(folder: StrPath | None) -> tuple[Digits, Digits]:
    """The digits to learn from, and the last twelfth (5,000 of 60,000), held out for tuning and thresholds."""
    digits = _read_digits(folder, "train")
    if len(digits.labels) < 12:
        raise FixcoreError(f"{folder} has {len(digits.labels)} training digits, too few to hold some out")
    cut = len(digits.labels) - len(digits.labels) // 12
    return digits.select(slice(cut)), digits.select(slice(cut, None))


def reporting_digits(folder: StrPath | None) -> Digits:
    """The test digits. They only report: nothing is chosen on them."""
    return _read_digits(folder, "t10k")


def _read_digits(folder: StrPath | None, split: str) -> Digits:
    image_file, label_file = _find(folder, f"{split}-images-idx3-ubyte"), _find(folder, f"{split}-labels-idx1-ubyte")
    images, labels = _read_idx(image_file, (SIDE, SIDE)), _read_idx(label_file, ())
    if len(images) != len(labels) or labels.max() >= len(CLASSES):
        raise FixcoreError(f"{label_file} does not hold one label from 0 to 9 for each image in {image_file.name}")
    return Digits(images, labels.long())


def _find(folder: StrPath | None, name: str) -> Path:
    if folder is None:
        return _download(name)
    # Some archives unpack to "train-images.idx3-ubyte".
    for candidate in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (path := Path(folder, candidate)).is_file():
            return path
    raise FixcoreError(f"no {name} or {name}.gz in {folder}: the data must be a folder of MNIST's IDX files")


def _download(name: str) -> Path:
    path, url = cache_dir() / "mnist" / name, f"{_URL}{name}.gz"

    def genuine(data: bytes) -> bool:
        return hashlib.md5(data, usedforsecurity=False).hexdigest() == _MD5[name]

    if not (path.is_file() and genuine(path.read_bytes())):
        fix = "get MNIST's four IDX files yourself and give their folder as --data"
        try:
            with urlopen(url, timeout=30) as response:
                data = gzip.decompress(response.read())
        except (OSError, EOFError, zlib.error, HTTPException) as error:
            raise FixcoreError(f"cannot download {url} ({describe(error)}): {fix}") from error
        if not genuine(data):
            raise FixcoreError(f"{url} has the wrong checksum: {fix}")
        write_files({path: data})
    return path


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> Tensor:
    """An IDX file of bytes: a magic number, each dimension as a big-endian 32-bit integer, then the items."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise FixcoreError(f"cannot read {path}: {describe(error)}") from error
    count = int.from_bytes(data[4:8], "big")
    header = np.array([0x801 + len(item_shape), count, *item_shape], ">u4").tobytes()
    if not count or not data.startswith(header) or len(data) != len(header) + count * math.prod(item_shape):
        raise FixcoreError(f"cannot read {path}: it is cut short, or not the MNIST file that its name says")
    return torch.from_numpy(np.frombuffer(data, np.uint8, offset=len(header)).reshape(count, *item_shape).copy())
