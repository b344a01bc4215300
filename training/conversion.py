"""From a network in torch, such as any that timm builds, to a graph and its weights."""

import operator
from dataclasses import replace
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fixcore.errors import FixcoreError, describe
from fixcore.graph import Node, Shape, map_shapes
from fixcore.layers import graph_layers
from fixcore.nn.graph import graph_modules, run_graph

ACTIVATIONS = {nn.ReLU: "relu", nn.ReLU6: "relu6", nn.Hardswish: "hardswish"}
_CHECKED_SIDE, _TOLERANCE = 96, 1e-4  # The tolerance is a share of the largest output.


class Converted(NamedTuple):
    nodes: tuple[Node, ...]
    weights: dict[str, Tensor]  # As "3.weight", by each node's number.


class _Tracer(fx.Tracer):
    traced_func_name = "forward_features"

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.Conv2d | nn.BatchNorm2d) or super().is_leaf_module(module, name)


@torch.no_grad()
def convert(network: nn.Module, name: str, stride: int = 16) -> Converted:
    """Its `forward_features`, to the end of the stage whose map is 1 / `stride` of the image, and checked against it.

    Each batch norm, sum and activation goes into the convolution before it.
    """
    try:
        traced = fx.GraphModule(network.eval(), _Tracer().trace(network))
    except Exception as error:  # Tracing runs the network's own code.
        raise FixcoreError(f"{name} cannot be an encoder, as it cannot be traced ({describe(error)[:100]})") from error
    builder, steps = _Builder(traced, name), _steps_until(traced, network, name, stride)
    for step in steps:
        builder.add(step)
    _check(traced, steps, converted := Converted(tuple(builder.nodes), builder.weights), name)
    return converted


def _steps_until(traced: fx.GraphModule, network: nn.Module, name: str, stride: int) -> list[fx.Node]:
    """timm's `feature_info` names the module that ends each stage."""
    ends = [stage["module"] for stage in getattr(network, "feature_info", []) if stage["reduction"] <= stride]
    steps = list(traced.graph.nodes)
    while ends and steps:
        if any(path == ends[-1] for path, _ in steps[-1].meta.get("nn_module_stack", {}).values()):
            return steps
        steps.pop()
    raise FixcoreError(f"{name} cannot be an encoder, as it has no stage with a stride of {stride} or less")


class _Builder:
    def __init__(self, traced: fx.GraphModule, name: str) -> None:
        self.nodes, self.weights = list[Node](), dict[str, Tensor]()
        self._traced, self._name = traced, name
        self._maps: dict[fx.Node, int] = {}  # The number of the map that each step gives. The image is 0.
        self._shared: set[int] = set()  # The maps that more than one step reads, which can no longer change.

    def add(self, step: fx.Node) -> None:
        module, sources = self._module(step), [self._maps[source] for source in step.all_input_nodes]
        if step.op == "placeholder":
            made = 0
        elif step.target in (operator.add, operator.iadd, torch.add) and len(sources) == 2:
            made = max(sources)
            self._change(step, made, residual=made - min(sources))
        elif type(module) is nn.Conv2d or type(module) is nn.MaxPool2d:
            made = self._append(step, module, sources[0])
        elif isinstance(module, nn.BatchNorm2d):
            made = sources[0]
            self._fold(step, module, made)
            self._activate(step, getattr(module, "act", nn.Identity()), made)  # timm's norms have their activation.
        else:
            made = sources[0] if sources else self._refuse(step)
            self._activate(step, module, made)
        self._maps[step] = made
        if len(step.users) > 1:
            self._shared.add(made)

    def _append(self, step: fx.Node, module: nn.Conv2d | nn.MaxPool2d, source: int) -> int:
        sides = [module.kernel_size, module.stride, module.padding, module.dilation]
        pairs = [side if isinstance(side, tuple) else (side, side) for side in sides]
        (kernel, stride, padding, dilation), others = zip(*pairs, strict=True)
        if others != (kernel, stride, padding, 1) or dilation != 1 or padding not in range(kernel // 2 + 1):
            self._refuse(step)
        made = len(self.nodes) + 1
        node = Node(0, kernel, stride, padding, "max_pool", input=made - source)
        if isinstance(module, nn.Conv2d):
            depthwise = 1 < module.groups == module.in_channels == module.out_channels
            node = replace(node, channels=module.out_channels, op="conv", depthwise=depthwise, activation="none")
            self.weights[f"{made - 1}.weight"] = module.weight if depthwise else _ungrouped(module)
            self.weights[f"{made - 1}.bias"] = torch.zeros(module.out_channels) if module.bias is None else module.bias
        self.nodes.append(node)
        return made

    def _fold(self, step: fx.Node, norm: nn.BatchNorm2d, made: int) -> None:
        self._change(step, made, residual=0)
        weight, bias = f"{made - 1}.weight", f"{made - 1}.bias"
        assert norm.running_mean is not None and norm.running_var is not None
        self.weights[weight], self.weights[bias] = fuse_conv_bn_weights(
            self.weights[weight],
            self.weights[bias],
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )

    def _activate(self, step: fx.Node, module: nn.Module | None, made: int) -> None:
        if isinstance(module, nn.Identity | nn.Dropout):
            return
        if (activation := ACTIVATIONS.get(type(module))) is None:  # type: ignore[arg-type]
            self._refuse(step, module)
        self._change(step, made, activation=activation)

    def _change(self, step: fx.Node, made: int, **changes: object) -> None:
        """Add to the convolution that makes a map. Its norm comes first, then its residual, then its activation."""
        node = self.nodes[made - 1] if made else None
        if not node or node.op != "conv" or made in self._shared or node.activation != "none":
            self._refuse(step)
        if "residual" in changes and node.residual:
            self._refuse(step)
        self.nodes[made - 1] = replace(node, **changes)  # type: ignore[arg-type]

    def _module(self, step: fx.Node) -> nn.Module | None:
        return self._traced.get_submodule(str(step.target)) if step.op == "call_module" else None

    def _refuse(self, step: fx.Node, module: nn.Module | None = None) -> NoReturn:
        module = module or self._module(step)
        kind = type(module).__name__ if module else getattr(step.target, "__name__", step.target)
        place = step.target if module else next(reversed(step.meta.get("nn_module_stack") or ["its top level"]))
        raise FixcoreError(f"{self._name} cannot be an encoder, as a graph cannot express the {kind} in {place}")


def _ungrouped(conv: nn.Conv2d) -> Tensor:
    """The weight of a plain convolution that does the same, with zeros between the groups."""
    blocks = conv.weight.flatten(1).chunk(conv.groups)
    return torch.block_diag(*blocks).view(conv.out_channels, conv.in_channels, *conv.kernel_size)


def _check(traced: fx.GraphModule, steps: list[fx.Node], converted: Converted, name: str) -> None:
    images = torch.randn(2, 3, _CHECKED_SIDE, _CHECKED_SIDE, generator=torch.Generator().manual_seed(0))
    interpreter = fx.Interpreter(traced)
    interpreter.args_iter = iter([images])
    for step in steps:
        interpreter.env[step] = expected = interpreter.run_node(step)
    shapes = map_shapes(converted.nodes, Shape(3, _CHECKED_SIDE), name)
    with torch.random.fork_rng(devices=[]):
        modules = graph_modules(converted.nodes, {one.name: one for one in graph_layers(converted.nodes, shapes)})
    modules.load_state_dict(converted.weights)
    got = run_graph(converted.nodes, modules, images)
    if got.shape != expected.shape or not (got - expected).abs().max() <= _TOLERANCE * expected.abs().max():
        raise FixcoreError(f"{name} cannot be an encoder, as its graph does not give the outputs that it gives")
