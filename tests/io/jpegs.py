"""JPEG files of every kind that the index reads, for its tests and as the fuzzer's seeds."""

import io

import imagecodecs
import numpy as np
from PIL import Image

SAMPLINGS = ("grey", "444", "422", "420", "440")


def picture(height, width, grain=40, seed=0):
    """Smooth colours under noise. Little grain gives blocks that end early, and much gives full ones."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(40, 216, (height // 24 + 2, width // 24 + 2, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return (smooth + rng.normal(0, grain, smooth.shape)).clip(0, 255).astype(np.uint8)


def jpeg(pixels, sampling="420", quality=85, optimize=False, restart=0, orientation=1, **options):
    if sampling in ("440", "411"):  # Pillow cannot write these, and imagecodecs writes no restart markers.
        data = imagecodecs.jpeg8_encode(pixels, quality, subsampling=sampling, optimize=optimize)
    else:
        image = Image.fromarray(pixels).convert("L" if sampling == "grey" else "RGB")
        options |= {} if sampling == "grey" else {"subsampling": ":".join(sampling)}
        image.save(
            file := io.BytesIO(), "JPEG", quality=quality, optimize=optimize, restart_marker_blocks=restart, **options
        )
        data = file.getvalue()
    if orientation == 1:
        return data
    (exif := Image.Exif())[0x0112] = orientation
    return data[:2] + b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes() + data[2:]
