"""What a model is, in enough detail that no engine has to guess."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fixcore._utils.schema import brief, check_range
from fixcore.errors import UsageError
from fixcore.graph import MOST_NODES, Node, Shape, map_shapes

# "image" measures x in widths of the image and y in heights.
Unit = Literal["pixel", "image"]

# The engines and the exported graph give a reason as its index here.
STOP_REASONS = ("confident", "policy", "budget")
CONFIDENT, POLICY, BUDGET = range(3)

LONGEST_SIDE = 2**24  # Of an image. Beyond it, a float32 centre cannot name every pixel.
WIDEST_RETINA = 2**14  # The side of a glimpse's coarsest scale, in pixels of the image.
MOST_LAYERS = 256  # Of the transformer.
SEEN = ("seen_widths", "seen_heights", "seen_brightness")
RECORDED = (*SEEN, "usual_size", "camera_tests")  # All that training notes of its images.
STATISTICS = 131  # What csrc/core/camera.h measures of a thumbnail.
BRIGHTNESS_GRID, BLANK_GRID = 12, 64  # The sides of the grids of pixels that csrc/core/pixels.h samples.
BOX_NUMBERS = 4  # Of a detection, after its evidence for each class. csrc/core/findings.h describes them.
VISIT_COST = 1024.0  # What a fixation takes from the score of its own place in the overview, which puts that last.

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


@dataclass(frozen=True)
class CameraTest:
    """An image fails it if the sum of its first statistics, by these weights, is over the limit."""

    symptom: str  # As in "an image that is noisy".
    weights: tuple[float, ...]
    limit: float


@dataclass(frozen=True)
class Config:
    """A model's shape, geometry and labels. docs/models.md describes the keys.

    The defaults are part of the file format: they give a key's meaning in a file that lacks it.
    """

    classes: tuple[str, ...]
    background: str = ""  # The class that means "nothing to find", if any.
    multilabel: bool = False  # Whether beliefs are sigmoids, rather than a softmax.

    # The retina, and the standardisation of what it sees.
    size: int = 10
    scales: int = 1
    glimpse_pool: int = 1  # Scale s averages blocks of glimpse_pool * 2**s pixels.
    padding_mode: Literal["zeros", "edge"] = "zeros"  # What lies outside the image.
    channels: int = 1
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    # The least and the most that training saw, if known.
    seen_widths: tuple[int, ...] = ()
    seen_heights: tuple[int, ...] = ()
    seen_brightness: tuple[float, ...] = ()

    usual_size: tuple[int, ...] = ()  # The width and the height of nearly all of them, if a few had other sizes.
    camera_tests: tuple[CameraTest, ...] = ()  # What tells the images of a failing camera from them.

    # The network.
    encoder: Literal["conv", "ram"] = "conv"
    convs: tuple[Node, ...] = (Node(24, 4, 2), Node(48, 3))
    per_scale: bool = False  # Whether `convs` takes each scale alone, rather than all of them as channels.
    glimpse_width: int = 128
    core: Literal["transformer", "rnn", "lstm"] = "transformer"
    width: int = 64
    layers: int = 2
    heads: int = 4
    feedforward: int = 128
    head_width: int = 64  # With 0, each head is one linear layer.
    stop_head: bool = False
    start_token: bool = False
    familiarity: bool = False
    detection_head: bool = False

    # The geometry.
    position_code: Literal["concat_xy", "concat_all", "sum_all", "none"] = "concat_xy"
    position_unit: Unit = "pixel"
    position_periods: tuple[float, float] = (8.0, 400.0)
    action: Literal["polar", "xy", "xy_linear", "xy_discrete", "grid", "overview", "random"] = "polar"
    move_unit: Unit = "pixel"
    max_move: float = 40.0
    bins: int = 10
    clamp: bool = True
    overview_pool: int = 8
    overview_convs: tuple[Node, ...] = (Node(16, 3, 2), Node(16, 3, 2), Node(16, 3))
    revisit_cost: float = VISIT_COST  # What a fixation takes from the scores of the other places in its window.

    # The episode. A model with neither thresholds nor a stop head never stops early by itself.
    start: tuple[float, float] = (0.5, 0.5)
    fixations: int = 6
    cache_length: int = 10
    thresholds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        self._check_labels()
        self._check_retina()
        self._check_records()
        self._check_network()
        self._check_overview()
        self._check_episode()

    def _check_labels(self) -> None:
        if len(set(self.classes)) != len(self.classes) or len(self.classes) < 2:
            raise UsageError("classes must be two or more different names")
        check_range("the number of classes", len(self.classes), 2, 2**20)
        if self.background and self.background not in self.classes:
            raise UsageError(f"background must be one of the classes, not {brief(self.background)}")

    def _check_retina(self) -> None:
        if self.channels not in (1, 3):
            raise UsageError(f"channels must be 1 or 3, not {brief(self.channels)}")
        if {len(self.mean), len(self.std)} - {1, self.channels} or min(self.std) <= 0:
            raise UsageError("mean and std must hold one value, or one for each channel, and std must be positive")
        for mean in self.mean:
            check_range("mean", mean, -1e9, 1e9)
        for std in self.std:
            check_range("std", std, 1e-9, 1e9)
        check_range("size", self.size, 1, 1024)
        check_range("scales", self.scales, 1, 8)
        check_range("glimpse_pool", self.glimpse_pool, 1, 256 >> (self.scales - 1))
        check_range("size * glimpse_pool * 2**(scales - 1)", self.window << (self.scales - 1), 1, WIDEST_RETINA)

    def _check_records(self) -> None:
        for key in SEEN:
            seen, least = getattr(self, key), 0 if key == "seen_brightness" else 1
            if seen and not (len(seen) == 2 and least <= seen[0] <= seen[1] <= LONGEST_SIDE):
                raise UsageError(f"{key} must be empty, or the least and the most, not {brief(list(seen))}")
        if len(self.seen_widths) != len(self.seen_heights):
            raise UsageError("seen_widths and seen_heights go together")
        if (self.usual_size or self.camera_tests) and not self.seen_widths:
            raise UsageError("usual_size and camera_tests need seen_widths and seen_heights")
        if len(self.usual_size) not in (0, 2):
            raise UsageError(f"usual_size must be empty, or a width and a height, not {brief(list(self.usual_size))}")
        for side in self.usual_size:
            check_range("usual_size", side, 1, LONGEST_SIDE)
        check_range("the length of camera_tests", len(self.camera_tests), 0, 256)
        for i, test in enumerate(self.camera_tests):
            check_range(f"the length of camera_tests[{i}].symptom", len(test.symptom), 1, 100)
            check_range(f"the length of camera_tests[{i}].weights", len(test.weights), 1, STATISTICS)
            for value in (*test.weights, test.limit):
                check_range(f"each number in camera_tests[{i}]", value, -1e9, 1e9)

    def _check_network(self) -> None:
        check_range("layers", self.layers, 1, MOST_LAYERS)
        for key in ("width", "heads", "feedforward", "glimpse_width"):
            check_range(key, getattr(self, key), 1, 16384)
        check_range("head_width", self.head_width, 0, 16384)
        if self.width % 4 or self.width % self.heads:
            raise UsageError(f"width must be a multiple of 4 and of heads ({self.heads}), not {self.width}")
        if self.encoder_shapes()[-1].side != 1 and self.per_scale:
            raise UsageError("per_scale needs convs that end in a mean")
        if self.per_scale and self.encoder == "ram":
            raise UsageError("per_scale needs encoder 'conv'")
        for period in self.position_periods:
            check_range("position_periods", period, 1e-6)
        if self.position_code == "concat_all" and self.width < 8:
            raise UsageError("position_code 'concat_all' needs a width of 8 or more")

    def _check_episode(self) -> None:
        check_range("max_move", self.max_move, 0, 2**24)
        check_range("bins", self.bins, 1, 256)
        if self.start_token and self.action in ("random", "overview"):
            raise UsageError(f"start_token needs an action with a move head, not {self.action!r}")
        for share in self.start:
            check_range("start", share, -1024, 1024)
        check_range("cache_length", self.cache_length, 1, 1024)
        check_range("fixations", self.fixations, 1, 1024)
        if self.fixations > self.cache_length:
            raise UsageError(f"fixations ({self.fixations}) must not exceed cache_length ({self.cache_length})")
        if len(self.thresholds) not in (0, self.cache_length):
            raise UsageError(f"thresholds must be empty or hold cache_length ({self.cache_length}) values")

    def _check_overview(self) -> None:
        check_range("overview_pool", self.overview_pool, 1, 256)
        check_range("revisit_cost", self.revisit_cost, 0, VISIT_COST)
        check_range("the length of overview_convs", len(self.overview_convs), 0, MOST_NODES)
        for i, conv in enumerate(self.overview_convs):
            if not conv.is_plain:  # The native engine streams rows through them.
                raise UsageError(f"overview_convs[{i}] takes only channels, a kernel and a stride")
            check_range(f"overview_convs[{i}].channels", conv.channels, 1, 1024)
            check_range(f"overview_convs[{i}].stride", conv.stride, 1, 16)
            if conv.kernel not in range(1, 16, 2):
                raise UsageError(f"overview_convs[{i}].kernel must be odd and from 1 to 15, not {conv.kernel}")
            if conv.padding not in (0, conv.kernel // 2):
                raise UsageError(f"overview_convs[{i}].padding is always half the kernel, not {conv.padding}")
        if self.familiarity and self.has_overview and not self.overview_convs:
            raise UsageError("familiarity needs an overview with one convolution or more")
        check_range("the side of an overview's cell", self.cell_side, 1, 65536)

    @property
    def has_overview(self) -> bool:
        return self.action == "overview"

    @property
    def is_for_photos(self) -> bool:
        """Whether it learned from a user's images, rather than from the digits or the game that fixcore draws."""
        return self.familiarity or bool(self.camera_tests)

    @property
    def background_index(self) -> int:
        """Its place among the classes, or -1 if there is none."""
        return self.classes.index(self.background) if self.background else -1

    @property
    def detection_size(self) -> int:
        """The numbers that the detection head gives for a glimpse, or 0 if there is none."""
        return len(self.classes) + BOX_NUMBERS if self.detection_head else 0

    @property
    def window(self) -> int:
        """The side of the retina's finest scale, in pixels of the image. Each further scale doubles it."""
        return self.size * self.glimpse_pool

    @property
    def cell_side(self) -> int:
        """The pixels from one cell of the overview's map to the next."""
        return self.overview_pool * math.prod(conv.stride for conv in self.overview_convs)

    @property
    def encoder_convs(self) -> tuple[Node, ...]:
        return self.convs if self.encoder == "conv" else ()

    def trained_sizes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The least and the most. A few odd images among many of one size do not make a model one for many sizes."""
        if self.usual_size:
            usual = self.usual_size[0], self.usual_size[1]
            return usual, usual
        return (self.seen_widths[0], self.seen_heights[0]), (self.seen_widths[1], self.seen_heights[1])

    def encoder_shapes(self) -> list[Shape]:
        """The shape of what the encoder's graph takes, then of each node's map."""
        planes = self.channels if self.per_scale else self.scales * self.channels
        return map_shapes(self.encoder_convs, Shape(planes, self.size), "convs")

    def head_outputs(self) -> dict[str, int]:
        """The heads that this model has, and the size of each one's output."""
        moves = {"polar": 3, "xy": 2, "xy_linear": 2, "xy_discrete": 2 * self.bins, "grid": self.bins**2}
        heads = {"class_head": len(self.classes), "move_head": moves.get(self.action, 0)}
        heads |= {"value_head": 1, "stop_head": int(self.stop_head)}
        return {name: outputs for name, outputs in heads.items() if outputs}

    # Every engine takes the tables below from here, so that all of them round alike.

    def position_frequencies(self) -> NDArray[np.float32]:
        """Radians per position unit, in a geometric series. An axis's code has a sine and a cosine of each."""
        parts = {"sum_all": 2, "concat_xy": 4, "concat_all": 6}.get(self.position_code)
        count = self.width // parts if parts and self.encoder != "ram" else 0
        return (2 * np.pi / np.geomspace(*self.position_periods, count)).astype(np.float32)

    def step_codes(self) -> NDArray[np.float32]:
        """(cache_length, width): the code of Vaswani et al. for each step, sines before cosines."""
        taken = 4 * len(self.position_frequencies()) if self.position_code == "concat_all" else 0  # By x and y.
        free = self.width - taken
        angles = np.outer(np.arange(self.cache_length), 10000.0 ** -(np.arange(0, free, 2) / free))
        return np.hstack([np.zeros((self.cache_length, taken)), np.sin(angles), np.cos(angles)]).astype(np.float32)

    def colour_matrix(self, image_channels: int) -> NDArray[np.float32]:
        """(image_channels, channels): takes a pixel of the image to the model's colours."""
        if image_channels == self.channels:
            return np.eye(self.channels, dtype=np.float32)
        return np.array(LUMA, np.float32)[:, None] if image_channels == 3 else np.ones((1, 3), np.float32)
