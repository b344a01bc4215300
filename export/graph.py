"""`fixcore.graph` in ONNX."""

from fixcore.export.builder import Builder, Value
from fixcore.export.network import Network
from fixcore.graph import Node


def encoder_graph(net: Network, x: Value) -> Value:
    """Standardised (N, C, size, size) glimpses to the last map."""
    op, maps = net.op, [x]
    for i, node in enumerate(net.config.convs):
        x = maps[-node.input]
        if node.op == "max_pool":
            x = op.MaxPool(x, kernel_shape=[node.kernel] * 2, strides=[node.stride] * 2, pads=[node.padding] * 4)
        elif node.op == "mean":
            x = op.GlobalAveragePool(x)
        else:
            x = net(name := f"encoder.convs.{i}", x)
            if node.residual:
                x = _activate(op, node, x + maps[-node.residual])
            elif node.activation != "relu" or not net.is_never_negative(name):
                x = _activate(op, node, x)
        maps.append(x)
    return maps[-1]


def _activate(op: Builder, node: Node, x: Value) -> Value:
    if node.activation == "relu":
        return op.Relu(x)
    if node.activation == "relu6":
        return op.Clip(x, 0.0, 6.0)
    return op.HardSwish(x) if node.activation == "hardswish" else x
