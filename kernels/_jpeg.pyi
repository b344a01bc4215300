import numpy as np
from numpy.typing import NDArray

def is_baseline(file: bytes) -> bool:
    """Whether its header is of the kind that `Index` reads."""

class Index:
    """Where each block of a baseline JPEG lies. Coordinates are those of the stored image, before any turn."""

    def __init__(self, file: bytes) -> None:
        """Raises ValueError if the file is of another kind, or damaged."""
    @property
    def channels(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def thumbnail(self) -> NDArray[np.uint8]:
        """The (⌈H / 8⌉, ⌈W / 8⌉, C) means of the 8×8 squares, as grey or RGB."""
    def splice(self, x0: int, y0: int, x1: int, y1: int) -> tuple[bytes, int, int]:
        """A small JPEG that holds this region, and the x and y in the image of its first pixel."""
