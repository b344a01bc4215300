"""A convolutional network as data: a list of nodes, which torch, ONNX and the native engine each interpret."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fixcore._utils.schema import check_range
from fixcore.errors import UsageError

MOST_NODES = 256
# With this bound, a pair of products with 8-bit inputs fits the 16 bits in which AVX2 sums them.
LARGEST_INT8_WEIGHT = 64
LARGEST_INT8_BIAS = 2**23  # A float32 holds it exactly.


@dataclass(frozen=True)
class Node:
    """It makes one map from earlier ones. `input` and `residual` count back, so 1 is the map just before."""

    channels: int = 0  # Of a convolution. A pool keeps those of its input.
    kernel: int = 1
    stride: int = 1
    padding: int = 0  # On each side: zeros for a convolution, and nothing for a max pool.
    op: Literal["conv", "max_pool", "mean"] = "conv"  # "mean" averages each channel over the whole map.
    input: int = 1
    # The rest is for convolutions.
    depthwise: bool = False  # Whether each channel has a kernel of its own, and sees no other.
    residual: int = 0  # The map that is added before the activation, if any.
    activation: Literal["relu", "none", "relu6", "hardswish"] = "relu"
    dtype: Literal["float32", "int8"] = "float32"  # Of its input, weights and output, before any residual.

    @property
    def is_plain(self) -> bool:
        """Whether it is a float32 convolution of the map before it, followed by a ReLU."""
        return self == Node(self.channels, self.kernel, self.stride, self.padding)


class Shape(NamedTuple):
    channels: int
    side: int


def map_shapes(nodes: Sequence[Node], first: Shape, key: str) -> list[Shape]:
    """The shape of the input, then of each node's map. An error names the node as `key[i]`."""
    check_range(f"the length of {key}", len(nodes), 0, MOST_NODES)
    shapes = [first]
    for i, node in enumerate(nodes):
        name = f"{key}[{i}]"
        check_range(f"{name}.input", node.input, 1, len(shapes))
        check_range(f"{name}.residual", node.residual, 0, len(shapes))
        shape = _output(node, shapes[-node.input], name)
        if node.residual and shapes[-node.residual] != shape:
            raise UsageError(f"{name}.residual must have the shape of the map that it is added to")
        shapes.append(shape)
    return shapes


def map_strides(nodes: Sequence[Node]) -> list[int]:
    """How many times smaller than the input it is itself, then each node's map."""
    strides = [1]
    for node in nodes:
        strides.append(strides[-node.input] * node.stride)
    return strides


def _output(node: Node, source: Shape, name: str) -> Shape:
    if node.op == "mean":
        if node != Node(op="mean", input=node.input):
            raise UsageError(f"{name} is a mean, which takes only an input")
        return Shape(source.channels, 1)
    if node.op == "conv":
        check_range(f"{name}.channels", node.channels, 1, 16384)
    elif node != Node(0, node.kernel, node.stride, node.padding, "max_pool", node.input):
        raise UsageError(f"{name} is a max pool, which takes only a kernel, a stride, padding and an input")
    if node.depthwise and (node.channels != source.channels or node.dtype != "float32"):
        raise UsageError(f"{name} is depthwise, so it is float32 and keeps its {source.channels} channels")
    check_range(f"{name}.kernel", node.kernel, 1, min(source.side + 2 * node.padding, 1024))
    check_range(f"{name}.padding", node.padding, 0, node.kernel // 2)
    check_range(f"{name}.stride", node.stride, 1, 1024)
    return Shape(node.channels or source.channels, (source.side + 2 * node.padding - node.kernel) // node.stride + 1)
