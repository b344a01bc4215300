"""A recipe: the data, the model and the schedule of a training run. docs/recipes.md describes the keys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal

from fixcore._utils.files import StrPath
from fixcore._utils.schema import check_range, parse
from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.layers import check_size
from fixcore.migration import migrate_recipe
from fixcore.training import recipes
from fixcore.training.papers import mnist
from fixcore.training.rewards import Terms, check_rewards

DEFAULT_REWARDS: Terms = {"true_class_gain": 1.0}
MOST_STEPS = 10**9


def bounded(default: float, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def check_bounds(table: Any, prefix: str = "") -> None:
    for key in fields(table):
        if is_dataclass(value := getattr(table, key.name)):
            check_bounds(value, f"{prefix}{key.name}.")
        elif "range" in key.metadata:
            check_range(prefix + key.name, value, *key.metadata["range"])


@dataclass(frozen=True)
class TaskConfig:
    """The data. Each task checks the keys that it reads."""

    canvas: int = bounded(50, 4, 4096)
    cue: bool = True
    # The bounds of the distortion, in training only.
    rotate: float = bounded(0.0, 0, 180)  # Degrees.
    zoom: float = bounded(0.0, 0, 0.9)
    shear: float = bounded(0.0, 0, 1)
    shift: float = bounded(0.0, 0, 0.4)  # A share of an image's side, or of a digit's.
    bend: float = bounded(0.0, 0, 10)  # Pixels: the deviation of a smooth field that moves the parts of a digit.
    tint: float = bounded(0.0, 0, 0.9)  # Of an image's brightness, contrast and colours.
    paste: float = bounded(0.0, 0, 1)  # The share of boxed subjects that are moved onto a background image.
    mirror: bool = False

    kind: Literal["digit", "megapixel", "catch", "pictures"] = "digit"
    clutter: int = bounded(0, 0, 1000)
    start: Literal["uniform", "model"] = "uniform"
    training_canvas: int = bounded(0, 0, 4096)  # A smaller canvas for megapixel training, with as much less noise.


@dataclass(frozen=True)
class Optimizer:
    kind: Literal["muon", "adamw"] = "muon"
    rate: float = bounded(6e-3, 0)
    policy_rate: float = bounded(1.0, 0)  # A factor on the rate of the last layers of the move and value heads.
    ramp: float = bounded(0.02, 0, 1)  # The share of the run over which the rate rises from 0,
    decay: float = bounded(0.7, 0, 1)  # and that over which it falls to 0.
    step_epochs: int = bounded(0, 0, MOST_STEPS)  # If not 0, the rate is multiplied by `step_factor` this often.
    step_factor: float = bounded(1.0, 0, 1)
    weight_decay: float = bounded(0.05, 0)
    clip: float = bounded(1.0, 0)


@dataclass(frozen=True)
class Pretraining:
    """The thesis's supervised stage: its share of the run, and the α of equation 3."""

    share: float = bounded(0.0, 0, 1)
    entropy: float = bounded(1.0, 0)


@dataclass(frozen=True)
class Warmup:
    """Our supervised stage: its share of the run, and the scatter in pixels of the fixations that it places."""

    share: float = bounded(0.1, 0, 1)
    scatter: float = bounded(5.0, 0)
    guide: Literal["position", "contrast"] = "position"


@dataclass(frozen=True)
class Deviation:
    """A standard deviation that is multiplied by `factor` after each epoch, down to `floor` (appendix A.5)."""

    start: float
    floor: float
    factor: float

    def at(self, epoch: int) -> float:
        return max(self.floor, self.start * self.factor**epoch)


@dataclass(frozen=True)
class Policy:
    """The actor-critic stage."""

    algorithm: Literal["a2c", "ppo", "reinforce"] = "a2c"
    baseline: Literal["state", "constant"] = "state"
    passes: int = bounded(2, 1, 1000)  # PPO's updates on each batch,
    clip: float = bounded(0.2, 0, 1)  # and the ε of equation 7.
    weight: float = bounded(0.1, 0)
    discount: float = bounded(0.6, 0, 1)
    target: Literal["return", "one_step"] = "return"
    trace: float = bounded(1.0, 0, 1)  # The λ that blends the critic into a return.
    entropy: float = bounded(0.0, 0)  # The weight of the entropy of Catch's action.
    fence: float = bounded(0.0, 0)  # The weight of a pull on centres off the image, where no reward brings them back.
    detach_critic: bool = True
    classify: Literal["every", "last", "rising"] = "every"
    learn: Literal["all", "stop"] = "all"
    sampling: Literal["pixel", "action"] = "pixel"
    noise: tuple[float, float] = (3.5, 1.5)  # "pixel": at the stage's start and at its end.
    angle: Deviation = Deviation(1.0, 1.0, 1.0)  # "action": in radians,
    distance: Deviation = Deviation(0.25, 0.01, 0.99)  # and in longest moves, or for x and y in sides of the image.

    def __post_init__(self) -> None:
        check_range("policy.noise", min(self.noise), 1e-3)
        for key, deviation in {"angle": self.angle, "distance": self.distance}.items():
            check_range(f"policy.{key}.floor", deviation.floor, 1e-4, deviation.start)
            check_range(f"policy.{key}.factor", deviation.factor, 0, 1)

    def noise_at(self, progress: float) -> float:
        return self.noise[0] + progress * (self.noise[1] - self.noise[0])


@dataclass(frozen=True)
class Stop:
    """Calibration: the accuracy that stopping early may cost, and the held-out scenes that measure it."""

    calibrate: bool = True
    tolerance: float = bounded(0.003, 0, 1)
    scenes: int = bounded(20_000, 1, 10**6)


@dataclass(frozen=True)
class Teacher:
    """The pretrained network that a model of photos starts from."""

    weights: str = ""  # A name on Hugging Face, or a file. Without them there is no teacher.
    choose: tuple[str, ...] = ()  # The keys of the recipe that training sets from the photos.

    def __post_init__(self) -> None:
        # The first release also chose the background, so its recipes list that key.
        object.__setattr__(self, "choose", tuple(key for key in self.choose if key != "model.background"))


@dataclass(frozen=True)
class Recipe:
    model: Config
    steps: int = bounded(0, 0, MOST_STEPS)  # Given both, the schedule of `epochs` is run in `steps`.
    epochs: int = bounded(0, 0, MOST_STEPS)
    batch_size: int = bounded(256, 2, 2**16)
    seed: int = bounded(0, 0, 2**63 - 1)
    init: str = ""  # A model file to start from, or a recipe to train first.
    pretrained: str = ""  # The weights of the encoder's graph: a name on Hugging Face, a folder or a file.
    frozen_encoder: bool = False  # Whether that graph keeps the weights that it starts with.
    int8: bool = True  # Whether a large encoder of your own images ends in int8, if its held-out score stands.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # "auto" is bfloat16 on CUDA only.
    episode: int = 0  # The fixations of a training episode, if not model.fixations.
    long_episodes: float = bounded(0.1, 0, 1)  # The share of batches that fill the cache, so every step is trained.
    task: TaskConfig = field(default_factory=TaskConfig)
    optimizer: Optimizer = field(default_factory=Optimizer)
    pretraining: Pretraining = field(default_factory=Pretraining)
    warmup: Warmup = field(default_factory=Warmup)
    policy: Policy = field(default_factory=Policy)
    rewards: Terms = field(default_factory=DEFAULT_REWARDS.copy)
    stop: Stop = field(default_factory=Stop)
    teacher: Teacher = field(default_factory=Teacher)

    def __post_init__(self) -> None:
        model, supervised = self.model, self.pretraining.share + self.warmup.share
        check_bounds(self)
        check_range("steps", self.steps, 0 if self.epochs else 1)
        check_range("model.fixations", model.fixations, 2)
        check_range("pretraining.share plus warmup.share", round(supervised, 9), 0, 1)
        check_range("episode", self.episode or 2, 2, model.cache_length)
        check_size(model)
        check_rewards(self.rewards)
        if self.teacher.weights and not self.is_for_photos:
            raise UsageError("a teacher needs your own images, and a model with an overview")
        if self.teacher.weights and self.init:
            raise UsageError("a teacher trains a new model, so it cannot go with init")
        if any(node.dtype != "float32" for node in model.convs):
            raise UsageError("model.convs are trained in float32, and turn to int8 afterwards")
        if (self.pretrained or self.frozen_encoder) and not model.encoder_convs:
            raise UsageError("pretrained and frozen_encoder need model.encoder 'conv', with convs")
        if self.frozen_encoder and not (self.pretrained or self.init):
            raise UsageError("a frozen encoder needs pretrained or init")
        if self.warmup.share and model.action in ("xy_discrete", "grid"):
            raise UsageError(f"the warm-up cannot teach model.action {model.action!r}: set warmup.share to 0")
        if self.policy.learn == "stop" and (supervised or not (model.stop_head and self.init)):
            raise UsageError("policy.learn 'stop' needs model.stop_head and init, and no pretraining or warm-up")
        if model.has_overview and (model.stop_head or self.policy.algorithm == "ppo"):
            raise UsageError("a model with an overview trains with neither a stop head nor PPO")

    def stage_at(self, share: float) -> tuple[str, float]:
        """The stage at this share of the run, and the share of that stage that is done."""
        begin = 0.0
        for stage, length in (("pretraining", self.pretraining.share), ("warmup", self.warmup.share)):
            if share < begin + length:
                return stage, (share - begin) / length
            begin += length
        return "actor_critic", (share - begin) / (1 - begin)

    @property
    def is_for_photos(self) -> bool:
        return self.task.kind == "pictures" and self.model.has_overview

    @property
    def is_distilled(self) -> bool:
        """Whether it learns from a large model, whose encoder is the teacher."""
        return bool(self.teacher.weights) and not self.pretrained

    @property
    def init_is_file(self) -> bool:
        return self.init.lower().endswith(".safetensors")


def load_recipe(recipe: StrPath, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a bundled recipe or a TOML file. `overrides` has dotted keys, such as `optimizer.rate`."""
    return parse_recipe(recipes.read_tables(recipe), overrides, f"recipe {recipe}")


def parse_recipe(tables: recipes.Table, overrides: Mapping[str, Any] | None, name: str) -> Recipe:
    try:
        tables.setdefault("rewards", dict(DEFAULT_REWARDS))  # So that an override adds to them.
        recipes.override(tables, overrides or {})
        if isinstance(model := tables.setdefault("model", {}), dict):
            model.setdefault("classes", mnist.CLASSES)
        return parse(Recipe, migrate_recipe(tables)[0])
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error
    except RecursionError:
        raise UsageError(f"{name}: a key or a value is nested too deeply") from None


def lineage(recipe: Recipe) -> list[Recipe]:
    """The recipes to train in turn, ending with this one. Its network, task and seed hold for all of them."""
    chain = [recipe]
    while (later := chain[0]).init and not later.init_is_file:
        if any(later.init == other.init for other in chain[1:]):
            raise UsageError(f"recipe {later.init} starts from itself, through init")
        own = load_recipe(later.init)
        model = replace(later.model, fixations=own.model.fixations, stop_head=own.model.stop_head)
        chain.insert(0, replace(own, model=model, task=later.task, seed=later.seed))
    return chain
