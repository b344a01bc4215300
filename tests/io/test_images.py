import numpy as np
import pytest
import torch
from PIL import Image

from fixcore import FixcoreError, load_image
from fixcore.io.pixels import load_batch

from helpers import encoded, noise


def test_arrays_and_tensors_come_back_as_views():
    array, tensor = noise(4, 6, 3), torch.from_numpy(noise(3, 4, 6))
    assert load_image(array[..., 0]).shape == (4, 6, 1) and np.shares_memory(load_image(array[..., 0]), array)
    assert load_image(tensor).shape == (4, 6, 3) and np.shares_memory(load_image(tensor), tensor.numpy())


def test_layout_follows_the_type_and_not_the_shape():
    cube = noise(3, 3, 3)
    np.testing.assert_array_equal(load_image(cube), cube)
    np.testing.assert_array_equal(load_image(torch.from_numpy(cube)), cube.transpose(1, 2, 0))
    np.testing.assert_array_equal(load_batch(cube), cube[..., None])


def test_sixteen_bit_grey_keeps_its_depth():
    deep = np.array([[0, 300, 65535]], np.uint16)
    pixels = load_image(encoded(Image.fromarray(deep)))
    assert pixels.dtype == np.uint16 and pixels[..., 0].tolist() == deep.tolist()


def test_transparency_is_composited_on_black():
    rgba = Image.fromarray(np.array([[[200, 100, 50, 255], [200, 100, 50, 128], [200, 100, 50, 0]]], np.uint8))
    assert load_image(encoded(rgba)).tolist() == [[[200, 100, 50], [100, 50, 25], [0, 0, 0]]]
    keyed = encoded(Image.fromarray(np.array([[10, 20]], np.uint8)), transparency=20)
    assert load_image(keyed).tolist() == [[[10], [0]]]


def test_cmyk_is_not_taken_for_rgba():
    assert load_image(encoded(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "TIFF")).tolist() == [[[0, 255, 255]]]


@pytest.mark.parametrize("content", [None, b"", b"not an image", encoded(Image.fromarray(noise(64, 64)))[:900]])
def test_an_unreadable_file_is_named_on_one_line(tmp_path, content):
    path = tmp_path / "broken.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FixcoreError, match=r"^cannot read image .*broken\.png: .+$"):
        load_image(path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (noise(3, 8, 8), "HWC"),
        (noise(8, 8, 4), "1 or 3 channels"),
        (torch.zeros(8, 8, 3), "CHW"),
        (noise(2, 8, 8, 3), "batch"),
        (noise(0, 8), "no pixels"),
        (np.zeros((8, 8), np.int64), "int64"),
        (7, "not int"),
    ],
)
def test_what_is_not_an_image_is_refused(source, cause):
    with pytest.raises(FixcoreError, match=cause):
        load_image(source)
