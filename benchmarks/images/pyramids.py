"""Large tiled pyramids that take no time to write, and no room."""

from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from fixcore.io.pixels import Pixels

TILE = 256


def write_pyramid(path: Path, side: int, photo: Pixels) -> Path:
    """A square image whose levels halve. Every tile is the same JPEG of the photo's middle, stored once a level."""
    top, left = (length // 2 for length in photo.shape[:2])
    tile = imagecodecs.jpeg8_encode(photo[top : top + TILE, left : left + TILE].copy(), 80, subsampling="420")
    sides = [-(-side >> level) for level in range((side // TILE).bit_length())]
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for level, length in enumerate(sides):
            tiles = iter([bytes(tile)] + [b""] * ((-(-length // TILE)) ** 2 - 1))
            writer.write(
                tiles,
                shape=(length, length, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                subfiletype=int(level > 0),
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            for tag in (page.aspage().tags[name] for name in ("TileOffsets", "TileByteCounts")):
                tag.overwrite(tag.value[:1] * tag.count)
    return path
