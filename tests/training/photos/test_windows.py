"""Reading distorted windows of photos, and the batches that are made of them."""

import random

import numpy as np
import pytest
import torch
from torch import Generator

from fixcore.config import Config
from fixcore.datasets import Box, Options
from fixcore.kernels import crop
from fixcore.training.autoconfig import plan
from fixcore.training.data import image_folder, sample
from fixcore.training.photos import candidates
from fixcore.training.photos.batches import GLIMPSES, PhotoSampler
from fixcore.training.photos.losses import encoder_losses
from fixcore.training.photos.readout import Readout
from fixcore.training.photos.windows import Distortions, Windows
from fixcore.training.recipe import TaskConfig, parse_recipe

from helpers import noise

CPU = torch.device("cpu")
CONFIG = Config(("a", "b"), size=8, scales=2, channels=3, padding_mode="edge")


@pytest.mark.parametrize("kept", [True, False], ids=["kept shrunk", "read in parts"])
def test_undistorted_glimpses_are_the_crops(kept, monkeypatch):
    if not kept:
        monkeypatch.setattr(image_folder, "THUMBNAIL_BYTES", 0)
    images, centers = noise(4, 40, 50, 3), torch.tensor([[20.0, 18.0], [2.0, 18.0], [36.0, 22.0], [24.0, 32.0]])
    got = Windows(image_folder.open_dataset((images, "abab")).samples, centers).glimpses(CONFIG, CPU)
    expected = crop(torch.from_numpy(images).permute(0, 3, 1, 2), centers, 8, 2, padding_mode="edge")
    torch.testing.assert_close(got[:, 0], expected[:, 0])
    torch.testing.assert_close(got[[0, 2, 3], 1], expected[[0, 2, 3], 1], atol=0.51 / 255, rtol=0)


def test_a_window_is_the_crop_under_the_distortions_matrix_and_colours():
    images, center = noise(4, 40, 50, 3), torch.tensor([[20.0, 18.0]])
    samples = image_folder.open_dataset((images, "abab")).samples[:1]
    plain = Distortions.draw(TaskConfig(), CONFIG, 1, Generator())
    expected = torch.from_numpy(images[0, 14:22, 16:24]).permute(2, 0, 1) / 255
    torch.testing.assert_close(Windows(samples, center, plain).read(CONFIG, 8, 1, CPU)[0], expected)
    turned = Distortions(torch.tensor([[[0.0, -1.0], [1.0, 0.0]]]), plain.colours / 2)
    torch.testing.assert_close(
        Windows(samples, center, turned).read(CONFIG, 8, 1, CPU)[0], expected.rot90(1, (1, 2)) / 2
    )


def test_shrunk_photos_keep_to_their_cache(monkeypatch):
    monkeypatch.setattr(image_folder, "THUMBNAIL_BYTES", 2 * 20 * 25 * 3)
    samples = image_folder.open_dataset((noise(4, 40, 50, 3), "abab")).samples
    assert samples[0].shrunk(2, keep=False) is not samples[0].shrunk(2, keep=False)
    assert [one.shrunk(2) is one.shrunk(2) for one in samples] == [True, True, False, False]
    assert sample.SOURCE_BYTES + sample.THUMBNAIL_BYTES <= 2**31


def test_a_large_array_with_its_channels_reversed_is_read():
    images = [image[..., ::-1] for image in noise(4, 1100, 1000, 3)]
    got = Windows(image_folder.open_dataset((images, "abab")).samples[:1], torch.tensor([[20.0, 18.0]]))
    expected = torch.from_numpy(images[0][14:22, 16:24].copy()).permute(2, 0, 1) / 255
    torch.testing.assert_close(got.read(CONFIG, 8, 1, CPU)[0], expected)


def test_a_frozen_dataset_draws_the_same_for_an_item_and_leaves_the_callers_numbers_alone():
    class Shifted:
        def __len__(self):
            return 4

        def __getitem__(self, i):
            return np.roll(noise(40, 50, seed=i), int(torch.randint(50, ())) + random.randrange(50), axis=1), i % 2

    data = image_folder.open_dataset(Shifted())
    data.freeze()
    before = torch.get_rng_state(), random.getstate()
    np.testing.assert_equal(*([one.pixels() for one in data.samples] for _ in range(2)))
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]


@pytest.mark.parametrize(("other", "outside"), [("crack", "unknown"), ("rust", "nothing")])
def test_a_box_teaches_its_own_label_and_rules_out_the_rest_only_if_every_label_has_one(other, outside):
    data = image_folder.open_dataset((noise(6, 300, 400), [["crack", "rust"], ["good"]] * 3))
    for one in data.samples[::2]:
        one.boxes = Box(10, 10, 20, 20, "crack"), Box(10, 280, 20, 290, other)
    far = {one.id: torch.tensor([[350.0, 150.0, 5, 5]]).expand(candidates.COUNT, 4) for one in data.samples}
    recipe = parse_recipe(plan(data, ""), {}, "")
    glimpses = PhotoSampler(data.samples[::2], far, recipe).draw(40, Generator().manual_seed(0))[0]
    x, y = glimpses.windows.centers.view(40, GLIMPSES, 2).unbind(dim=2)
    on_crack, elsewhere = (glimpses.shows == 1) & (y < 50), glimpses.shows[x > 200]
    assert glimpses.may_show[on_crack].unique(dim=0).tolist() == [[True, False, False]]
    assert len(elsewhere) and (elsewhere.isnan() if outside == "unknown" else elsewhere == 0).all()


@pytest.fixture(scope="module")
def sampler():
    """A white square of 12 px on each photo of one class, in a box. The rest is black."""
    rng, images = np.random.default_rng(0), np.zeros((16, 200, 300), np.uint8)
    corners = rng.integers(20, (260, 160), (8, 2)).tolist()
    for image, (x, y) in zip(images[::2], corners, strict=True):
        image[y : y + 12, x : x + 12] = 255
    data = image_folder.open_dataset((images, ["mark", "none"] * 8), options=Options(background="none"))
    for one, (x, y) in zip(data.samples[::2], corners, strict=True):
        one.boxes = (Box(x, y, x + 12, y + 12),)
    keys = {"task.mirror": True, "task.rotate": 180.0, "task.tint": 0.0, "model.overview_pool": 2}
    generator = Generator().manual_seed(0)
    places = {one.id: candidates.at_random(one, generator) for one in data.train}
    return PhotoSampler(data.train, places, parse_recipe(plan(data, ""), keys, ""))


def test_a_views_target_is_where_its_subject_is(sampler):
    views = sampler.draw(12, Generator().manual_seed(0))[1]
    pixels, found = views.windows.read(sampler.config, views.side, 2, CPU), views.targets.isfinite().all(dim=1)
    assert found.sum() == len(found) // 2
    for image, (x, y) in zip(pixels[found], (views.targets[found] / 2).long(), strict=True):
        assert image[0, y, x] > 0.9
    torch.testing.assert_close(views.subjects[found, 0, :2], views.targets[found])


def test_a_glimpse_is_known_to_show_a_box_or_nothing(sampler):
    glimpses = sampler.draw(40, Generator().manual_seed(0))[0]
    middles = glimpses.windows.glimpses(sampler.config, CPU)[:, 0, 0, 8:-8, 8:-8].amax(dim=(1, 2)).view(-1, GLIMPSES)
    assert (middles[glimpses.shows == 1] > 0.9).all() and (middles[glimpses.shows == 0] > 0.5).float().mean() < 0.02
    assert (glimpses.shows == 1).any(dim=1).tolist() == (glimpses.present[:, 0] == 1).tolist()


def test_two_views_of_the_subject_are_taught_to_agree_on_its_class(sampler):
    glimpses = sampler.draw(40, Generator().manual_seed(0))[0]
    one, other = glimpses.windows.centers.view(40, GLIMPSES, 2)[:, -2:].unbind(dim=1)
    assert 0 < (one - other).abs().mean() < sampler.config.window / 8

    def consistency(*last):
        evidence = torch.zeros(40, GLIMPSES, 2)
        evidence[:, -2:] = torch.tensor(last)
        return encoder_losses(evidence, glimpses, Readout((), False))["consistency"]

    assert 0 == consistency((3, 0), (1, -2)) < consistency((3, 0), (3, 2)) < consistency((3, 0), (0, 3))
    assert consistency((3, 0), (-12, -9)) < 0.01  # The second shows nothing.
