"""Without a GPU, the kernel gets two checks. The interpreter runs it, but accepts code that the compiler
rejects; the compiler needs no GPU, but fails under the interpreter. So they take separate processes."""

import os

import pytest
import torch

from helpers import run_python

triton = pytest.importorskip("triton")


def test_the_crop_tests_pass_in_the_interpreter():
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels/test_crop.py", "-k", "triton"]
    assert " passed" in run_python(*arguments, env=os.environ | {"TRITON_INTERPRET": "1"})


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("pointer", "dtype", "shape", "fixed"),
    [
        ("*u8", torch.uint8, (1, 10, 1, 1, "zeros"), {"column_stride": 1}),  # The launcher makes a constant of a 1.
        ("*u16", torch.uint16, (3, 1, 2, 3, "edge"), {"height": 1}),
        ("*fp32", torch.float32, (3, 37, 4, 1, "zeros"), {}),
        ("*bf16", torch.bfloat16, (1, 12, 3, 2, "edge"), {}),
        ("*u8", torch.float8_e4m3fn, (3, 48, 1, 1, "zeros"), {}),
    ],
)
def test_it_compiles_for_gpus(architecture, pointer, dtype, shape, fixed, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from fixcore.kernels.triton_crop import constants, crop_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    fixed = fixed | constants(dtype, *shape) | ({} if dtype == torch.float8_e4m3fn else {"values": None})
    pointers = {"images": pointer, "values": "*fp32", "centers": "*fp32", "out": "*fp32"}
    signature = {name: "constexpr" if name in fixed else pointers.get(name, "i32") for name in crop_kernel.arg_names}
    compiled = triton.compile(ASTSource(crop_kernel, signature, fixed), target=GPUTarget("cuda", architecture, 32))
    assert f".target sm_{architecture}" in compiled.asm["ptx"] and compiled.asm["cubin"]
