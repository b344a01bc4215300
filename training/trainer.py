"""The trainer: the stages of a recipe in turn, then the stop thresholds."""

import math
import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from tqdm import tqdm

from fixcore import modelfile
from fixcore.errors import FixcoreError
from fixcore.files import StrPath
from fixcore.nn import Model
from fixcore.training import mnist
from fixcore.training.calibration import calibrate
from fixcore.training.checkpoint import Progress, RunFolder
from fixcore.training.evaluation import play, predicted_start, reporting_scenes, summary
from fixcore.training.optimizer import learning_rate, make_optimizers
from fixcore.training.recipe import Recipe
from fixcore.training.scenes import distort, fixed_scenes, make_scenes
from fixcore.training.stages import Lesson, Round, pretraining, stage_at

LOG_STEPS = 50
VALIDATION_STEPS = 500
VALIDATION_SCENES = 2000
CHECKPOINT_SECONDS = 15.0


class Trainer:
    def __init__(self, recipe: Recipe, data: StrPath | None, device: torch.device) -> None:
        self.recipe = recipe
        digits, held_out = mnist.training_digits(data)
        self.digits = digits.to(device)
        self.held_out = fixed_scenes(recipe.task, held_out, recipe.stop.scenes)
        self.test = reporting_scenes(recipe.task, data)
        self.generator = Generator(device)
        batches = len(digits.labels) / recipe.batch_size  # In an epoch.
        self.steps, self.epochs = (
            recipe.steps or math.ceil(recipe.epochs * batches),
            recipe.epochs or recipe.steps / batches,
        )

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.model = Model(recipe.model)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if recipe.policy.learn == "stop":
            for name, parameter in self.model.named_parameters():
                parameter.requires_grad_(name.startswith(("stop_head", "value_head")))
        self.optimizers = make_optimizers(self.model, recipe.optimizer)

    def run(self, folder: RunFolder, init: str, minutes: float | None, began: float) -> None:
        """Finish the run in `folder`. A new one starts from the model file `init`, if there is one."""
        progress = folder.restore(self) if folder.resumed else Progress()
        if init and not folder.resumed:
            self._start_from(init)
        if not folder.model_file.exists():
            progress.minutes, origin = minutes or progress.minutes, began - progress.seconds
            self._train(folder, progress, origin)
            self._finish(folder, progress, origin)

    def _start_from(self, init: str) -> None:
        """Take the weights of a model that is the same but for its episodes. A new stop head starts fresh."""
        metadata, weights = modelfile.load(modelfile.resolve(init))
        ours, theirs = asdict(self.recipe.model), asdict(metadata.config)
        free = ("fixations", "cache_length", "thresholds", "start", "stop_head")
        if changes := [f"{key} = {theirs[key]}" for key in ours if key not in free and ours[key] != theirs[key]]:
            raise FixcoreError(f"cannot start from {init}: unlike the recipe's model, it has {'; '.join(changes)}")
        self.model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, strict=False)

    def _train(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        """Train from `progress` to the end. The run's clock started at the monotonic time `origin`."""
        deadline = origin + 60 * progress.minutes - self._seconds_to_finish() if progress.minutes else np.inf
        saved, now = -np.inf, time.monotonic()
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1.0, initial=progress.share, bar_format=layout, mininterval=1, smoothing=0.05) as bar:
            while progress.share < 1:
                if now - saved >= CHECKPOINT_SECONDS:
                    folder.save(self, progress)
                    saved = now
                stage, metrics = self._step(progress)
                before, now = now, time.monotonic()
                # A step takes its share of the schedule, or more if the time that is left demands it.
                by_time = (1 - progress.share) * (now - before) / max(deadline - before, 1e-9)
                progress.step, progress.seconds = progress.step + 1, now - origin
                progress.share = min(1, max(progress.step / self.steps, progress.share + by_time))

                if progress.step % LOG_STEPS == 0 or progress.step == 1:
                    record = {name: round(float(value), 6) for name, value in metrics.items()}
                    if progress.step % VALIDATION_STEPS == 0:
                        record["held_out_accuracy"] = self._validate()
                    folder.log({"step": progress.step, "seconds": round(progress.seconds, 1), "stage": stage} | record)
                    bar.set_description_str(stage, refresh=False)
                    bar.set_postfix_str(f"step {progress.step}, accuracy {record['accuracy']:.1%}", refresh=False)
                bar.update(progress.share - bar.n)
        folder.save(self, progress)

    def _step(self, progress: Progress) -> tuple[str, dict[str, Tensor | float]]:
        recipe, generator = self.recipe, self.generator
        # Each step has its own seed, so a resumed run draws what the unbroken one would have.
        dice = np.random.default_rng([recipe.seed, progress.step])
        generator.manual_seed(int(dice.integers(2**63)))
        fixations = recipe.model.cache_length if dice.random() < recipe.long_episodes else recipe.model.fixations
        rows = torch.randint(len(self.digits.labels), [recipe.batch_size], generator=generator, device=generator.device)
        scenes = make_scenes(recipe.task, distort(recipe.task, self.digits.select(rows), generator), generator)

        stage, stage_progress = stage_at(recipe, progress.share)
        epoch = int(progress.share * self.epochs)
        rate = learning_rate(recipe.optimizer, progress.share, epoch)
        for lesson in stage(self.model, recipe, Round(scenes, fixations, stage_progress, epoch, generator)):
            norm = self._update(lesson, rate, progress.step)
        figures = {f"{name}_loss": term for name, term in lesson.terms.items()} | lesson.metrics
        return stage.__name__, {
            **{name: x.detach() for name, x in figures.items()},
            "rate": rate,
            "gradient_norm": norm,
        }

    def _update(self, lesson: Lesson, rate: float, step: int) -> Tensor:
        loss = torch.stack(list(lesson.terms.values())).sum()
        self.model.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.optimizer.clip or np.inf)
        if not (loss + norm).isfinite():
            raise FixcoreError(f"the loss is not finite at step {step + 1}: try a lower optimizer.rate")
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
        return norm

    def _validate(self, count: int = VALIDATION_SCENES) -> float:
        return float(play(self.model, self.held_out.select(slice(count)), self.recipe.model.fixations)[1][:, -1].mean())

    def _seconds_to_finish(self) -> float:
        """What to keep back for calibration and the report: their scenes at the measured pace, with a margin."""
        held_out, config = len(self.held_out.labels), self.recipe.model
        count = min(500, held_out)
        self._validate(count)  # The first pass is slow.
        began = time.monotonic()
        self._validate(count)
        scenes = held_out * config.cache_length / config.fixations + 2 * (held_out + len(self.test.labels))
        return 2 + 1.25 * (time.monotonic() - began) * scenes / count

    def _finish(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        recipe, model, device = self.recipe, self.model, self.generator.device
        if model.config.start_token:  # The engines take the token's choice from the config.
            image_size = self.test.image_size.to(device)
            x, y = (predicted_start(model, image_size) / image_size).tolist()
            model.config = replace(model.config, start=(x, y))
        if recipe.stop.calibrate:
            episodes = play(model, self.held_out, model.config.cache_length)
            thresholds = calibrate(*episodes, model.config.fixations, recipe.stop.tolerance)
            model.config = replace(model.config, thresholds=thresholds)

        metrics: dict[str, Any] = {}
        for name, scenes in {"held_out": self.held_out, "test": self.test}.items():
            metrics[name] = summary(model, scenes)
            if recipe.pretraining.share:
                with torch.no_grad():
                    turn = Round(scenes.to(device), 0, 1.0, 0, self.generator.manual_seed(0))
                    given = next(pretraining(model, recipe, turn)).metrics
                metrics[name]["pretraining"] = {key: round(float(value), 6) for key, value in given.items()}
        metrics |= {"steps": progress.step, "minutes": round((time.monotonic() - origin) / 60, 2)}
        folder.log({"stage": "calibration", "thresholds": model.config.thresholds} | metrics)
        modelfile.save(folder.model_file, modelfile.Metadata(model.config, asdict(recipe), metrics), model.weights())
