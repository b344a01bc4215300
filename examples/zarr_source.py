"""Classify an image that is stored in zarr, reading only what the model looks at. Needs `pip install zarr`.

python examples/zarr_source.py MODEL IMAGE.zarr
"""

import sys

import numpy as np
import zarr
from PIL import Image

import fixcore


class ZarrSource:
    """An (H, W, 3) array of uint8 as a `fixcore.ImageSource`."""

    channels = 3

    def __init__(self, path: str) -> None:
        self.array = zarr.open_array(path, mode="r")
        self.size = (self.array.shape[1], self.array.shape[0])

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> np.ndarray:
        pixels = np.asarray(self.array[y0:y1, x0:x1])
        return np.asarray(Image.fromarray(pixels).reduce(factor))

    def thumbnail(self, factor: int) -> np.ndarray:
        """A band at a time, to bound the memory. If you have a pyramid, read one of its levels instead."""
        (width, height), band = self.size, 64 * factor
        return np.vstack([self.region(0, y, width, min(y + band, height), factor) for y in range(0, height, band)])


if __name__ == "__main__":
    model, path = sys.argv[1:]
    print(fixcore.Predictor(model)(ZarrSource(path)))
