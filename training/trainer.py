"""The trainer: a task's steps on a schedule, with checkpoints, and in the end a model file."""

import itertools
import math
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from fixcore import modelfile
from fixcore._utils.text import on_terminal
from fixcore._utils.torch_settings import torch_threads
from fixcore.errors import FixcoreError
from fixcore.training import distributed
from fixcore.training.checkpoint import Progress, RunFolder
from fixcore.training.clock import Clock
from fixcore.training.optim import make_optimizers
from fixcore.training.precision import autocast
from fixcore.training.schedule import Schedule
from fixcore.training.task import StepContext, StepOutput, Task

LOG_STEPS = 50
CHECKPOINT_SECONDS = 15.0


def fit(task: Task, folder: RunFolder, clock: Clock, init: str = "") -> None:
    """Finish the run in `folder`. A new one starts from the model file `init`, if there is one."""
    folder.check_recipe(task.recipe)
    if distributed.broadcast(folder.model_file.exists()):
        clock.report(f"The run in {folder.path} has finished already: its model is left as it is.")
        return
    distributed.barrier()  # Every process has read the folder before the main one writes to it.
    if distributed.is_main():
        folder.rewind_log()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(task.recipe.seed)
        task.setup(folder.path)
    trainer = Trainer(task)
    if folder.recipe:
        folder.restore(task, trainer.optimizers)
    else:
        task.start(init)
    schedule = trainer.train(folder, clock)
    if distributed.is_main():
        trainer.finish(folder, schedule)
    distributed.barrier()


class LossModule(nn.Module):
    """A task whose forward pass is a whole training step, which is how DistributedDataParallel must see it."""

    output: StepOutput

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, updates: Iterator[StepOutput]) -> Tensor:
        self.output = next(updates)
        return torch.stack(list(self.output.losses.values())).sum()


class Trainer:
    def __init__(self, task: Task) -> None:
        self.task, self.recipe = task, task.recipe
        batches = task.examples / self.recipe.batch_size  # In an epoch.
        self.steps = self.recipe.steps or math.ceil(self.recipe.epochs * batches)
        self.epochs = self.recipe.epochs or self.recipe.steps / batches

        task.to(task.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.recipe.policy.learn == "stop":
            for name, parameter in task.model.named_parameters():
                parameter.requires_grad_(name.startswith(("stop_head", "value_head")))
        if self.recipe.frozen_encoder:
            task.model.encoder.get_submodule("convs").requires_grad_(False)
        self.optimizers = make_optimizers(task, self.recipe.optimizer, task.rate_factors())
        self._loss = LossModule(task)
        self._parallel: nn.Module = self._loss
        if distributed.world_size() > 1:  # Each stage leaves some heads unused.
            self._parallel = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def train(self, folder: RunFolder, clock: Clock) -> Schedule:
        """From the folder's progress to the end of the schedule."""
        task, progress, is_main, saved = self.task, folder.progress, distributed.is_main(), -math.inf
        validations = min(task.validations, max(1, self.steps // LOG_STEPS))  # Short runs validate less often.
        schedule = Schedule(progress, self.steps, validations, clock, task.other_work)
        shown = is_main and on_terminal()
        bar = tqdm(total=1.0, initial=progress.share, bar_format="{l_bar}{bar}| {remaining} left", disable=not shown)
        with bar, closing(self.batches(progress)) as batches, _out_of_memory(self.recipe.batch_size):
            for batch, context in batches:
                if is_main and progress.seconds - saved >= CHECKPOINT_SECONDS:
                    folder.save(task, self.optimizers)
                    saved = progress.seconds
                stage, metrics = self.step(batch, context, progress.step)
                schedule.advance()

                validating = schedule.validation_due(context.share)
                if is_main and (validating or progress.step % LOG_STEPS == 0 or progress.step == 1):
                    figures = {name: value.item() for name, value in metrics.items()}
                    figures |= self._validate(progress) if validating else {}
                    record = {"step": progress.step, "seconds": round(progress.seconds, 1), "stage": stage}
                    folder.log(record | {name: round(value, 6) for name, value in figures.items()})
                    bar.set_description(f"{stage}, step {progress.step}", refresh=False)
                if estimate := schedule.estimate():
                    bar.clear()
                    clock.report(estimate)
                bar.update(progress.share - bar.n)
        if is_main:
            folder.save(task, self.optimizers)
        return schedule

    def batches(self, progress: Progress) -> Generator[tuple[Any, StepContext], None, None]:
        """The batch of the step that `progress` has reached, again and again until its schedule ends."""
        recipe, threads, device = self.recipe, torch.get_num_threads(), self.task.device
        while progress.share < 1:
            dataset = self.task.dataset(progress.share)
            seeds = (self._seed_and_length(step)[0] for step in itertools.count(progress.step))
            workers = dataset.workers(threads)
            with torch_threads(threads - workers):
                for batch, state in dataset.load(seeds, workers):
                    seed, fixations = self._seed_and_length(progress.step)
                    generator = torch.Generator(device).manual_seed(seed)
                    if dataset.device == device:  # The step's random numbers follow those of its batch.
                        generator.set_state(state)
                    share, epoch = progress.share, int(progress.share * self.epochs)
                    yield batch, StepContext(recipe, fixations, generator, share, epoch, *recipe.stage_at(share))
                    if progress.share >= 1 or self.task.dataset(progress.share) is not dataset:
                        break

    def step(self, batch: Any, context: StepContext, number: int) -> tuple[str, dict[str, Tensor]]:
        """Make the updates of one batch. Returns the stage's name, and what to log."""
        rate = self.task.learning_rate(context)
        updates = self.task.updates(batch, context)
        for _ in range(context.passes):
            with autocast(self.recipe.precision, self.task.device):
                loss = self._parallel(updates)
            self.task.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(self.task.parameters(), self.recipe.optimizer.clip or math.inf)
            if not (loss + norm).isfinite():
                raise FixcoreError(f"the loss is not finite at step {number + 1}: try a lower optimizer.rate")
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate * group.get("factor", 1)
                with autocast(self.recipe.precision, self.task.device):  # For Muon's products.
                    optimizer.step()
        stage, losses, metrics = self._loss.output
        figures = {f"{name}_loss": term for name, term in losses.items()} | metrics
        return stage, figures | {"rate": torch.tensor(rate), "gradient_norm": norm}

    def finish(self, folder: RunFolder, schedule: Schedule) -> None:
        task, progress = self.task, folder.progress
        if progress.best:
            task.load_state_dict(progress.best)
        model, metrics = task.finish(task.plain_model(), progress.step)
        metrics |= {"best_step": progress.best_step} if progress.best else {}
        metrics |= {
            "steps": progress.step,
            "planned_steps": self.steps,
            "minutes": round(schedule.clock.elapsed() / 60, 2),
        }
        logged = {key: value for key, value in metrics.items() if key != "data"}
        folder.log({"stage": "calibration", "thresholds": model.config.thresholds} | logged)
        metadata = modelfile.Metadata(model.config, asdict(self.recipe), metrics)
        modelfile.save(folder.model_file, metadata, model.weights())
        if trouble := schedule.shortfall() or task.diagnose(metrics):  # A shortened run says little of its model.
            warnings.warn(trouble, stacklevel=1)

    def _seed_and_length(self, step: int) -> tuple[int, int]:
        """A step's seed in this process, and the length of its episodes, which is the same in all."""
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, step])
        seed, long = int(rng.integers(2**63)) ^ distributed.rank(), rng.random() < recipe.long_episodes
        return seed, recipe.model.cache_length if long else recipe.episode or recipe.model.fixations

    def _validate(self, progress: Progress) -> dict[str, float]:
        figures = self.task.validate(self.task.plain_model())
        if self.task.keeps_best and figures["held_out_score"] >= progress.best_score:
            progress.best_score, progress.best_step = figures["held_out_score"], progress.step
            progress.best = {name: tensor.clone() for name, tensor in self.task.state_dict().items()}
        return figures


@contextmanager
def _out_of_memory(batch_size: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise FixcoreError(f"out of memory: start again with --set batch_size={max(2, batch_size // 4)}") from error
        raise
