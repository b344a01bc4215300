"""The model file: tensors in safetensors, described by JSON metadata."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fixcore._utils.files import StrPath, write_files
from fixcore._utils.schema import brief, parse
from fixcore.config import RECORDED, Config
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.graph import LARGEST_INT8_BIAS, LARGEST_INT8_WEIGHT
from fixcore.layers import check_size, tensor_types
from fixcore.migration import migrate_config, migrate_name, migrate_recipe

FORMAT_VERSION = 2
DEFAULT_MODEL = "mnist-cued-50"
LONGEST_ENTRY = 2**24  # The characters of JSON under one key of the metadata,
DEEPEST_ENTRY = 32  # and its levels of lists and tables, since printing and pickling them recurses.
_BUNDLED = Path(__file__).parent / "models"
_STORED_AS = {"float32": "F32", "int8": "I8", "uint8": "U8", "int32": "I32"}
_LARGEST = {np.dtype(np.int8): LARGEST_INT8_WEIGHT, np.dtype(np.int32): LARGEST_INT8_BIAS}
_LEAST_SCALE = 1e-18  # The product of two such is still a normal float32.

Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Metadata:
    """All that a model file, or a graph exported from it, says about itself."""

    config: Config
    recipe: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict, compare=False)  # The new names of an older file's layers.

    def to_dict(self) -> dict[str, Any]:
        architecture = asdict(self.config)
        return {
            "format_version": FORMAT_VERSION,
            "classes": architecture.pop("classes"),
            "preprocessing": {key: architecture.pop(key) for key in ("mean", "std", *RECORDED)},
            "thresholds": architecture.pop("thresholds"),
            "architecture": architecture,
            "recipe": self.recipe,
            "metrics": self.metrics,
        }

    def encode(self) -> dict[str, str]:
        """As safetensors and ONNX store metadata: a string for each key."""
        return {key: json.dumps(value) for key, value in self.to_dict().items()}

    @classmethod
    def decode(cls, strings: Mapping[str, str]) -> "Metadata":
        def entry(key: str, kind: type) -> Any:
            if key not in strings:
                raise FixcoreError(f"not a fixcore model: its metadata has no {key!r}")
            if len(strings[key]) > LONGEST_ENTRY:
                raise FixcoreError(f"its metadata's {key!r} is over the limit of {LONGEST_ENTRY:,} characters")
            try:
                value = json.loads(strings[key])
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, kind):
                raise FixcoreError(f"its metadata has a damaged {key!r}")
            if _too_deep(value):
                raise FixcoreError(f"its metadata's {key!r} is nested over the limit of {DEEPEST_ENTRY} levels")
            return value

        if (version := entry("format_version", int)) not in range(1, FORMAT_VERSION + 1):
            raise FixcoreError(
                f"it has format {brief(version)} and this fixcore reads up to {FORMAT_VERSION}: upgrade fixcore"
            )
        config = entry("architecture", dict) | entry("preprocessing", dict)
        config |= {key: entry(key, list) for key in ("classes", "thresholds")}
        recipe = entry("recipe", dict)
        renamed: dict[str, str] = {}
        if version == 1:
            config, renamed = migrate_config(config)
            recipe, _ = migrate_recipe(recipe)
        return cls(check_size(parse(Config, config)), recipe, entry("metrics", dict), renamed)


def _too_deep(value: Any) -> bool:
    """Whether lists and tables are nested more than `DEEPEST_ENTRY` levels deep."""
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(DEEPEST_ENTRY):
        contents = chain.from_iterable(one.values() if type(one) is dict else one for one in level)
        if not (level := [item for item in contents if type(item) in (list, dict)]):
            return False
    return True


def bundled_models() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors"))


def resolve(model: StrPath) -> Path:
    """The file that a bundled name or a path stands for."""
    if isinstance(model, str) and f"{model}.safetensors" in os.listdir(_BUNDLED):  # noqa: PTH208 (a glob is slow)
        return _BUNDLED / f"{model}.safetensors"
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a bundled name or a path, not {type(model).__name__}")
    path = Path(model)
    with loading(path):
        if path.is_dir():
            raise FixcoreError("it is a folder: name the .safetensors or .onnx file")
        if not path.exists():
            raise FixcoreError(f"no such file, and the bundled models are {', '.join(bundled_models())}")
    return path


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


@contextmanager
def loading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a model by the name of its file."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise FixcoreError(f"cannot load model {path}: damaged or not safetensors ({describe(error)})") from error
    except (FixcoreError, OSError) as error:
        raise FixcoreError(f"cannot load model {path}: {describe(error)}") from error


def read_metadata(path: Path) -> Metadata:
    with loading(path), safetensors.safe_open(path, framework="numpy") as file:
        return Metadata.decode(file.metadata() or {})


def load(path: Path) -> tuple[Metadata, Weights]:
    with loading(path):
        if is_onnx(path):
            raise FixcoreError("this needs the .safetensors weights; an .onnx file only runs on the onnx backend")
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = Metadata.decode(file.metadata() or {})
            expected = tensor_types(metadata.config)
            stored = {migrate_name(name, metadata.renamed): name for name in file.keys()}  # noqa: SIM118
            for name in sorted(expected.keys() ^ stored.keys()):
                raise FixcoreError(f"tensor {brief(name)} is {'missing' if name in expected else 'not in the config'}")
            weights = {}
            for name, (shape, dtype) in expected.items():
                header, needed = file.get_slice(stored[name]), _STORED_AS[dtype]
                if (found := (header.get_dtype(), tuple(header.get_shape()))) != (needed, shape):
                    raise FixcoreError(
                        f"tensor {name!r} is {found[0]} {found[1]}, but the config needs {needed} {shape}"
                    )
                weights[name] = _checked(name, file.get_tensor(stored[name]))
    return metadata, weights


def _checked(name: str, tensor: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(tensor).all():
        raise FixcoreError(f"tensor {name!r} holds NaN or infinity")
    largest = _LARGEST.get(tensor.dtype)
    if largest and not -largest <= tensor.min() <= tensor.max() <= largest:
        raise FixcoreError(f"tensor {name!r} must lie within ±{largest:,}")
    if name.endswith("_scale") and tensor.min() < _LEAST_SCALE:
        raise FixcoreError(f"tensor {name!r} must be positive")
    return tensor


def save(path: Path, metadata: Metadata, weights: Weights) -> None:
    write_files({path: safetensors.numpy.save(weights, metadata.encode())})
