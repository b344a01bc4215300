"""What a model is trained to do. docs/recipes.md describes each key."""

from dataclasses import dataclass
from typing import Literal

from fixcore._utils.schema import check_range


@dataclass(frozen=True)
class Task:
    canvas: int = 50
    cue: bool = True
    # The bounds of the distortion, in training only.
    rotate: float = 0.0  # Degrees.
    zoom: float = 0.0
    shear: float = 0.0
    shift: float = 0.0  # A share of a picture's side, or of a digit's.
    bend: float = 0.0  # Pixels: the deviation of a smooth field that moves the parts of a digit.
    tint: float = 0.0  # Of a picture's brightness, contrast and colours.
    paste: float = 0.0  # The share of boxed subjects that are moved onto a picture of a class without boxes.
    mirror: bool = False

    kind: Literal["digit", "megapixel", "catch", "pictures"] = "digit"
    clutter: int = 0
    start: Literal["uniform", "model"] = "uniform"
    training_canvas: int = 0  # A smaller canvas for training on megapixel scenes, with as much less noise.

    def __post_init__(self) -> None:
        least = {"catch": 4, "megapixel": 200}.get(self.kind, 28)
        check_range("task.canvas", self.canvas, least, 4096)
        check_range("task.training_canvas", self.training_canvas or least, least, 4096)
        check_range("task.clutter", self.clutter, 0, 1000)
        check_range("task.rotate", self.rotate, 0, 180)
        for key, most in {"zoom": 0.9, "shear": 1, "shift": 0.4, "bend": 10, "paste": 1, "tint": 0.9}.items():
            check_range(f"task.{key}", getattr(self, key), 0, most)
