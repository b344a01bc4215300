import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from fixcore import modelfile
from fixcore.config import Config, Conv
from fixcore.nn import Model

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "examples" / "digits"
SMALL_MNIST = ROOT / "tests" / "data" / "mnist"

# Unlike the default model in every way that the native engine allows, with sizes that fit no vector width.
ODD = Config(
    classes=("cat", "dog", "żółw"),
    size=7,
    scales=2,
    channels=3,
    mean=(0.4, 0.5, 0.6),
    std=(0.2, 0.3, 0.4),
    convs=(Conv(5, 3, 2), Conv(11, 2)),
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


def save_model(path, model):
    modelfile.save(path, modelfile.Metadata(model.config), model.weights())
    return path


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def run_python(*arguments, env=None):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
