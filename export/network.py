"""A model's layers as ONNX nodes.

At these sizes a graph's time goes by its nodes. So activations stay two-dimensional, where a layer is one Gemm, and
whatever is constant is worked into the weights beforehand.
"""

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.export.builder import Builder, Value
from fixcore.layers import layers
from fixcore.modelfile import Weights

Parameters = tuple[NDArray[np.float32], NDArray[np.float32]]  # A weight, outputs first, and a bias.

INT8_CHANNELS = 4  # onnxruntime's fastest kernel needs a multiple of this many inputs.


class Network:
    """Adds layers, by their names in the model file, to the graph of `op`."""

    def __init__(self, op: Builder, config: Config, weights: Weights) -> None:
        self.op, self.config, self.layers, self._weights = op, config, layers(config), weights
        self.parameters: dict[str, Parameters] = {
            name: (weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in self.layers
        }

    def __call__(self, name: str, x: Value) -> Value:
        layer, (weight, bias) = self.layers[name], self.parameters[name]
        if layer.kind == "linear":
            return self.linear(name, x, weight, bias)
        if layer.dtype == "int8":
            return self._int8_conv(name, x)
        weights = self.op.constant(weight, f"{name}.weight"), self.op.constant(bias, f"{name}.bias")
        if layer.kind == "norm":
            return self.op.LayerNormalization(x, *weights)
        return self.op.Conv(x, *weights, strides=[layer.stride] * 2, pads=[layer.padding] * 4, group=layer.groups)

    def _int8_conv(self, name: str, x: Value) -> Value:
        """In the QDQ form, which a runtime fuses into one kernel from bytes to bytes."""
        op, layer = self.op, self.layers[name]
        tensors = {part: self._weights[f"{name}.{part}"] for part in layer.tensors()}
        if extra := -layer.shape[1] % INT8_CHANNELS:
            tensors["weight"] = np.pad(tensors["weight"], [(0, 0), (0, extra), (0, 0), (0, 0)])
            x = op.Pad(x, [0, extra], None, [1])
        weight, bias = (op.constant(tensors[part], f"{name}.{part}") for part in ("weight", "bias"))

        def rounded(x: Value, end: str) -> Value:
            step, zero_point = tensors[f"{end}_scale"][0], tensors[f"{end}_zero_point"][0]
            return op.DequantizeLinear(op.QuantizeLinear(x, step, zero_point), step, zero_point)

        scales = tensors["weight_scale"]
        sums = op.Conv(
            rounded(x, "input"),
            op.DequantizeLinear(weight, scales, np.zeros(len(scales), np.int8), axis=0),
            op.DequantizeLinear(bias, tensors["input_scale"] * scales, axis=0),
            strides=[layer.stride] * 2,
            pads=[layer.padding] * 4,
        )
        return rounded(sums, "output")

    def is_never_negative(self, name: str) -> bool:
        """Whether the rounding of a convolution's output does the work of a ReLU."""
        return self.layers[name].dtype == "int8" and self._weights[f"{name}.output_zero_point"][0] == 0

    def linear(self, name: str, x: Value, weight: NDArray[np.float32], addend: NDArray[np.float32] | Value) -> Value:
        """`x @ weight.T + addend`, where the addend is a bias or a residual."""
        addend = addend if isinstance(addend, Value) else self.op.constant(addend, f"{name}.bias")
        return self.op.Gemm(x, self.op.constant(weight.T, f"{name}.weight"), addend)

    def names(self, prefix: str) -> list[str]:
        return [name for name in self.layers if name.startswith(prefix)]

    def standardise(self, x: Value, first: str, planes: int) -> Value:
        """Ready (N, planes, h, w) pixels for the layer `first`, which takes over as much of that as it can."""
        mean, std = (np.resize(values, (planes, 1)) for values in (self.config.mean, self.config.std))
        weight, bias = self.parameters[first]
        scaled = weight.reshape(len(bias), planes, -1) / std
        if self.layers[first].padding:  # Its zeros stand for the mean, and not for black.
            x = x - mean[..., None]
        else:
            bias = bias - (scaled * mean).sum(axis=(1, 2))
        self.parameters[first] = scaled.reshape(weight.shape), bias
        return x

    def detect(self, tokens: Value) -> Value:
        """(N, width) to (N, classes + 4). Its boxes are geometry."""
        weight, bias = self.parameters["detection_head"]
        return self.op.affine(tokens, weight.T, bias)

    def is_familiar(self, features: Value) -> Value:
        """(N, any) features to (N,) booleans."""
        weight, bias = self.parameters["familiarity"]  # A whitening, whose weights span too wide a range for 8 bits.
        novelty = self.op.ReduceSumSquare(self.op.affine(features, weight.T, bias), [1], keepdims=0)
        return self.op.LessOrEqual(novelty, 1.0)
