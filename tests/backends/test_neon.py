"""The engine's source, cross-compiled for 64-bit Arm and run under qemu-user. `make neon-check` runs this."""

import os
import subprocess

import numpy as np
import pytest

from fixcore import Predictor, modelfile
from fixcore.plan import compile_model

from helpers import BRANCHING, ROOT, in_int8, noise, random_model, save_model

pytestmark = pytest.mark.skipif(not os.environ.get("FIXCORE_TEST_NEON"), reason="make neon-check runs this")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path, folder = tmp_path_factory.mktemp("neon") / "engine", ROOT / "kernels" / "csrc"
    sources = [ROOT / "tests" / "neon_main.cpp", *folder.glob("core/*.cpp")]
    flags = ["-std=c++17", "-O3", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-pthread", "-static"]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, "-I", folder, *sources, "-o", path], check=True)
    return path


def test_the_products_are_neon_instructions(program):
    listing = subprocess.run(["aarch64-linux-gnu-objdump", "-d", program], capture_output=True, text=True).stdout
    product = [code for code in listing.split("\n\n") if "convolve" in code.partition("\n")[0]]
    assert sum(line.count("fmla\tv") for line in product) >= 12 and listing.count("sdot\tv") >= 24


@pytest.mark.parametrize("name", ["odd", "mnist-cued-50", "catch", "mnist-megapixel", "branching", "int8"])
def test_arm_agrees_with_this_machine(program, tmp_path, scenes, odd_file, name):
    odd = name == "odd"
    if name in ("branching", "int8"):
        model = random_model(BRANCHING)
        file = save_model(tmp_path / "model.safetensors", in_int8(model) if name == "int8" else model)
    else:
        file = odd_file if odd else modelfile.resolve(name)
    metadata, weights = modelfile.load(file)
    pixels = noise(200, 33, 58, 3) if odd else scenes.images.movedim(1, 3).numpy()
    c, starts = metadata.config, scenes.starts.numpy()
    (tmp_path / "plan").write_bytes(compile_model(c, weights))
    starts.astype(np.float32).tofile(tmp_path / "starts")
    pixels.tofile(tmp_path / "pixels")
    subprocess.run(["qemu-aarch64", program, *map(str, pixels.shape)], cwd=tmp_path, check=True)

    expected = Predictor(file).batch(pixels, start=starts, max_fixations=c.cache_length, early_stop=False).beliefs
    got = np.fromfile(tmp_path / "beliefs", np.float32).reshape(expected.shape)
    np.testing.assert_allclose(np.log(got[:, 0]), np.log(expected[:, 0]), rtol=0, atol=1e-4)
    assert np.isclose(got, expected, rtol=0, atol=1e-4, equal_nan=True).all(axis=(1, 2)).mean() >= 0.995
