"""The trainer: a course's lessons on a schedule, with checkpoints, and in the end a model file."""

import math
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn
from tqdm import tqdm

from fixcore import modelfile
from fixcore._utils.files import StrPath
from fixcore.errors import FixcoreError
from fixcore.nn import Model
from fixcore.training.checkpoint import Progress, RunFolder
from fixcore.training.distributed import Team
from fixcore.training.objectives.policy_gradient import StepOutput
from fixcore.training.optim import learning_rate, make_optimizers
from fixcore.training.pretrained import start_from, start_from_resnet
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Course, Moment
from fixcore.training.tasks.catch import Catching
from fixcore.training.tasks.classification import Classifying, Source
from fixcore.training.tasks.mnist import DigitSource

LOG_STEPS = 50
VALIDATIONS = 20
FEWEST_STEPS = 100
CHECKPOINT_SECONDS = 15.0
ALONE = Team()


class LossModule(nn.Module):
    """A model whose forward pass is a whole lesson, which is how DistributedDataParallel must see it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.figures = model, dict[str, Tensor]()

    def forward(self, lessons: Iterator[StepOutput]) -> Tensor:
        """The loss of the next lesson."""
        terms, metrics = next(lessons)
        figures = {f"{name}_loss": term for name, term in terms.items()} | metrics
        self.figures = {name: figure.detach() for name, figure in figures.items()}
        return torch.stack(list(terms.values())).sum()


class Trainer:
    def __init__(self, recipe: Recipe, data: StrPath | Source | None, device: torch.device, team: Team = ALONE) -> None:
        """`data` is a source of scenes, or else the folder of MNIST."""
        self.recipe, self.team, self.generator = recipe, team, Generator(device)
        self.course = _course(recipe, data, device)
        batches = self.course.examples / recipe.batch_size  # In an epoch.
        self.steps = recipe.steps or math.ceil(recipe.epochs * batches)
        self.epochs = recipe.epochs or recipe.steps / batches

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.model = Model(recipe.model)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if recipe.policy.learn == "stop":
            for name, parameter in self.model.named_parameters():
                parameter.requires_grad_(name.startswith(("stop_head", "value_head")))
        self.optimizers = make_optimizers(self.model, recipe.optimizer)
        self.best: dict[str, Tensor] = {}
        self._student = LossModule(self.model)
        self._parallel = team.parallel(self._student)
        self._half = uses_bfloat16(recipe.precision, device)

    def run(self, folder: RunFolder, init: str, minutes: float | None, began: float) -> None:
        """Finish the run in `folder`. A new one starts from the model file `init`, if there is one."""
        progress = folder.restore(self) if folder.resumed else Progress()
        if init and not folder.resumed:
            start_from(self.model, init)
        elif self.recipe.pretrained and not folder.resumed:
            start_from_resnet(self.model, self.recipe.pretrained)
        finished = folder.model_file.exists()
        self.team.assemble()  # Everyone has read the folder before the leader writes to it.
        if not finished:
            progress.minutes, origin = minutes or progress.minutes, began - progress.seconds
            if self.team.is_main:
                folder.rewind_log()
            self._train(folder, progress, origin)
            if self.team.is_main:
                self._finish(folder, progress, origin)
            self.team.assemble()

    def _train(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        """Train from `progress` to the end. The run's clock started at the monotonic time `origin`."""
        is_main, deadline = self.team.is_main, np.inf
        if progress.minutes and is_main:
            deadline = origin + 60 * progress.minutes - self.course.seconds_to_finish(self.model)
        saved, now = -np.inf, time.monotonic()
        pause = 1 if sys.stderr.isatty() else 30  # A log file keeps every redrawing.
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(
            total=1.0, initial=progress.share, bar_format=layout, mininterval=pause, smoothing=0.05, disable=not is_main
        ) as bar:
            while progress.share < 1:
                if is_main and now - saved >= CHECKPOINT_SECONDS:
                    folder.save(self, progress)
                    saved = now
                stage, metrics = self._step(progress)
                before, now, previous = now, time.monotonic(), progress.share
                # A step takes its share of the schedule, or more if the time that is left demands it.
                by_time = (1 - progress.share) * (now - before) / max(deadline - before, 1e-9)
                progress.step, progress.seconds = progress.step + 1, now - origin
                progress.share = self.team.agree(min(1, max(progress.step / self.steps, progress.share + by_time)))

                # Short runs validate less often.
                due = min(VALIDATIONS, max(1, self.steps // LOG_STEPS))
                validating = int(progress.share * due) > int(previous * due)
                if is_main and (validating or progress.step % LOG_STEPS == 0 or progress.step == 1):
                    metrics |= self._validate(progress) if validating else {}
                    record = {name: round(float(value), 6) for name, value in metrics.items()}
                    folder.log({"step": progress.step, "seconds": round(progress.seconds, 1), "stage": stage} | record)
                    bar.set_description_str(stage, refresh=False)
                    bar.set_postfix_str(f"step {progress.step}, accuracy {record['accuracy']:.1%}", refresh=False)
                bar.update(progress.share - bar.n)
        if is_main:
            folder.save(self, progress)

    def _step(self, progress: Progress) -> tuple[str, dict[str, Tensor | float]]:
        recipe, team = self.recipe, self.team
        # Each step has its own seed, so a resumed run draws what the unbroken one would have.
        dice = np.random.default_rng([recipe.seed, progress.step])
        self.generator.manual_seed(int(dice.integers(2**63)) ^ team.rank)
        long = dice.random() < recipe.long_episodes
        fixations = recipe.model.cache_length if long else recipe.episode or recipe.model.fixations
        epoch, count = int(progress.share * self.epochs), max(2, recipe.batch_size // team.size)
        stage, lessons = self.course.teach(self.model, Moment(count, fixations, progress.share, epoch, self.generator))
        rate = learning_rate(recipe.optimizer, progress.share, epoch)
        for _ in range(recipe.policy.passes if stage == "actor_critic" and recipe.policy.algorithm == "ppo" else 1):
            norm = self._update(lessons, rate, progress.step)
        return stage, {**self._student.figures, "rate": rate, "gradient_norm": norm}

    def _update(self, lessons: Iterator[StepOutput], rate: float, step: int) -> Tensor:
        with self._autocast():
            loss = self._parallel(lessons)
        self.model.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.optimizer.clip or np.inf)
        if not (loss + norm).isfinite():
            raise FixcoreError(f"the loss is not finite at step {step + 1}: try a lower optimizer.rate")
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("factor", 1)
            with self._autocast():  # For Muon's products.
                optimizer.step()
        return norm

    def _autocast(self) -> AbstractContextManager[Any]:
        # The cache would hand the replay the weights that the rollout cast, which carry no gradient.
        return torch.autocast(self.generator.device.type, torch.bfloat16, self._half, cache_enabled=False)

    def _validate(self, progress: Progress) -> dict[str, float]:
        figures = self.course.validate(self.model)
        if self.course.keeps_best and figures["held_out_score"] >= progress.best_score:
            progress.best_score, progress.best_step = figures["held_out_score"], progress.step
            self.best = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        return figures

    def _finish(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        model, recipe = self.model, self.recipe
        if progress.step < min(FEWEST_STEPS, self.steps):
            warnings.warn(
                f"only {progress.step} of {self.steps} steps fitted in the time: give more minutes", stacklevel=1
            )
        if self.best:
            model.load_state_dict(self.best)
        metrics = self.course.finish(model) | ({"best_step": progress.best_step} if self.best else {})
        if recipe.task.kind == "catch":
            metrics["frames"] = progress.step * recipe.batch_size * (recipe.task.canvas - 1)
        metrics |= {"steps": progress.step, "minutes": round((time.monotonic() - origin) / 60, 2)}
        folder.log({"stage": "calibration", "thresholds": model.config.thresholds} | metrics)
        modelfile.save(folder.model_file, modelfile.Metadata(model.config, asdict(recipe), metrics), model.weights())


def _course(recipe: Recipe, data: Any, device: torch.device) -> Course:
    if recipe.task.kind == "catch":
        return Catching(recipe)
    source = data if recipe.task.kind == "pictures" else DigitSource(recipe.task, data, recipe.stop.scenes, device)
    return Classifying(recipe, source)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Only where the device has instructions for it, since emulation is far slower than float32."""
    if device.type == "cuda":
        return precision != "float32" and torch.cuda.is_bf16_supported(including_emulation=False)
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return precision == "bfloat16" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
