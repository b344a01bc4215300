"""What is fitted to a user's own images once the weights are learned: int8, and the tests of what is familiar."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from fixcore.camera import block_side
from fixcore.config import CameraTest, Config
from fixcore.evaluation.unseen import training_record
from fixcore.nn import Model
from fixcore.training import calibration, camera, evaluate, quantization, updating
from fixcore.training.classification import Classification
from fixcore.training.data.batch import Batch
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import Sample
from fixcore.training.data.splits import thin_out
from fixcore.training.recipe import Recipe
from fixcore.training.task import Metrics, refuse_digit_keys

FAMILIARITY_EXAMPLES = 1000
NOISE_SIDE = 1024
NEARLY_ALL = 0.9
QUANTIZATION_EXAMPLES = 200
INT8_TOLERANCE = 0.005  # In the mean probability of the true class.


class OwnImages(Classification):
    data: ImageDataset
    own_images = True

    def __init__(self, recipe: Recipe, data: ImageDataset, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        refuse_digit_keys(recipe)
        self.examples, self.held_out = len(data.train), data.fixed_set(data.held_out)
        self.test = data.fixed_set(data.val) if data.val else None
        self.earlier, self.known = None, {}  # For an update: its model's metadata, and which images that has seen.
        if recipe.init and not Path(recipe.init).exists():
            warnings.warn(f"{recipe.init} is gone, so the new model is not compared with it", stacklevel=1)
        elif recipe.init:
            self.earlier = updating.open_earlier(recipe.init)
            self.known = updating.acquaintance(self.earlier, data)

    def seen(self) -> tuple[list[int], list[int], list[float]]:
        widths, heights = map(list, zip(*(sample.size for sample in self.data.samples), strict=True))
        return widths, heights, [sample.brightness for sample in self.data.samples]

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
            features = evaluate.play(model, self.data.fixed_set(samples), fixations=1).features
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
        return model, metrics | self._lineage(model)

    def _lineage(self, model: Model) -> Metrics:
        """The record of the images, which keeps them out of scores and calibration, and an update's comparison."""
        learned = {*self.data.train, *(sample for sample, kind in self.known.items() if kind == "trained")}
        metrics: Metrics = (
            {"update": updating.compare(self.recipe.init, model, self.data, self.known)} if self.earlier else {}
        )
        if self.data.folder:
            trained = [(one.fingerprint, one.labels) for one in self.data.samples + self.data.val if one in learned]
            metrics["data"] = training_record(trained, [one.fingerprint for one in self.data.held_out], self.earlier)
        return metrics

    def _in_int8_if_as_good(self, model: Model) -> tuple[Model, dict[str, float]]:
        """Also its held-out score in each type."""
        examples = self.data.fixed_set(thin_out(self.data.train, self.data.classes, QUANTIZATION_EXAMPLES))
        rounded = quantization.quantize(model, lambda one: evaluate.play(one, examples, fixations=2))
        before, after = (round(Classification.validate(self, one)["held_out_score"], 4) for one in (model, rounded))
        return rounded if after >= before - INT8_TOLERANCE else model, {"float32_score": before, "int8_score": after}


def camera_tests(samples: list[Sample], config: Config) -> tuple[CameraTest, ...]:
    """Fitted on enough of the samples, which stay in the order of their files."""
    classes = sorted({name for sample in samples for name in sample.labels})
    chosen = set(thin_out(samples, classes, camera.EXAMPLES))
    sources = ((sample.source_if_readable(), sample.labels) for sample in samples if sample in chosen)
    pixels = sum(math.prod(sample.size) for sample in chosen) / block_side(config) ** 2
    every = max(int(min(pixels / camera.IMITATED_PIXELS, len(chosen) / camera.IMITATED_EXAMPLES)), 1)
    return camera.fit_camera_tests(
        ((source, labels) for source, labels in sources if source is not None), config, every
    )


def _usual_size(samples: list[Sample]) -> tuple[int, ...]:
    """The size of nearly all the samples, if there is one, and some others."""
    [(size, count)] = Counter(sample.size for sample in samples).most_common(1)
    return tuple(size) if NEARLY_ALL * len(samples) <= count < len(samples) else ()
