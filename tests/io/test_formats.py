"""The same picture gives the same pixels, however it arrives."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, load_image
from fixcore.io.pixels import white_level

from helpers import SAMPLES, encoded, noise

UPRIGHT = {1: lambda a: a, 2: np.fliplr, 3: lambda a: np.rot90(a, 2), 4: np.flipud, 5: np.transpose}
UPRIGHT |= {6: lambda a: np.rot90(a, -1), 7: lambda a: np.rot90(a, 2).T, 8: np.rot90}


def every_way(path):
    loaded = Image.open(path)
    loaded.load()
    return [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path), loaded]


def as_rgb(pixels):
    return np.broadcast_to(pixels / white_level(pixels), (*pixels.shape[:2], 3))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, mode) for kind in ("PNG", "TIFF", "BMP", "PPM") for mode in ("L", "RGB")),
        *((kind, "P") for kind in ("PNG", "TIFF", "BMP", "GIF")),
        *((kind, mode) for kind in ("PNG", "TIFF") for mode in ("LA", "RGBA", "I;16")),
        *[
            ("TIFF", "I;16B"),
            ("TIFF", "F"),
            ("TIFF", "CMYK"),
            ("PPM", "I;16"),
            ("WEBP", "RGB"),
            ("JPEG", "L"),
            ("JPEG", "CMYK"),
        ],
    ],
)
def test_every_format_and_mode_gives_the_same_answer(native, tmp_path, kind, mode):
    grey = load_image(SAMPLES / "7.png")[..., 0]
    deep = {
        "I;16": (grey * np.uint16(257)),
        "I;16B": (grey * np.uint16(257)).astype(">u2"),
        "F": grey / np.float32(255),
    }
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)
    options = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(kind, {})
    (path := tmp_path / "misnamed.jpg").write_bytes(encoded(image, kind, **options))
    for source in every_way(path):
        np.testing.assert_allclose(
            as_rgb(load_image(source))[..., 1], grey / 255, atol=2.01 / 255 if kind == "JPEG" else 1e-6
        )
    assert native(path).label == "7"


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "PPM", "GIF"])
def test_one_bit_is_black_and_white(kind):
    bits = noise(5, 9) > 127
    np.testing.assert_array_equal(as_rgb(load_image(encoded(Image.fromarray(bits), kind)))[..., 0], bits)


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("TIFF", "RGBA")])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_canvas_stays_visible(kind, mode, ink):
    strokes = load_image(SAMPLES / "7.png")[..., 0]
    drawing = Image.fromarray(np.dstack([np.full_like(strokes, ink), strokes])).convert(mode)
    for source in (drawing, encoded(drawing, kind, lossless=True)):
        np.testing.assert_array_equal(load_image(source)[..., 0], strokes if ink else 255 - strokes)


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
def test_every_orientation_comes_out_upright(tmp_path, kind, orientation):
    stored, exif = noise(2, 3).repeat(8, axis=0).repeat(8, axis=1), Image.Exif()
    exif[0x0112] = orientation
    options = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(kind, {})
    (path := tmp_path / "turned").write_bytes(encoded(Image.fromarray(stored), kind, exif=exif, **options))
    for source in [*every_way(path)[:4], Image.open(io.BytesIO(path.read_bytes())), Image.open(path)]:
        for _ in range(2):  # Reading must not spoil an opened image.
            np.testing.assert_allclose(load_image(source)[..., 0], UPRIGHT[orientation](stored).astype(int), atol=1)


def test_a_file_that_claims_too_many_pixels_is_refused_unread():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    data = bytearray(encoded(Image.new("L", (1, 1))))
    data[12:33] = header + struct.pack(">I", zlib.crc32(header))
    with pytest.raises(FixcoreError, match="60000×60000 is over the limit"):
        load_image(data)


def test_a_float_file_out_of_range_is_named(tmp_path):
    Image.fromarray(noise(4, 4).astype(np.float32)).save(tmp_path / "counts.tif")
    with pytest.raises(FixcoreError, match=r"counts\.tif: float pixels must be from 0 to 1"):
        load_image(tmp_path / "counts.tif")


def test_pngsuite(shared_data):
    folder, wrong = shared_data / "image-formats" / "pngsuite", []
    valid = sorted(folder.glob("png/[!x]*.png"))
    for path in valid:
        rgba = np.array(json.loads((folder / "json" / f"{path.stem}.json").read_text()), float).reshape(-1, 4)
        rgba /= 65535 if rgba.max() > 255 else 255
        for i, source in enumerate(every_way(path)):
            if abs(as_rgb(load_image(source)).reshape(-1, 3) - rgba[:, :3] * rgba[:, 3:]).max() > 2 / 255:
                wrong.append((path.name, i))
    assert len(valid) == 161 and not wrong


def test_damaged_pngs_are_refused_by_name(shared_data):
    invalid = sorted(shared_data.glob("image-formats/pngsuite/png/x*.png"))
    assert len(invalid) == 14
    for path in invalid:
        with pytest.raises(FixcoreError, match=path.name):
            load_image(path)


def test_the_eight_photos_come_out_upright(shared_data):
    first, *others = sorted(shared_data.glob("image-formats/exif/*.jpg"))
    upright = np.asarray(Image.open(first), int)[::8, ::8]
    assert len(others) == 7
    for path in others:
        for source in every_way(path):
            assert abs(load_image(source)[::8, ::8] - upright).mean() < 6  # Each shows its own number.
