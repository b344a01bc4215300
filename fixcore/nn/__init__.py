"""The model in torch, and the one loop that runs it over an image."""

from fixcore.nn.model import Model, Outputs
from fixcore.nn.rollout import Trajectory, rollout

__all__ = ["Model", "Outputs", "Trajectory", "rollout"]
