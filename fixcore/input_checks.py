"""Whether an image is like those that a model was trained on. The core judges, and this says why in a warning."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import camera
from fixcore.adapt import Placement
from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.pixels import check_pixel_count
from fixcore.io.sources import callback_source
from fixcore.kernels import _native
from fixcore.layers import overview_density
from fixcore.plan import compile_checks

LARGEST_MAP = 2**30  # The values in any one layer of an overview.


class InputValidator:
    """Judges each image, and warns of the first that is unlike the training.

    In each method, `depth` counts the calls between the user's and that one.
    """

    def __init__(self, config: Config, warned: bool = False) -> None:
        self._config, self._density, self.warned = config, overview_density(config), warned
        self._checks = _native.Checks(compile_checks(config))

    def __reduce__(self) -> tuple[Any, ...]:
        return InputValidator, (self._config, self.warned)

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
        if type(pixels) is not np.ndarray:
            return self.check_batch(pixels[None], depth + 1)[0]
        if self._density:
            self.check_cost(pixels.shape[1], pixels.shape[0], in_memory=True)
        if fault := self._checks.judge(pixels):
            self._explain(fault, pixels.shape[1], pixels.shape[0], depth + 1)
        return not fault

    def check_batch(self, pixels: Any, depth: int) -> list[bool]:
        """The same for an (N, H, W, C) array, or a tensor on a GPU."""
        _, height, width, _ = pixels.shape
        self.check_cost(width, height, in_memory=True)
        if isinstance(pixels, np.ndarray):
            faults = self._checks.judge_batch(pixels)
        elif self._config.camera_tests:
            faults = self._checks.judge_camera((width, height), camera.measure(pixels, self._config))
        else:
            grids = zip(*_grid_stats_on_device(pixels, self._checks.flat), strict=True)
            faults = [self._checks.judge_grid((width, height), *grid) for grid in grids]
        return self._passed(faults, width, height, depth + 1)

    def check_source(self, source: Any, pooled: NDArray[np.float32] | None, depth: int) -> bool:
        """The same for an `ImageSource`. `pooled` is what its overview takes, if that has been read."""
        width, height = source.size
        if pooled is None:
            fault = self._checks.judge_source(callback_source(source))
        else:
            fault = self._checks.judge_pooled((width, height), pooled)
        return self._passed([fault], width, height, depth + 1)[0]

    def check_statistics(self, width: int, height: int, statistics: NDArray[np.float32], depth: int) -> list[bool]:
        """The same for images of one size, by what `camera.measure` gives for them."""
        return self._passed(self._checks.judge_camera((width, height), statistics), width, height, depth + 1)

    def check_placement(self, placement: Placement, depth: int) -> bool:
        """Whether a photo that is scaled up had pixels enough for the detail that the model looks at."""
        if self._checks.has_detail(placement.original, placement.scaled):
            return True
        width, height = placement.original
        self._warn(f" It is only {width}×{height}, and they were {seen_sizes(self._config)}.", depth + 1)
        return False

    def _passed(self, faults: Sequence[_native.Verdict | None], width: int, height: int, depth: int) -> list[bool]:
        for fault in filter(None, faults):
            self._explain(fault, width, height, depth + 1)
        return [fault is None for fault in faults]

    def _explain(self, fault: _native.Verdict, width: int, height: int, depth: int) -> None:
        """An image that is only blank draws no warning."""
        if self.warned:
            return
        causes = ""
        if fault.odd_size:
            causes += f" It is {width}×{height}, and they were {seen_sizes(self._config)}: pass resize=True (--resize)."
        if fault.odd_light:
            causes += self._exposure(fault.brightness)
        if not causes and fault.failed_test >= 0:
            test = self._config.camera_tests[fault.failed_test]
            causes = f" It looks like one that {test.symptom}: check the camera."
        if causes:
            self._warn(causes, depth + 1)

    def _warn(self, causes: str, depth: int) -> None:
        if not self.warned:
            self.warned = True
            message = "this image is unlike those that the model was trained on, so the answer may be wrong."
            warnings.warn(message + causes, stacklevel=depth + 2)

    def _exposure(self, brightness: float) -> str:
        least, most = self._config.seen_brightness
        # Training on both sides of mid-grey means photos, whose negatives are no more familiar.
        helps = self._checks.is_lit(1 - brightness) and not least < 0.5 < most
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
