"""Classifying a user's own images."""

import math
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Generator

from fixcore.config import CameraTest, Config
from fixcore.evaluation.unseen import training_record
from fixcore.nn import Model
from fixcore.training import calibration, camera, evaluate, quantization
from fixcore.training.data.batch import Batch
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.sample import WHOLE_UP_TO, Sample
from fixcore.training.data.sampling import ImageSampler, fixed_images
from fixcore.training.data.splits import thin_out
from fixcore.training.recipe import Recipe
from fixcore.training.rewards import are_built_in
from fixcore.training.tasks.base import Metrics, check_batch, refuse_digit_keys
from fixcore.training.tasks.classification import FAMILIARITY_EXAMPLES, Classification

NOISE_SIDE = 1024
NEARLY_ALL = 0.9
QUANTIZATION_EXAMPLES = 200
INT8_TOLERANCE = 0.005  # In the mean probability of the true class.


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

    def seconds_to_finish(self, model: Model) -> float:
        trial, began = self.data.samples[: camera.FEWEST_EXAMPLES - 1], time.monotonic()
        width, height = trial[0].size
        camera_tests(trial, replace(model.config, seen_widths=(width, width), seen_heights=(height, height)))
        each = (time.monotonic() - began) / len(trial)
        return super().seconds_to_finish(model) + 1.5 * each * min(len(self.data.samples), camera.EXAMPLES)

    @torch.no_grad()
    def calibrate(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        if model.config.multilabel:
            shifts = calibration.label_shifts(held_out.logits[:, model.config.fixations - 1], held_out.labels)
            model.class_head.out.bias.add_(shifts.to(model.device))
            held_out = replace(held_out, logits=held_out.logits + shifts)
        model.config = replace(model.config, usual_size=_usual_size(self.data.samples))
        model.config = replace(model.config, camera_tests=camera_tests(self.data.samples, model.config))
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
        scores: dict[str, float] = {}
        if self.recipe.int8 and quantization.is_worth_quantizing(model):
            model, scores = self._in_int8_if_as_good(model)
        model, metrics = super().finish(model, steps)
        metrics |= {"int8": scores} if scores else {}
        if self.data.folder:  # So that an operating point is never set on what the model learned from.
            trained = [(sample.fingerprint, sample.labels) for sample in self.data.train]
            metrics["data"] = training_record(trained, [sample.fingerprint for sample in self.data.held_out])
        return model, metrics

    def _in_int8_if_as_good(self, model: Model) -> tuple[Model, dict[str, float]]:
        """Also its held-out score in each type."""
        examples = fixed_images(self.data, thin_out(self.data.train, self.data.classes, QUANTIZATION_EXAMPLES))
        rounded = quantization.quantize(model, lambda one: evaluate.play(one, examples, one.config.fixations))
        before, after = (round(self.validate(one)["held_out_score"], 4) for one in (model, rounded))
        return rounded if after >= before - INT8_TOLERANCE else model, {"float32_score": before, "int8_score": after}


def camera_tests(samples: list[Sample], config: Config) -> tuple[CameraTest, ...]:
    """Fitted on enough of the samples, which stay in the order of their files."""
    classes = sorted({name for sample in samples for name in sample.labels})
    chosen = set(thin_out(samples, classes, camera.EXAMPLES))
    sources = ((sample.source_if_readable(), sample.labels) for sample in samples if sample in chosen)
    return camera.fit_camera_tests(((source, labels) for source, labels in sources if source is not None), config)


def _usual_size(samples: list[Sample]) -> tuple[int, ...]:
    """The size of nearly all the samples, if there is one, and some others."""
    [(size, count)] = Counter(sample.size for sample in samples).most_common(1)
    return tuple(size) if NEARLY_ALL * len(samples) <= count < len(samples) else ()
