"""What a model has only while it is distilled: batch norms, and heads that predict the teacher's maps."""

from torch import Tensor, nn

from fixcore.nn import Model
from fixcore.training.pretrained import fold_norm


class NormedConv(nn.Conv2d):
    """A convolution with a batch norm, which only training has."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding, bias=False)  # type: ignore[arg-type]
        self.norm = nn.BatchNorm2d(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class AuxiliaryHeads(nn.Module):
    """The heads that tie a model to its teacher, and are dropped afterwards."""

    def __init__(self, model: Model, components: int) -> None:
        super().__init__()
        self.evidence = nn.Linear(model.config.width, len(model.config.classes))
        self.features = nn.Linear(model.get_parameter("encoder.project.weight").shape[1], components)
        self.map_features = nn.Linear(model.overview.out.in_channels, components)
        self.maps: dict[str, Tensor] = {}  # What the last convolution of each part has just made.
        for part in ("encoder", "overview"):
            *_, last = model.get_submodule(f"{part}.convs").children()
            last.register_forward_hook(lambda _, __, x, part=part: self.maps.update({part: x.relu()}))


def add_batch_norms(model: Model) -> Model:
    for module in (model.encoder, model.overview):
        module.convs = nn.ModuleList(map(NormedConv, module.get_submodule("convs").children()))  # type: ignore[arg-type]
    return model


def fold_batch_norms(model: Model) -> Model:
    """A plain copy, with each norm folded into its convolution."""
    weights = model.state_dict()
    for name, conv in model.named_modules():
        if isinstance(conv, NormedConv):
            weights[f"{name}.weight"], weights[f"{name}.bias"] = fold_norm(weights, name, f"{name}.norm")
            for key in conv.norm.state_dict():
                del weights[f"{name}.norm.{key}"]
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in weights.items()}
    return Model.from_weights(model.config, arrays).to(model.device)
