"""Writing ONNX graphs as expressions: `op.Relu(x - 1.0)` adds two nodes and a constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8  # The least for this opset, since a runtime refuses any version above its own.

Shape = Sequence[int | str | None]  # A string names a dynamic size, and None leaves it unnamed.


@dataclass(frozen=True)
class Value:
    """A tensor in a graph."""

    op: Builder
    name: str

    def __add__(self, other: Any) -> Value:
        return self.op.Add(self, other)

    def __sub__(self, other: Any) -> Value:
        return self.op.Sub(self, other)

    def __mul__(self, other: Any) -> Value:
        return self.op.Mul(self, other)

    def __truediv__(self, other: Any) -> Value:
        """As in ONNX, integers are divided with no remainder."""
        return self.op.Div(self, other)

    def to(self, dtype: DTypeLike) -> Value:
        return self.op.Cast(self, to=_element_type(dtype))

    def reshape(self, *sizes: int | Value) -> Value:
        """A dynamic size is an int64 value of shape (1,)."""
        return self.op.Reshape(self, self.op.vector(*sizes))


class Builder:
    """Each ONNX operator is a method. Its inputs are values or constants, and its keywords are attributes."""

    def __init__(self, name: str) -> None:
        self._graph, self._numbers = onnx.GraphProto(name=name), count()
        self._outer: list[onnx.GraphProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def input(self, name: str, dtype: DTypeLike, shape: Shape, default: ArrayLike | None = None) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        if default is not None:
            self._graph.initializer.append(numpy_helper.from_array(np.asarray(default, dtype), name))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Shape) -> None:
        """In a subgraph, where names are of no use, a value that was made there keeps its own and saves a node."""
        if self._outer and any(value.name in node.output for node in self._graph.node):
            name = value.name
        else:
            self._graph.node.append(helper.make_node("Identity", [value.name], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def constant(self, array: ArrayLike, name: str = "") -> Value:
        """Floats become float32."""
        array, name = np.asarray(array), name or f"constant_{next(self._numbers)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def vector(self, *parts: int | Value) -> Value:
        """Integers and int64 vectors, end to end."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(np.array(parts, np.int64))
        return self.Concat(*(part if isinstance(part, Value) else [part] for part in parts), axis=0)

    def affine(self, x: Value, matrix: ArrayLike, offset: ArrayLike) -> Value:
        """`x @ matrix + offset`, for geometry. Quantisers pass over a Gemm whose alpha is not 1."""
        return self.Gemm(x, np.divide(matrix, 2), np.asarray(offset, np.float32), alpha=2.0)

    @contextmanager
    def subgraph(self, name: str) -> Iterator[onnx.GraphProto]:
        """Whatever is added within goes to a new graph, which may read the values made so far."""
        self._outer.append(self._graph)
        self._graph = onnx.GraphProto(name=name)
        yield self._graph
        self._graph = self._outer.pop()

    @contextmanager
    def loop_body(self, name: str) -> Iterator[tuple[onnx.GraphProto, Value]]:
        """The body of a Loop that runs to its count and carries nothing, and the number of its iteration."""
        with self.subgraph(name) as body:
            index = self.input(f"{name}_index", np.int64, [])
            self.output(f"{name}_go_on", self.input(f"{name}_go", bool, []), bool, [])
            yield body, index

    def serialize(self, metadata: dict[str, str]) -> bytes:
        """One checked file, with the weights inside."""
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fixcore")
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def _node(self, operator: str, *inputs: Any, outputs: int = 0, **attributes: Any) -> Any:
        """One value, or a list of `outputs` values. An input of None is left out."""
        name = f"{operator}_{next(self._numbers)}"
        names = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        results = [Value(self, f"{name}_{i}") for i in range(outputs or 1)]
        self._graph.node.append(helper.make_node(operator, names, [x.name for x in results], name, **attributes))
        return results if outputs else results[0]


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
