"""What all tasks of classification share: their validation, the stop's thresholds and the report."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from fixcore.config import SEEN, Config
from fixcore.nn import Model
from fixcore.training import calibration, evaluate
from fixcore.training.data.batch import FixedSet
from fixcore.training.task import PLAYS_A_STEP, Metrics, Task

VALIDATION_EXAMPLES = 2000


class Classification(Task):
    """A user's own images may be few, and their classes may differ in size, so they are weighed alike."""

    held_out: FixedSet
    test: FixedSet | None
    trusted = 1.0  # A confidence that may end an episode, however few the images that vouch for it.

    @abstractmethod
    def seen(self) -> Sequence[Sequence[float]]:
        """The widths, heights and brightnesses of its images, or of a sample if they are endless."""

    def validate(self, model: Model) -> dict[str, float]:
        episodes = evaluate.play(model, self.held_out, model.config.fixations, self._sample_size())
        return episodes.held_out_figures(balanced=self.own_images)

    def other_work(self, share: float) -> float:
        """The episodes of the validations, the calibration and the report."""
        config, held_out = self.recipe.model, len(self.held_out.labels)
        samples = (1 + (1 - share) * self.validations) * min(held_out, self._sample_size())
        episodes = (
            samples + held_out * config.cache_length / config.fixations + len(self.test.labels if self.test else ())
        )
        return episodes / PLAYS_A_STEP / self.recipe.batch_size

    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        seen = {key: (round(min(each), 4), round(max(each), 4)) for key, each in zip(SEEN, self.seen(), strict=True)}
        model.config = replace(model.config, **seen)  # type: ignore[arg-type]
        if model.config.start_token:  # The engines take the token's choice from the config.
            image_size = self.held_out.select(slice(1)).to(self.device).image_size.view(2)
            x, y = (evaluate.predicted_start(model, image_size) / image_size).tolist()
            model.config = replace(model.config, start=(x, y))
        episodes = self.calibrate(model, evaluate.play(model, self.held_out, model.config.cache_length))

        metrics: Metrics = {"held_out": self.summary(episodes, model.config)}
        if self.test:
            metrics["test"] = self.summary(evaluate.play(model, self.test, model.config.fixations), model.config)
        if model.config.action != "random" and self.recipe.pretraining.share < 1:
            metrics["policy"] = evaluate.against_random_fixations(model, self.held_out, episodes, self._sample_size())
        return model, metrics

    def summary(self, episodes: evaluate.Episodes, config: Config) -> dict[str, float]:
        return episodes.summary(config)

    def calibrate(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        """Fit the model's last parts to these episodes, and return them as they are after that."""
        if self.recipe.stop.calibrate:
            budget, tolerance = model.config.fixations, self.recipe.stop.tolerance
            thresholds = calibration.calibrate_stop(
                self.stop_examples(held_out, budget), budget, tolerance, self.own_images, self.trusted
            )
            model.config = replace(model.config, thresholds=thresholds)
        return held_out

    def stop_examples(self, held_out: evaluate.Episodes, budget: int) -> evaluate.Episodes:
        """The episodes on which the stop's thresholds are set."""
        return held_out

    def diagnose(self, metrics: Metrics) -> str:
        if not (policy := metrics.get("policy")):
            return ""
        own, random, lost = (policy[key] for key in ("balanced_accuracy", "with_random_fixations", "ending_on_border"))
        fix = f"try --set steps={3 * metrics['steps']}"
        if self.own_images:
            fix += ", or give boxes"
        if lost > 0.5:
            return f"the policy has collapsed: {lost:.0%} of its paths end on the border or off the image; {fix}"
        if own <= random + policy["standard_error"]:
            return f"the policy does no better than random fixations ({own:.1%} against {random:.1%} held out); {fix}"
        return ""

    def _sample_size(self) -> int:
        return min(VALIDATION_EXAMPLES, 16 * self.held_out.chunk)
