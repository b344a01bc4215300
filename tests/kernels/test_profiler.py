import pytest
import torch

from fixcore.kernels import baselines, reference

from helpers import noise


@pytest.mark.parametrize("rival", [baselines.gather, baselines.grid_sample])
@pytest.mark.parametrize("retina", [(5, 1, 1, "zeros"), (4, 2, 3, "zeros"), (5, 1, 1, "edge"), (4, 2, 2, "edge")])
def test_a_rival_cuts_the_same_glimpses(rival, retina):
    images, centers = torch.from_numpy(noise(3, 3, 20, 30)), torch.tensor([[[1.2, 18.9]], [[15, 9]], [[40, -7.0]]])
    torch.testing.assert_close(rival(images, *retina)(centers), reference.crop(images, centers, *retina))
