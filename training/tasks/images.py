"""Classifying a user's own images."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Generator

from fixcore.evaluation.unseen import training_record
from fixcore.nn import Model
from fixcore.training import calibration, evaluate
from fixcore.training.data.batch import Batch
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.sample import WHOLE_UP_TO
from fixcore.training.data.sampling import ImageSampler, fixed_images
from fixcore.training.data.splits import thin_out
from fixcore.training.recipe import Recipe
from fixcore.training.rewards import are_built_in
from fixcore.training.tasks.base import Metrics, check_batch, refuse_digit_keys
from fixcore.training.tasks.classification import FAMILIARITY_EXAMPLES, Classification

NOISE_SIDE = 1024


class ImageTask(Classification):
    data: ImageDataset
    own_images = keeps_best = True

    def __init__(self, recipe: Recipe, data: ImageDataset, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        refuse_digit_keys(recipe)
        check_batch(recipe, min(math.prod(data.train[0].size), WHOLE_UP_TO))
        self.examples, self.sampler = len(data.train), ImageSampler(data, recipe.task)
        self.held_out, self.test = fixed_images(data, data.held_out), fixed_images(data, data.val) if data.val else None
        # A worker would share the files that a user's dataset holds open. Large images are read as they are looked at.
        parallel = data.folder is not None and self.sampler.all_whole
        self.batches = RandomBatches(self.draw, recipe.batch_size, parallel=parallel)

    def draw(self, count: int, generator: Generator) -> Batch:
        batch = self.sampler.draw(count, generator)
        if are_built_in(self.recipe.rewards):
            return batch
        # The user's own reward is promised every image as a tensor.
        images = [
            one if isinstance(one, np.ndarray) else one.region(0, 0, *one.size, 1).transpose(2, 0, 1)
            for one in batch.images
        ]
        return batch._replace(images=images)

    def seen(self) -> tuple[list[int], list[int], list[float]]:
        widths, heights = map(list, zip(*(sample.size for sample in self.data.samples), strict=True))
        return widths, heights, [sample.brightness for sample in self.data.samples]

    @torch.no_grad()
    def calibrate(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        if model.config.multilabel:
            shifts = calibration.label_shifts(held_out.logits[:, model.config.fixations - 1], held_out.labels)
            model.class_head.out.bias.add_(shifts.to(model.device))
            held_out = replace(held_out, logits=held_out.logits + shifts)
        if model.config.familiarity:
            samples = thin_out(self.data.train, self.data.classes, FAMILIARITY_EXAMPLES)
            features = evaluate.play(model, fixed_images(self.data, samples), fixations=1).features
            frames = calibration.noise_frames(*(min(side, NOISE_SIDE) for side in samples[0].size))
            noise = Batch.plain(frames, torch.zeros(len(frames)), torch.zeros(len(frames), 2))
            strange = evaluate.play(model, noise, fixations=1).features
            weight, bias = calibration.fit_familiarity(features, held_out.features, strange)
            model.familiarity.load_state_dict({"weight": weight, "bias": bias})
        return super().calibrate(model, held_out)

    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        model, metrics = super().finish(model, steps)
        if self.data.folder:  # So that an operating point is never set on what the model learned from.
            trained = [(sample.fingerprint, sample.labels) for sample in self.data.train]
            metrics["data"] = training_record(trained, [sample.fingerprint for sample in self.data.held_out])
        return model, metrics
