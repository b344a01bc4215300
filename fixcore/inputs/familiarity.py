"""Whether an image is like those that a model was trained on. The core judges, and this says why in a warning."""

import inspect
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import camera
from fixcore.config import BLANK_GRID, BRIGHTNESS_GRID, Config
from fixcore.errors import FixcoreError
from fixcore.inputs.frames import Frame, frame_size
from fixcore.inputs.scaling import Placement
from fixcore.io.pixels import check_pixel_count, is_array
from fixcore.io.sources import callback_source
from fixcore.kernels import ENGINE_ERROR, _native
from fixcore.layers import overview_density
from fixcore.plan import compile_checks

LARGEST_MAP = 2**30  # The values in any one layer of an overview.


class InputValidator:
    """Judges each image, and warns of the first that is unlike the training."""

    def __init__(self, config: Config) -> None:
        self._config, self._density, self.warned = config, overview_density(config), False

    def __reduce__(self) -> tuple[Any, ...]:
        return InputValidator, (self._config,)

    @cached_property
    def _checks(self) -> _native.Checks:
        if ENGINE_ERROR:
            return _native.Checks(self._config)  # type: ignore[arg-type]  # NumPy's, which reads no plan.
        return _native.Checks(compile_checks(self._config))

    def check_cost(self, frame: Frame) -> None:
        """Refuse a frame that is too large for the model's overview."""
        if not self._density:
            return
        width, height = frame_size(frame)
        if is_array(frame):
            check_pixel_count(width, height, "an overview reads all of them")
        if (values := width * height * self._density) > LARGEST_MAP:
            cost = f"{values:,.0f} values, and the limit is {LARGEST_MAP:,}"
            raise FixcoreError(f"the overview of {width}×{height} pixels would hold {cost}")

    def check(self, frame: Frame, pooled: Any = None) -> bool:
        """Whether a frame is familiar. `pooled` is what the overview takes of it, if that has been read."""
        if not is_array(frame):
            frame = callback_source(frame, pooled)
        elif not isinstance(frame, np.ndarray):
            return self.check_batch(frame[None])[0]
        if fault := self._checks.judge(frame):
            self.report(fault)
        return not fault

    def check_batch(self, pixels: Any) -> list[bool]:
        """The same for each image of an (N, H, W, C) array, or of a tensor on a GPU."""
        size = pixels.shape[2], pixels.shape[1]
        if isinstance(pixels, np.ndarray):
            faults = self._checks.judge_batch(pixels)
        elif self._config.camera_tests:
            faults = self._checks.judge_camera(size, camera.measure(pixels, self._config))
        else:
            grids = zip(*_grid_stats_on_device(pixels, self._checks.flat), strict=True)
            faults = [self._checks.judge_grid(size, brightness, blank) for brightness, blank in grids]
        for fault in filter(None, faults):
            self.report(fault)
        return [not fault for fault in faults]

    def check_placement(self, placement: Placement) -> bool:
        """Whether a photo that is scaled up had pixels enough for the detail that the model looks at."""
        if self._checks.has_detail(placement.original, placement.scaled):
            return True
        width, height = placement.original
        self.warn(f" It is only {width}×{height}, and they were {seen_sizes(self._config)}.")
        return False

    def report(self, fault: _native.Verdict) -> None:
        """Warn of what the core found. An image that is only blank draws no warning."""
        if self.warned:
            return
        causes, (width, height) = "", fault.size
        if fault.odd_size:
            causes += f" It is {width}×{height}, and they were {seen_sizes(self._config)}: pass resize=True (--resize)."
        if fault.odd_light:
            causes += self._exposure(fault.brightness)
        if not causes and fault.failed_test >= 0:
            test = self._config.camera_tests[fault.failed_test]
            causes = f" It looks like one that {test.symptom}: check the camera."
        if causes:
            self.warn(causes)

    def warn(self, causes: str) -> None:
        if not self.warned:
            self.warned = True
            message = "this image is unlike those that the model was trained on, so the answer may be wrong."
            warnings.warn(message + causes, stacklevel=_callers_level())

    def _exposure(self, brightness: float) -> str:
        least, most = self._config.seen_brightness
        # Training on both sides of mid-grey means photos, whose negatives are no more familiar.
        helps = self._checks.is_lit(1 - brightness) and not least < 0.5 < most
        fix = "pass invert=True (--invert)" if helps else "change its exposure, or train on images like it"
        return f" Its brightness is {brightness:.2f}, and theirs was {least:.2f} to {most:.2f}: {fix}."


def seen_sizes(config: Config) -> str:
    return " to ".join(dict.fromkeys(f"{x}×{y}" for x, y in zip(config.seen_widths, config.seen_heights, strict=True)))


def _callers_level() -> int:
    """The `stacklevel` at which a warning names the first line outside fixcore."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("fixcore."):
        level, frame = level + 1, frame.f_back
    return level


def _grid_stats_on_device(pixels: Any, flat: float) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each image's brightness, and whether it is blank, as the core measures them. Only these come to the host."""
    import torch

    from fixcore.kernels.reference import white_level

    _, height, width, _ = pixels.shape
    down, across = height // BRIGHTNESS_GRID + 1, width // BRIGHTNESS_GRID + 1
    brightness = pixels[:, down // 2 :: down, across // 2 :: across].float().mean(dim=(1, 2, 3))
    dense = pixels[:, :: height // BLANK_GRID + 1, :: width // BLANK_GRID + 1].float()
    spread = (dense - dense[:, :1, :1]).abs().amax(dim=(1, 2, 3))
    brightness, spread = torch.stack([brightness, spread]).cpu().numpy() / white_level(pixels.dtype)
    return brightness, spread <= flat
