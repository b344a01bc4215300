"""Learning to classify: a recipe's stages on any images, then the stop thresholds and the report."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from fixcore.config import SEEN
from fixcore.nn import Model
from fixcore.training import calibration, evaluate, losses
from fixcore.training.data.batch import Batch, FixedSet
from fixcore.training.objectives import StepContext, StepOutput, overview, policy_gradient, supervised
from fixcore.training.tasks.base import Metrics, Task

VALIDATION_EXAMPLES = 2000
FAMILIARITY_EXAMPLES = 1000
# Each stage's objective, without an overview and with one.
OBJECTIVES = {
    "pretraining": (supervised.pretraining, supervised.pretraining),
    "warmup": (supervised.warmup, overview.map_warmup),
    "actor_critic": (policy_gradient.actor_critic, overview.map_policy),
}


class Classification(Task):
    """A user's own images may be few, and their classes may differ in size, so they are weighed alike."""

    held_out: FixedSet
    test: FixedSet | None
    trusted = 1.0  # A confidence that may end an episode, however few the images that vouch for it.

    @abstractmethod
    def seen(self) -> Sequence[Sequence[float]]:
        """The widths, heights and brightnesses of its images, or of a sample if they are endless."""

    def training_step(self, batch: Batch, context: StepContext) -> StepOutput:
        objective = OBJECTIVES[context.stage][self.model.config.has_overview]
        return objective(self.model, batch.to(self.device), context)

    def validate(self, model: Model) -> dict[str, float]:
        """The score is the mean probability of the true class, which is steadier than the accuracy on few images."""
        episodes = evaluate.play(model, self.held_out, model.config.fixations, self._sample_size())
        score = losses.true_probability(episodes.beliefs, episodes.labels).numpy()
        figures = {"held_out_accuracy": episodes.correct, "held_out_score": score}
        return {name: episodes.mean(values[:, -1], balanced=self.own_images) for name, values in figures.items()}

    def seconds_to_finish(self, model: Model) -> float:
        """The episodes of the last validation, the calibration and the report at the measured pace, with a margin."""
        config, held_out = model.config, len(self.held_out.labels)
        for _ in range(2):  # The first pass is slow.
            began = time.monotonic()
            count = len(evaluate.play(model, self.held_out, config.fixations, self.held_out.chunk).labels)
        episodes = held_out * config.cache_length / config.fixations + 3 * min(held_out, self._sample_size())
        episodes += (len(self.test.labels) if self.test else 0) + config.familiarity * min(
            self.examples, FAMILIARITY_EXAMPLES
        )
        return 2 + 1.25 * (time.monotonic() - began) * episodes / count

    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        seen = {key: (round(min(each), 4), round(max(each), 4)) for key, each in zip(SEEN, self.seen(), strict=True)}
        model.config = replace(model.config, **seen)  # type: ignore[arg-type]
        if model.config.start_token:  # The engines take the token's choice from the config.
            image_size = self.held_out.select(slice(1)).to(self.device).image_size.view(2)
            x, y = (evaluate.predicted_start(model, image_size) / image_size).tolist()
            model.config = replace(model.config, start=(x, y))
        episodes = self.calibrate(model, evaluate.play(model, self.held_out, model.config.cache_length))

        metrics: Metrics = {"held_out": episodes.summary(model.config)}
        if self.test:
            metrics["test"] = evaluate.play(model, self.test, model.config.fixations).summary(model.config)
        if model.config.action != "random" and self.recipe.pretraining.share < 1:
            metrics["policy"] = evaluate.against_random_fixations(model, self.held_out, self._sample_size())
        return model, metrics

    def calibrate(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        """Fit the model's last parts to these episodes, and return them as they are after that."""
        if self.recipe.stop.calibrate:
            budget, tolerance = model.config.fixations, self.recipe.stop.tolerance
            thresholds = calibration.calibrate_stop(
                self.stop_examples(model, held_out), budget, tolerance, self.own_images, self.trusted
            )
            model.config = replace(model.config, thresholds=thresholds)
        return held_out

    def stop_examples(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        """The episodes on which the stop's thresholds are set."""
        return held_out

    def diagnose(self, metrics: Metrics) -> str:
        if not (policy := metrics.get("policy")):
            return ""
        own, random, lost = (policy[key] for key in ("balanced_accuracy", "with_random_fixations", "ending_on_border"))
        fix = f"try --set steps={3 * metrics['steps']}" + ", or give boxes" * self.own_images
        if lost > 0.5:
            return f"the policy has collapsed: {lost:.0%} of its paths end on the border or off the image; {fix}"
        if own <= random + policy["standard_error"]:
            return f"the policy does no better than random fixations ({own:.1%} against {random:.1%} held out); {fix}"
        return ""

    def _sample_size(self) -> int:
        return min(VALIDATION_EXAMPLES, 16 * self.held_out.chunk)
