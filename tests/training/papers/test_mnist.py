import gzip
import hashlib
import io
import math
import shutil
from urllib.error import URLError

import pytest
import torch

from fixcore import FixcoreError
from fixcore.training.data.batch import cue_surface
from fixcore.training.papers import mnist
from fixcore.training.papers.digits import distort, fixed_scenes, make_scenes
from fixcore.training.recipe import TaskConfig

from helpers import SMALL_MNIST

DIGITS = mnist.reporting_digits(SMALL_MNIST)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_idx_files_are_read_with_or_without_compression(tmp_path):
    for path in SMALL_MNIST.glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    assert DIGITS.images.shape == (200, 28, 28) and DIGITS.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert torch.equal(mnist.reporting_digits(tmp_path).images, DIGITS.images)


def test_five_thousand_training_digits_are_held_out(shared_data):
    assert [len(part.labels) for part in mnist.training_digits(shared_data / "mnist")] == [55_000, 5_000]


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: gzip.decompress(data)[:-1], lambda data: b""])
def test_a_damaged_file_is_named(tmp_path, damage):
    path = shutil.copytree(SMALL_MNIST, tmp_path / "mnist") / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FixcoreError, match=path.name):
        mnist.reporting_digits(path.parent)


def test_a_download_is_verified_and_made_once(tmp_path, monkeypatch):
    requests = []

    def serve(url, timeout):
        requests.append(url)
        return io.BytesIO((SMALL_MNIST / url.rpartition("/")[2]).read_bytes())

    monkeypatch.setenv("FIXCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(mnist, "urlopen", serve)
    with pytest.raises(FixcoreError, match="checksum"):
        mnist.reporting_digits(None)
    assert not list(tmp_path.iterdir())

    sums = {path.stem: hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest() for path in SMALL_MNIST.glob("*.gz")}
    monkeypatch.setattr(mnist, "_MD5", sums)
    requests.clear()
    assert all(torch.equal(mnist.reporting_digits(None).labels, DIGITS.labels) for _ in range(2))
    assert len(requests) == 2  # The images and the labels.


def test_the_checksums_are_mnists(shared_data):
    for name, expected in mnist._MD5.items():
        assert hashlib.md5(gzip.decompress((shared_data / "mnist" / f"{name}.gz").read_bytes())).hexdigest() == expected


def test_a_failed_download_names_the_way_round(monkeypatch):
    def offline(url, timeout):
        raise URLError("no route")

    monkeypatch.setattr(mnist, "urlopen", offline)
    with pytest.raises(FixcoreError, match=r"no route.*--data"):
        mnist.training_digits(None)


@pytest.mark.parametrize("canvas", [28, 50, 61])
def test_a_scene_holds_its_whole_digit_where_it_says(canvas):
    scenes = make_scenes(TaskConfig(canvas, cue=False), DIGITS, seeded())
    corners = (scenes.targets - 14).long()
    assert scenes.images.dtype == torch.uint8 and (corners.min(), corners.max()) == (0, canvas - 28)
    for image, digit, (x, y) in zip(scenes.images, DIGITS.images, corners, strict=True):
        assert torch.equal(image[0, y : y + 28, x : x + 28], digit) and image.sum() == digit.sum()


def test_the_cue_is_the_stated_gaussian():
    surface = cue_surface(50, torch.tensor([[20.0, 30.0]]), torch.tensor([[10.0, 20.0]]), torch.tensor([0.4]))
    x, y = (29.5 - 20) / 10, (10.5 - 30) / 20
    assert surface[0, 10, 29] == pytest.approx(math.exp(-(x * x - 2 * 0.4 * x * y + y * y) / (1 - 0.16) / 2))


def test_the_cue_darkens_toward_the_digit_and_never_hides_it():
    plain, cued = (make_scenes(TaskConfig(cue=cue), DIGITS, seeded()) for cue in (False, True))
    assert (cued.images >= plain.images).all() and cued.images.float().mean() > 2 * plain.images.float().mean()
    blank = make_scenes(TaskConfig(), mnist.Digits(torch.zeros_like(DIGITS.images), DIGITS.labels), seeded())
    x, y = blank.targets.long().T
    assert blank.images[torch.arange(200), 0, y, x].max() <= 3


def test_fixed_scenes_repeat_and_start_anywhere():
    one, other = (fixed_scenes(TaskConfig(), DIGITS, 1200) for _ in range(2))
    assert all(map(torch.equal, one, other)) and torch.equal(one.labels, DIGITS.labels.repeat(6))
    assert not torch.equal(one.images[:200], one.images[200:400])
    assert 0 <= one.starts.min() < 1 and 49 < one.starts.max() <= 50


def test_distortion_is_as_large_as_asked():
    assert torch.equal(distort(TaskConfig(rotate=1e-4), DIGITS, seeded()).images, DIGITS.images)
    bent = distort(TaskConfig(rotate=15, zoom=0.1, shear=0.2), DIGITS, seeded()).images
    assert not torch.equal(bent, DIGITS.images) and bent.sum() / DIGITS.images.sum() == pytest.approx(1, abs=0.03)
