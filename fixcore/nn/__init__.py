"""The model in torch, its one step, and the loop that runs it over an image."""

from fixcore.nn.model import Model, Outputs
from fixcore.nn.rollout import Trajectory, rollout

__all__ = ["Model", "Outputs", "Trajectory", "rollout"]
