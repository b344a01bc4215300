"""Classifying a user's own images."""

import torch

from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.sampling import ImageSampler, fixed_images, hold_out
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import refuse_digit_keys
from fixcore.training.tasks.classification import Classification


class ImageTask(Classification):
    data: ImageDataset
    own_images = keeps_best = True

    def __init__(self, recipe: Recipe, data: ImageDataset, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        refuse_digit_keys(recipe)
        held_out = hold_out(data)[1]
        self.examples = len(data.train) - len(held_out)
        self.held_out = fixed_images(data, held_out)
        self.test = fixed_images(data, data.val) if data.val else None
        # A user's dataset may hold open files or connections, which a forked worker would share.
        self.batches = RandomBatches(
            ImageSampler(data, recipe.task).draw, recipe.batch_size, parallel=bool(data.folder)
        )

    def seen(self) -> tuple[list[int], list[int], list[float]]:
        widths, heights = map(list, zip(*(sample.size for sample in self.data.train), strict=True))
        return widths, heights, [sample.brightness for sample in self.data.train]
