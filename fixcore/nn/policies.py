"""Location policies: where to look first, and next."""

from torch import Tensor

from fixcore.config import Config
from fixcore.nn.glimpse import Images, Thumbnail, image_sizes, overview_map
from fixcore.nn.model import Model, Outputs
from fixcore.nn.overview import best_place, pad_places, visit

# What a policy carries from step to step, by name: tensors with a row for each episode, which keep their shapes.
PolicyState = dict[str, Tensor]


class LocationPolicy:
    """A policy without state: it begins at the config's `start`, and goes where the move head says."""

    def init(self, model: Model, images: Images | Thumbnail) -> tuple[Tensor, PolicyState]:
        """The first centres, (2,) or (B, 2), and the first state."""
        sizes = image_sizes(images)
        return sizes * sizes.new_tensor(model.config.start), {}

    def next(self, config: Config, outputs: Outputs, state: PolicyState) -> tuple[Tensor, PolicyState]:
        """The (B, 2) centres after the step that gave these outputs, and the next state."""
        return outputs.next_centers, state

    def pad(self, state: PolicyState) -> PolicyState:
        """An equivalent state in one of a few shapes, since each shape needs a CUDA graph of its own."""
        return state


class OverviewPolicy(LocationPolicy):
    """Goes to the best of the overview's `places`, as visits leave them. `features` describe the whole image."""

    def init(self, model: Model, images: Images | Thumbnail) -> tuple[Tensor, PolicyState]:
        places, _, features = overview_map(model, images)
        return best_place(places), {"places": places, "features": features}

    def next(self, config: Config, outputs: Outputs, state: PolicyState) -> tuple[Tensor, PolicyState]:
        places = visit(state["places"], outputs.centers, config)
        return best_place(places), state | {"places": places}

    def pad(self, state: PolicyState) -> PolicyState:
        return state | {"places": pad_places(state["places"], 1 << (state["places"].shape[1] - 1).bit_length())}


def policy_of(config: Config) -> LocationPolicy:
    return OverviewPolicy() if config.action == "overview" else LocationPolicy()
