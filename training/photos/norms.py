"""Batch norms, which a model has only while it trains. They are put in and folded away without changing its outputs."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fixcore.nn import Model
from fixcore.nn.modules import Conv

# Behind a norm, the size of the weights only sets how far a step moves them. This is theirs in timm's ResNet-18.
PRETRAINED_RMS = 0.25


class NormedConv(Conv):
    def __init__(self, conv: nn.Conv2d) -> None:
        shape = conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding
        super().__init__(*shape, groups=conv.groups, bias=False)  # type: ignore[arg-type]
        self.norm = nn.BatchNorm2d(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class NormedLinear(nn.Linear):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False)
        self.norm = nn.BatchNorm1d(linear.out_features)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


def add_norms(convs: nn.ModuleList, numbers: Iterable[int]) -> None:
    """Replace the convolutions among these modules by new ones with norms."""
    for i in numbers:
        if isinstance(conv := convs[i], nn.Conv2d):
            convs[i] = NormedConv(conv)


@torch.no_grad()
def load_plain(model: Model, weights: dict[str, Tensor], run: Callable[[], object]) -> None:
    """Take weights that have no norms. `run` shows the model a batch, on which each norm then changes nothing."""
    weights, hooks = dict(weights), []
    for name, layer in model.named_modules():
        if isinstance(layer, NormedConv | NormedLinear) and f"{name}.bias" in weights:
            weight, bias = (weights.pop(f"{name}.{part}").to(model.device) for part in ("weight", "bias"))
            gain = (weight.flatten(1).square().mean(dim=1).sqrt() / PRETRAINED_RMS).clamp(min=1e-12)
            layer.weight.copy_((weight.flatten(1) / gain[:, None]).view(weight.shape))
            hooks.append(layer.norm.register_forward_pre_hook(partial(_become, gain, bias)))
    model.load_state_dict(weights, strict=False)
    model.eval()
    run()
    model.train()
    for hook in hooks:
        hook.remove()


def _become(gain: Tensor, bias: Tensor, norm: nn.BatchNorm1d | nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Make the norm compute gain * x + bias, for inputs with the mean and the variance of these."""
    variance, mean = torch.var_mean(inputs[0].float().transpose(0, 1).flatten(1), dim=1, correction=0)
    weights = {"weight": gain * (variance + norm.eps).sqrt(), "bias": gain * mean + bias}
    norm.load_state_dict(norm.state_dict() | weights | {"running_mean": mean, "running_var": variance})


def fold_norms(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A model's state, with each norm folded into its layer."""
    plain = dict(state)
    for name in [key.removesuffix(".norm.running_mean") for key in state if key.endswith(".norm.running_mean")]:
        parts = ("running_mean", "running_var", "weight", "bias", "num_batches_tracked")
        mean, variance, gain, bias, _ = (plain.pop(f"{name}.norm.{part}") for part in parts)
        folded = fuse_conv_bn_weights(state[f"{name}.weight"], None, mean, variance, 1e-5, gain, bias)
        plain[f"{name}.weight"], plain[f"{name}.bias"] = (tensor.detach() for tensor in folded)
    return plain
