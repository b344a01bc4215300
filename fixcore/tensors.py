"""The first release's home of `tensor_shapes`."""

from fixcore.layers import tensor_shapes

__all__ = ["tensor_shapes"]
