"""One step of each core, as `fixcore.nn.decoders`: a token and the state, to what the heads read and the next state."""

import numpy as np

from fixcore.config import Config
from fixcore.export.builder import Shape, Value
from fixcore.export.network import Network

EMPTY = -1e4  # What an empty slot adds to its score. It is finite, since a quantiser makes NaN of an infinity.


def state_shapes(config: Config) -> list[tuple[int, ...]]:
    """Of one episode in `step.onnx`. A transformer has a cache for each layer: the heads' keys, then their values."""
    if config.core == "transformer":
        return [(2 * config.heads, config.cache_length, config.width // config.heads)] * config.layers
    return [(config.width,)] * (2 if config.core == "lstm" else 1)


class Recurrent:
    """Its state is the (N, width) output, and for an LSTM the cells as well."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.shape: Shape = ["N", net.config.width]  # Of each tensor of the state.

    def initial_state(self, count: Value) -> list[Value]:
        op, config = self.net.op, self.net.config
        return [op.ConstantOfShape(op.vector(count, config.width))] * len(state_shapes(config))

    def unpack(self, state: list[Value], step: Value) -> list[Value]:
        """From the state as `step.onnx` takes it."""
        return state

    def pack(self, state: list[Value]) -> list[Value]:
        return state

    def step(self, token: Value, step: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        net, op = self.net, self.net.op
        (from_token, bias), (from_state, more) = (net.parameters[name] for name in net.names("decoder."))
        drive = net.linear("decoder.from_token", token, from_token, bias + more)
        x = net.linear("decoder.from_state", state[0], from_state, drive)
        if net.config.core == "rnn":
            hidden = op.Relu(x)
            return hidden, [hidden]
        input_gate, forget_gate, candidate, output_gate = op.Split(x, axis=1, num_outputs=4, outputs=4)
        cells = op.Sigmoid(forget_gate) * state[1] + op.Sigmoid(input_gate) * op.Tanh(candidate)
        hidden = op.Sigmoid(output_gate) * op.Tanh(cells)
        return hidden, [hidden, cells]


class Transformer:
    """Its state is the keys and the values of each layer. Slots come first, so a step writes one run of memory.

    Every query, key and value ends in one more feature, which is 1, or EMPTY in a slot that is not yet written.
    In the keys it does the work of a mask, and in the values it brings the next layer's bias.
    """

    def __init__(self, net: Network) -> None:
        self.net, self.length, self.heads = net, net.config.cache_length, net.config.heads
        self.head_size = net.config.width // self.heads
        self.shape: Shape = [self.length, "N", self.heads, self.head_size + 1]

    def initial_state(self, count: Value) -> list[Value]:
        empty = np.tile([0] * self.head_size + [EMPTY], (self.heads, 1))
        return [count.op.Expand(empty, count.op.vector(self.length, count, 1, 1))] * 2 * self.net.config.layers

    def unpack(self, state: list[Value], step: Value) -> list[Value]:
        op, unpacked = step.op, []
        written = op.Less(np.arange(self.length).reshape(-1, 1, 1, 1), step)
        last_feature = op.Where(written, 1.0, EMPTY) * np.eye(self.head_size + 1)[-1]
        for cache in state:
            cache = op.Pad(op.Transpose(cache, perm=[2, 0, 1, 3]), [0, 0, 0, 0, 0, 0, 0, 1]) + last_feature
            unpacked += op.Split(cache, axis=2, num_outputs=2, outputs=2)
        return unpacked

    def pack(self, state: list[Value]) -> list[Value]:
        op = self.net.op
        caches = (op.Concat(keys, values, axis=2) for keys, values in zip(state[::2], state[1::2], strict=True))
        return [op.Transpose(op.Slice(cache, [0], [-1], [3]), perm=[1, 2, 0, 3]) for cache in caches]

    def step(self, token: Value, step: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        x, slot = token + step.op.Gather(self.net.config.step_codes(), step), step.reshape(1, 1)
        next_state: list[Value] = []
        for i, (keys, values) in enumerate(zip(state[::2], state[1::2], strict=True)):
            x, *cache = self._attention(f"decoder.blocks.{i}", x, keys, values, slot)
            x = self._feedforward(f"decoder.blocks.{i}", x)
            next_state += cache
        return self.net("decoder.norm", x), next_state

    def _attention(self, block: str, x: Value, keys: Value, values: Value, slot: Value) -> tuple[Value, Value, Value]:
        net, op, heads, size = self.net, self.net.op, self.heads, self.head_size
        weight, bias = net.parameters[f"{block}.qkv"]
        scale, ends = np.repeat([size**-0.5, 1, 1], heads * size), size * np.arange(1, 3 * heads + 1)
        weight, bias = np.insert(weight * scale[:, None], ends, 0, axis=0), np.insert(bias * scale, ends, 1)
        qkv = net.linear(f"{block}.qkv", net(f"{block}.attention_norm", x), weight, bias)
        query, key, value = op.Split(qkv.reshape(1, -1, 3 * heads, size + 1), axis=2, num_outputs=3, outputs=3)
        keys, values = op.ScatterND(keys, slot, key), op.ScatterND(values, slot, value)

        # onnxruntime folds these Transposes into the products.
        scores = op.MatMul(op.Transpose(query, perm=[1, 2, 0, 3]), op.Transpose(keys, perm=[1, 2, 3, 0]))
        attended = op.MatMul(op.Softmax(scores), op.Transpose(values, perm=[1, 2, 0, 3]))
        weight, bias = net.parameters[f"{block}.attention_out"]
        weight = np.insert(weight, ends[:heads], bias[:, None] / heads, axis=1)
        return net.linear(f"{block}.attention_out", op.Flatten(attended), weight, x), keys, values

    def _feedforward(self, block: str, x: Value) -> Value:
        """Here too a unit that is always 1 brings the last bias, which leaves the Gemm's addend for the residual."""
        net, first, last = self.net, f"{block}.feedforward.hidden", f"{block}.feedforward.out"
        weight, bias = net.parameters[first]
        weight, bias = np.pad(weight, [(0, 1), (0, 0)]), np.append(bias, 1)
        hidden = net.op.Relu(net.linear(first, net(f"{block}.feedforward_norm", x), weight, bias))
        return net.linear(last, hidden, np.column_stack(net.parameters[last]), x)


def decoder(net: Network) -> Transformer | Recurrent:
    return Transformer(net) if net.config.core == "transformer" else Recurrent(net)
