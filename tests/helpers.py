import io
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image

from fixcore import modelfile
from fixcore.cli import main
from fixcore.config import Config
from fixcore.graph import Node
from fixcore.io.sources import ArraySource
from fixcore.nn import Model
from fixcore.training.quantization import quantize

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "examples" / "digits"
SMALL_MNIST = ROOT / "tests" / "data" / "mnist"
LIBRARY_SOURCES = [path for part in ("core", "sources", "c") for path in (ROOT / "kernels/csrc" / part).glob("*.cpp")]

# Unlike the default model in every way that the native engine allows, with sizes that fit no vector width.
ODD = Config(
    classes=("cat", "dog", "żółw"),
    size=7,
    scales=2,
    channels=3,
    mean=(0.4, 0.5, 0.6),
    std=(0.2, 0.3, 0.4),
    convs=(Node(5, 3, 2), Node(11, 2)),
    width=36,
    layers=3,
    heads=3,
    feedforward=75,
    head_width=13,
    stop_head=True,
    position_unit="image",
    position_periods=(0.1, 4.0),
    move_unit="image",
    max_move=0.4,
    clamp=False,
    start=(0.25, 0.6),
    fixations=4,
    cache_length=7,
    thresholds=(0.9, 0.8, 0.7, 0.6, 0.5, 0.5, 0.5),
)

_FEW = {
    "classes": ("a", "b", "c"),
    "size": 6,
    "width": 20,
    "fixations": 4,
    "cache_length": 5,
    "mean": (0.4,),
    "std": (0.5,),
}
# Between them, every choice that ODD leaves out.
KINDS = {
    "rnn": Config(**_FEW, encoder="ram", glimpse_width=9, core="rnn", head_width=0, action="xy_linear"),
    "lstm": Config(**_FEW, scales=3, convs=(Node(5, 3),), core="lstm", max_move=9.0),
    "overview": Config(
        **_FEW,
        scales=2,
        channels=3,
        convs=(Node(5, 3),),
        layers=1,
        position_code="none",
        action="overview",
        overview_pool=3,
        overview_convs=(Node(7, 3, 2), Node(18, 5)),
        thresholds=(0.6,) * 5,
    ),
}

# With every key that a photo model adds.
PHOTO = Config(
    **_FEW,
    background="c",
    multilabel=True,
    channels=3,
    glimpse_pool=2,
    padding_mode="edge",
    convs=(Node(5, 3, 2, padding=1), Node(7, 3, 2, padding=1)),
    layers=1,
    familiarity=True,
    position_code="none",
    action="overview",
    overview_pool=4,
    overview_convs=(Node(4, 3, 2), Node(5, 3)),
    revisit_cost=0.05,
    thresholds=(2.0, 0.53, 0.53, 0.53, 0.53),
)

# Every kind of node, with a branch that reaches past another.
BRANCHING = replace(
    KINDS["overview"],
    size=13,
    per_scale=True,
    convs=(
        Node(9, 3, 1, 1, activation="hardswish"),
        Node(0, 3, 2, 1, "max_pool"),
        Node(9, 3, 1, 1, depthwise=True, activation="relu6"),
        Node(9, 1, residual=2),
        Node(21, 3, 2, 1, activation="none"),
        Node(21, 1, 2, input=2, residual=1),
        Node(op="mean"),
    ),
)


class Recording:
    """A source of the user's own, which notes what is asked of it."""

    def __init__(self, pixels):
        self._source, self.regions, self.thumbnails = ArraySource(pixels), [], []
        self.size, self.channels = self._source.size, self._source.channels

    def thumbnail(self, factor):
        self.thumbnails.append(factor)
        return self._source.thumbnail(factor)

    def region(self, x0, y0, x1, y1, factor):
        self.regions.append((x1 - x0) * (y1 - y0))
        return self._source.region(x0, y0, x1, y1, factor)


def random_model(config, seed=0):
    """Weights large enough that beliefs and moves vary, and no norm left as the identity."""
    torch.manual_seed(seed)
    model = Model(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.mul_(2)
        else:
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def in_int8(model):
    """Quantised on noise."""
    config = model.config
    glimpses = torch.from_numpy(noise(8, config.scales, config.channels, config.size, config.size)) / 255
    return quantize(model, lambda one: one.encoder(glimpses, torch.zeros(8, 2), torch.ones(8, 2)))


def resnet_weights(blocks, width=64, always_project=False):
    """Random, under timm's names. A plain ResNet's shortcut has a convolution only where the width changes."""
    torch.manual_seed(0)
    layers, inputs = {("conv1", "bn1"): (width, 3, 7, 7)}, width
    for stage, count in enumerate(blocks):
        for i in range(count):
            name, outputs = f"layer{stage + 1}.{i}", width << stage
            layers[f"{name}.conv1", f"{name}.bn1"] = (outputs, inputs, 3, 3)
            layers[f"{name}.conv2", f"{name}.bn2"] = (outputs, outputs, 3, 3)
            if always_project or inputs != outputs:
                layers[f"{name}.downsample.0", f"{name}.downsample.1"] = (outputs, inputs, 1, 1)
            inputs = outputs
    weights = {f"{conv}.weight": torch.randn(shape) / 20 for (conv, _), shape in layers.items()}
    keys = ("weight", "bias", "running_mean", "running_var")
    return weights | {
        f"{norm}.{key}": torch.rand(shape[0]) + 0.5 for (_, norm), shape in layers.items() for key in keys
    }


def write_folder(root, counts, size=(40, 30), seed=0):
    """Noise with a patch whose colour gives the class, at sizes near `size`. Returns a box for each path."""
    rng, boxes = np.random.default_rng(seed), {}
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for i in range(count):
            width, height = size + rng.integers(0, 8, 2)
            pixels, (x, y) = rng.integers(0, 60, (height, width, 3), np.uint8), rng.integers((width - 12, height - 12))
            pixels[y : y + 12, x : x + 12, ord(name[0]) % 3] = 255
            Image.fromarray(pixels).save(path := root / name / f"frame{i}.png")
            boxes[path] = x, y, x + 12, y + 12
    return boxes


def save_model(path, model):
    modelfile.save(path, modelfile.Metadata(model.config), model.weights())
    return path


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def run_cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_python(*arguments, env=None):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tiny_teacher(folder, width=12):
    """A random ResNet of three blocks. Its features tell colours apart, and that is all it takes."""
    weights = resnet_weights((1, 1, 1), width, always_project=True)
    for name, tensor in weights.items():  # So that each layer passes its signal on, as a trained one does.
        if tensor.ndim == 4:
            torch.nn.init.kaiming_normal_(tensor)
        elif name.endswith(("bias", "running_mean")):
            tensor.sub_(1).div_(4)
    safetensors.torch.save_file(weights, path := folder / "teacher.safetensors")
    return path


def torchrun(*arguments, code=0):
    """Two processes, which meet on the loopback address."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    env = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *launch, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == code, done.stderr
    return done
