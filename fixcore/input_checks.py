"""Whether an image is like those that a model was trained on, by its size and by statistics of its pixels."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import camera
from fixcore.adapt import Placement
from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.pixels import check_pixel_count
from fixcore.io.sources import read_sample
from fixcore.kernels import _native
from fixcore.layers import overview_density

SIZE_SLACK = 2.5  # A factor.
BRIGHTNESS_SLACK = 0.25
SATURATED = 0.98  # A brightness.
FLAT = 0.05  # A blank frame varies by less than this many of the training's standard deviations.
LARGEST_MAP = 2**30  # The values in any one layer of an overview.


class InputValidator:
    """Judges each image, and warns of the first that is unlike the training.

    A model with `camera_tests` judges by those, and any other by the brightness and the spread of a grid of pixels.
    In each method, `depth` counts the calls between the user's and that one.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._density, self.warned = config, overview_density(config), False
        self._camera = camera.CameraCheck(config) if config.camera_tests else None
        shortest, longest = map(max, config.seen_widths or (0, math.inf), config.seen_heights or (0, math.inf))
        darkest, lightest = config.seen_brightness or (-math.inf, math.inf)
        self._shortest, self._longest = shortest / SIZE_SLACK, longest * SIZE_SLACK  # Of an image's longer side.
        self._dark = darkest - BRIGHTNESS_SLACK
        self._light = min(lightest + BRIGHTNESS_SLACK, max(SATURATED, (lightest + 1) / 2))
        self._flat = FLAT * min(config.std)

    def check_cost(self, width: int, height: int, in_memory: bool = False) -> None:
        """Refuse an image that is too large for the model's overview."""
        if not self._density:
            return
        if in_memory:
            check_pixel_count(width, height, "an overview reads all of them")
        if (values := width * height * self._density) > LARGEST_MAP:
            cost = f"{values:,.0f} values, and the limit is {LARGEST_MAP:,}"
            raise FixcoreError(f"the overview of {width}×{height} pixels would hold {cost}")

    def check(self, pixels: Any, depth: int) -> bool:
        """Whether (H, W, C) pixels are familiar."""
        if self._camera or type(pixels) is not np.ndarray:
            return bool(self.check_batch(pixels[None], depth + 1)[0])
        height, width, _ = pixels.shape
        if self._density:
            self.check_cost(width, height, in_memory=True)
        brightness, blank = _native.grid_stats(pixels, self._flat)
        return self._usual(width, height, brightness, depth + 1) and not blank

    def check_batch(self, pixels: Any, depth: int) -> NDArray[np.bool_]:
        """The same for an (N, H, W, C) array, or a tensor on a GPU."""
        count, height, width, _ = pixels.shape
        self.check_cost(width, height, in_memory=True)
        if self._camera:
            return np.array(self.check_statistics(width, height, camera.measure(pixels, self._config), depth + 1), bool)
        stats = _native.grid_stats_batch if isinstance(pixels, np.ndarray) else _grid_stats_on_device
        brightness, blank = stats(pixels, self._flat)
        usual = (self._dark <= brightness) & (brightness <= self._light)
        if count:
            self._usual(width, height, float(brightness[usual.argmin()]), depth + 1)
        return usual & ~blank & self._is_usual_size(width, height)

    def check_source(self, source: Any, pooled: NDArray[np.float32] | None, depth: int) -> bool:
        """The same for an `ImageSource`. `pooled` is what its overview takes, if that has been read."""
        width, height = source.size
        if self._camera and self._is_usual_size(width, height):
            statistics = camera.measure_source(source, self._config, pooled)
            return self.check_statistics(width, height, statistics, depth + 1)[0]
        sample: Any
        if pooled is not None:  # Zero padding may have darkened the last row and column.
            sample = pooled[: max(len(pooled) - 1, 1), : max(pooled.shape[1] - 1, 1)]
        elif (sample := read_sample(source)) is None:
            return self._usual(width, height, None, depth + 1)
        brightness, blank = _native.grid_stats(sample, self._flat)
        return self._usual(width, height, brightness, depth + 1) and not blank

    def check_statistics(self, width: int, height: int, statistics: NDArray[np.float32], depth: int) -> list[bool]:
        """The same for images of one size, by what `camera.measure` gives for them."""
        assert self._camera
        verdicts = []
        for i, excesses in enumerate(self._camera.excess(statistics).tolist()):
            symptom = self._camera.symptom(statistics[i]) if max(excesses) > 0 else ""
            verdicts.append(self._usual(width, height, self._camera.brightness(statistics[i]), depth + 1, symptom))
        return verdicts

    def check_placement(self, placement: Placement, depth: int) -> bool:
        """Whether a photo that is scaled up had pixels enough for the detail that the model looks at."""
        config, (width, height) = self._config, placement.original
        if not config.is_for_photos or max(placement.scaled) <= SIZE_SLACK * config.glimpse_pool * max(width, height):
            return True
        self._warn(f" It is only {width}×{height}, and they were {seen_sizes(config)}.", depth + 1)
        return False

    def _is_usual_size(self, width: int, height: int) -> bool:
        return self._shortest <= max(width, height) <= self._longest

    def _usual(self, width: int, height: int, brightness: float | None, depth: int, symptom: str = "") -> bool:
        sized = self._shortest <= (height if height > width else width) <= self._longest
        lit = brightness is None or not (brightness < self._dark or brightness > self._light)
        if sized and lit and not symptom:
            return True
        if not self.warned:
            causes = ""
            if not sized:
                seen = seen_sizes(self._config)
                causes += f" It is {width}×{height}, and they were {seen}: pass resize=True (--resize)."
            if brightness is not None and not lit:
                causes += self._exposure(brightness)
            self._warn(causes or f" It looks like one that {symptom}: check the camera.", depth + 1)
        return False

    def _warn(self, causes: str, depth: int) -> None:
        if not self.warned:
            self.warned = True
            message = "this image is unlike those that the model was trained on, so the answer may be wrong."
            warnings.warn(message + causes, stacklevel=depth + 2)

    def _exposure(self, brightness: float) -> str:
        least, most = self._config.seen_brightness
        # Training on both sides of mid-grey means photos, whose negatives are no more familiar.
        helps = self._dark <= 1 - brightness <= self._light and not least < 0.5 < most
        fix = "pass invert=True (--invert)" if helps else "change its exposure, or train on images like it"
        return f" Its brightness is {brightness:.2f}, and theirs was {least:.2f} to {most:.2f}: {fix}."


def seen_sizes(config: Config) -> str:
    return " to ".join(dict.fromkeys(f"{x}×{y}" for x, y in zip(config.seen_widths, config.seen_heights, strict=True)))


def _grid_stats_on_device(pixels: Any, flat: float) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """As `_native.grid_stats_batch`. Only the answers come to the host."""
    import torch

    from fixcore.kernels.reference import white_level

    (_, height, width, _), white = pixels.shape, white_level(pixels.dtype)
    down, across = height // 12 + 1, width // 12 + 1
    brightness = pixels[:, down // 2 :: down, across // 2 :: across].float().mean(dim=(1, 2, 3))
    dense = pixels[:, :: height // 64 + 1, :: width // 64 + 1].float()
    spread = (dense - dense[:, :1, :1]).abs().amax(dim=(1, 2, 3))
    brightness, spread = torch.stack([brightness, spread]).cpu().numpy() / white
    return brightness, spread <= flat
