"""What both graphs share: versions, constants, and the way out to bytes."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass, RemoveUnusedNodesPass

from fixcore.config import Config
from fixcore.modelfile import Metadata

OPSET, IR_VERSION = 18, 10
BOOL, FLOAT, INT64, UINT8 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.UINT8


def constant(op: Any, name: str, value: ArrayLike) -> ir.Value:
    return op.builder.initializer(ir.tensor(np.asarray(value), name=name))


def colour_columns(op: Any, config: Config, channels: ir.Value) -> ir.Value:
    """(model's channels, C): takes bytes to the model's colours. Any C but 1 or 3 selects none, and fails in use."""
    both = np.vstack([config.colour_matrix(1), config.colour_matrix(3)]).T / 255
    return op.Compress(constant(op, "colours", both), op.Equal(channels, [1, 3, 3, 3]), axis=1)


def serialize(graph: ir.Graph, metadata: Metadata) -> bytes:
    """One checked file, with the weights inside."""
    model = ir.Model(graph, ir_version=IR_VERSION, producer_name="fixcore")
    _merge_reshapes(graph)
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    ClearMetadataAndDocStringPass()(model)  # Stack traces, with the paths of whoever exported.
    model.metadata_props.update(metadata.encode())
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto.SerializeToString()


def _merge_reshapes(graph: ir.Graph) -> None:
    """Of two Reshapes in a row, the first does nothing, provided that the second copies no size from it."""
    for node in graph.all_nodes():
        if node.op_type == "Reshape" and (source := node.inputs[0]) and (before := source.producer()):
            shape = node.inputs[1].const_value if node.inputs[1] else None
            if before.op_type == "Reshape" and shape is not None and shape.numpy().all():
                node.replace_input_with(0, before.inputs[0])
