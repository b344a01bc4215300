"""The trainer: a supervised warm-up, then actor-critic, then the stop thresholds."""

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
from fixcore.training.calibration import calibrate, outcome
from fixcore.training.checkpoint import Progress, RunFolder
from fixcore.training.evaluation import play, reporting_scenes
from fixcore.training.optimizer import learning_rate, make_optimizers
from fixcore.training.recipe import Recipe
from fixcore.training.scenes import Scenes, distort, fixed_scenes, make_scenes
from fixcore.training.stages import Round, stage_at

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

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.model = Model(recipe.model)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = make_optimizers(self.model, recipe.optimizer)

    def run(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        """Train from `progress` to the end. The run's clock started at the monotonic time `origin`."""
        deadline = origin + 60 * progress.minutes - self._seconds_to_finish() if progress.minutes else np.inf
        saved, now = -np.inf, time.monotonic()
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1.0, initial=progress.share, bar_format=layout, mininterval=1, smoothing=0.05) as bar:
            while progress.share < 1:
                if now - saved >= CHECKPOINT_SECONDS:
                    folder.save(progress)
                    saved = now
                stage, metrics = self._step(progress)
                before, now = now, time.monotonic()
                # A step takes its share of the schedule, or more if the time that is left demands it.
                by_time = (1 - progress.share) * (now - before) / max(deadline - before, 1e-9)
                progress.step, progress.seconds = progress.step + 1, now - origin
                progress.share = min(1, max(progress.step / self.recipe.steps, progress.share + by_time))

                if progress.step % LOG_STEPS == 0 or progress.step == 1:
                    record = {name: round(float(value), 6) for name, value in metrics.items()}
                    if progress.step % VALIDATION_STEPS == 0:
                        record["held_out_accuracy"] = self._validate()
                    folder.log({"step": progress.step, "seconds": round(progress.seconds, 1), "stage": stage} | record)
                    bar.set_description_str(stage, refresh=False)
                    bar.set_postfix_str(f"step {progress.step}, accuracy {record['accuracy']:.1%}", refresh=False)
                bar.update(progress.share - bar.n)
        folder.save(progress)
        self._finish(folder, progress, origin)

    def _step(self, progress: Progress) -> tuple[str, dict[str, Tensor | float]]:
        recipe, generator = self.recipe, self.generator
        # Each step has its own seed, so a resumed run draws what the unbroken one would have.
        dice = np.random.default_rng([recipe.seed, progress.step])
        generator.manual_seed(int(dice.integers(2**63)))
        fixations = recipe.model.cache_length if dice.random() < recipe.long_episodes else recipe.model.fixations
        rows = torch.randint(len(self.digits.labels), [recipe.batch_size], generator=generator, device=generator.device)
        scenes = make_scenes(recipe.task, distort(recipe.task, self.digits.select(rows), generator), generator)

        stage, stage_progress = stage_at(recipe, progress.share)
        path, terms = stage(self.model, recipe, Round(scenes, fixations, stage_progress, generator))
        loss = torch.stack(list(terms.values())).sum()
        self.model.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.optimizer.clip or np.inf)
        if not (loss + norm).isfinite():
            raise FixcoreError(f"the loss is not finite at step {progress.step + 1}: try a lower optimizer.rate")
        rate = learning_rate(recipe.optimizer, progress.share)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()

        moves = path.actions[:, :-1]
        return stage.__name__, {
            **{f"{name}_loss": term.detach() for name, term in terms.items()},
            "rate": rate,
            "gradient_norm": norm,
            "accuracy": (path.beliefs[:, recipe.model.fixations - 1].argmax(dim=1) == scenes.labels).float().mean(),
            "off_image": ((moves < 0) | (moves > path.image_size)).any(dim=2).float().mean(),
        }

    def _validate(self, count: int = VALIDATION_SCENES) -> float:
        scenes = Scenes(*(tensor[:count] for tensor in self.held_out))
        return float(play(self.model, scenes, self.recipe.model.fixations)[1][:, -1].mean())

    def _seconds_to_finish(self) -> float:
        """What to keep back for calibration and the report: their scenes at the measured pace, with a margin."""
        count, config = min(500, len(self.held_out.labels)), self.recipe.model
        self._validate(count)  # The first pass is slow.
        began = time.monotonic()
        self._validate(count)
        scenes = len(self.held_out.labels) * config.cache_length / config.fixations + len(self.test.labels)
        return 2 + 1.5 * (time.monotonic() - began) * scenes / count

    def _finish(self, folder: RunFolder, progress: Progress, origin: float) -> None:
        config = self.recipe.model
        episodes = play(self.model, self.held_out, config.cache_length)
        thresholds = calibrate(*episodes, config.fixations, self.recipe.stop.tolerance)

        def report(confidence: Any, correct: Any) -> dict[str, float]:
            budget = slice(config.fixations)
            accuracy, steps = outcome(confidence[:, budget], correct[:, budget], np.array(thresholds[budget]))
            full = float(correct[:, config.fixations - 1].mean())
            return {"accuracy_at_budget": full, "accuracy": accuracy, "mean_fixations": round(steps, 4)}

        metrics: dict[str, Any] = {
            "held_out": report(*episodes),
            "test": report(*play(self.model, self.test, config.fixations)),
            "steps": progress.step,
            "minutes": round((time.monotonic() - origin) / 60, 2),
        }
        folder.log({"stage": "calibration", "thresholds": thresholds} | metrics)
        metadata = modelfile.Metadata(replace(config, thresholds=thresholds), asdict(self.recipe), metrics)
        modelfile.save(folder.model_file, metadata, self.model.weights())
