"""What the reader of each format offers, and how its failures are reported."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from fixcore.config import Config
from fixcore.errors import FixcoreError, describe
from fixcore.io.pixels import Pixels, check_pixel_count
from fixcore.io.sources import ImageSource


class ImageFile(ABC):
    """An encoded image whose header has been parsed."""

    size: tuple[int, int]  # The upright width and height.

    def decode(self) -> Pixels:
        """All its upright (H, W, C) pixels."""
        check_pixel_count(*self.size, "it would have to be decoded")
        return self._decode()

    def in_parts(self, config: Config | None) -> ImageSource | None:
        """A source that outlives the open file, where that serves this model better than decoding all of it."""
        return None

    @abstractmethod
    def _decode(self) -> Pixels: ...


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report any failure as one line that names the image."""
    try:
        yield
    except Exception as error:  # Decoders report damage with many kinds of exception.
        raise FixcoreError(f"cannot read image {name}: {describe(error)}") from error
