"""An image's size, brightness and blankness, as csrc/core/checks.h judges them. `model.onnx` has the camera's tests."""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fixcore.config import BLANK_GRID, BRIGHTNESS_GRID, Config
from fixcore.kernels.numpy_core.images import Size, to_floats

SIZE_SLACK, BRIGHTNESS_SLACK, SATURATED = 2.5, 0.25, 0.98
FLAT = 0.05  # A blank frame varies by less than this many of the training's deviations.


class Verdict(NamedTuple):
    size: Size
    odd_size: bool
    odd_light: bool
    blank: bool
    brightness: float
    failed_test: int = -1


class Checks:
    def __init__(self, config: Config) -> None:
        self._config = config

    def is_lit(self, brightness: float) -> bool:
        least, most = self._config.seen_brightness or (-math.inf, math.inf)
        return least - BRIGHTNESS_SLACK <= brightness <= min(most + BRIGHTNESS_SLACK, max(SATURATED, (most + 1) / 2))

    def has_detail(self, original: Size, scaled: Size) -> bool:
        return not self._config.is_for_photos or max(scaled) <= SIZE_SLACK * self._config.glimpse_pool * max(original)

    def judge_batch(self, pixels: NDArray[Any]) -> list[Verdict | None]:
        return [self._judge(image) for image in pixels]

    def _judge(self, image: NDArray[Any]) -> Verdict | None:
        config, (height, width, _) = self._config, image.shape
        odd_size = odd_light = blank = False
        if config.seen_widths:
            shortest, longest = map(max, config.seen_widths, config.seen_heights)
            odd_size = not shortest / SIZE_SLACK <= max(width, height) <= longest * SIZE_SLACK
        down, across = height // BRIGHTNESS_GRID + 1, width // BRIGHTNESS_GRID + 1
        brightness = float(to_floats(image[down // 2 :: down, across // 2 :: across]).mean())
        if not config.camera_tests:
            grid = to_floats(image[:: height // BLANK_GRID + 1, :: width // BLANK_GRID + 1])
            odd_light, blank = not self.is_lit(brightness), abs(grid - grid[0, 0]).max() <= FLAT * min(config.std)
        return (
            Verdict((width, height), odd_size, odd_light, blank, brightness) if odd_size or odd_light or blank else None
        )
