"""Classifying a user's photos, with a teacher to show where to look and what is there."""

import shlex
from dataclasses import replace
from pathlib import Path

import torch

from fixcore._utils.schema import parse
from fixcore.nn import Model
from fixcore.training import evaluate
from fixcore.training.autoconfig import describe_choices
from fixcore.training.clock import Clock
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.sampling import fixed_images
from fixcore.training.data.splits import thin_out
from fixcore.training.objectives import StepContext, StepOutput
from fixcore.training.objectives.distill import distill
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Metrics
from fixcore.training.tasks.images import ImageTask
from fixcore.training.teacher.head import LEARNED
from fixcore.training.teacher.preparation import clear, load_findings, prepare_teacher, readout_of
from fixcore.training.teacher.student import AuxiliaryHeads, add_batch_norms, fold_batch_norms
from fixcore.training.teacher.targets import Views, ViewSampler, target_file

RANDOM = "with_random_fixations"
STOP_EXAMPLES = 500
BEHIND = 0.1  # A model that is this far below its teacher is worth a warning.


class DistillationTask(ImageTask):
    keeps_best = False  # It does not overfit as it goes on, so choosing by a few held-out images would only add noise.
    trusted = 0.93  # Its targets are soft, so it is seldom surer than this.

    def prepare(self, folder: Path, clock: Clock) -> None:
        prepare_teacher(folder / "teacher", self.recipe, self.data, self.device, clock)
        findings = load_findings(folder / "teacher")
        for line in describe_choices(parse(Recipe, findings["recipe"])):
            clock.report(line)
        for name in (self.data.classes[i] for i in readout_of(findings).featureless):
            if name != self.recipe.model.background:
                clock.report(
                    f"The teacher knows {name} only by the lack of the other classes."
                    f" If it means that there is nothing to find, train with --background {shlex.quote(name)}."
                )
        if (taught := sum(target_file(folder / "teacher", one).exists() for one in self.data.train)) < self.examples:
            clock.report(f"The teacher saw only {taught:,} of {self.examples:,} images, and the rest are left out.")

    def setup(self, folder: Path) -> None:
        self.folder = folder / "teacher"
        self.findings = load_findings(self.folder)
        self.recipe, self.readout = parse(Recipe, self.findings["recipe"]), readout_of(self.findings)
        self.model = add_batch_norms(Model(self.recipe.model))
        self.heads = AuxiliaryHeads(self.model, components=len(self.findings["components"][1]))
        taught = [sample for sample in self.data.train if target_file(self.folder, sample).exists()]
        self.batches = RandomBatches(ViewSampler(self.folder, taught, self.recipe).draw, self.recipe.batch_size)

    def training_step(self, batch: Views, context: StepContext) -> StepOutput:  # type: ignore[override]
        return distill(self.model, self.heads, self.readout, batch, context)

    def plain_model(self) -> Model:
        return fold_batch_norms(self.model)

    def stop_examples(self, model: Model, held_out: evaluate.Episodes) -> evaluate.Episodes:
        """An early answer counts as right if it is the one that all the fixations give.

        That needs no label, so the training images can stand beside the few that are held out.
        """
        samples = thin_out(self.data.samples, self.data.classes, STOP_EXAMPLES)
        episodes = evaluate.play(model, fixed_images(self.data, samples), model.config.cache_length)
        last = episodes.logits[:, model.config.fixations - 1]
        return replace(episodes, labels=(last >= 0).float() if model.config.multilabel else last.argmax(dim=1))

    def seconds_to_finish(self, model: Model) -> float:
        return 1.5 * super().seconds_to_finish(model)

    @torch.no_grad()
    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        model, metrics = super().finish(model, steps)
        metrics["teacher"], metrics["report"] = self.findings["figures"] | {"skills": self.findings["skills"]}, {}
        if self.test:
            metrics["test_policy"] = evaluate.against_random_fixations(model, self.test, self._sample_size())
        key, name = _headline(model.config.multilabel)
        for split, policy, title in (("held_out", "policy", "held-out"), ("test", "test_policy", "val/")):
            if teacher := metrics["teacher"].get(split):
                scored, total = teacher["images"], len(self.data.val if split == "test" else self.data.held_out)
                metrics["report"][f"{title}, {name}"] = (
                    f"model {metrics[split][key]:.1%}, teacher {teacher[key]:.1%}"
                    + ("" if scored == total else f" (on only {scored} of the {total} images)")
                    + ("" if model.config.multilabel else f", random fixations {metrics[policy][RANDOM]:.1%}")
                )
        clear(self.folder)
        return model, metrics

    def diagnose(self, metrics: Metrics) -> str:
        config, skills, key = self.recipe.model, metrics["teacher"]["skills"], _headline(self.data.multilabel)[0]
        if max(skills.values()) < LEARNED:
            finer = f"if what decides is only a few pixels, try --set model.glimpse_pool={min(skills) // 2}; or "
            return (
                "the teacher itself did no better than a guess in cross-validation, so the model had nothing to learn"
                f" from. Check the labels; {finer * (min(skills) > 1)}mark the subjects in 50 images, as --annotations"
            )
        own, teacher = metrics["held_out"][key], metrics["teacher"]["held_out"].get(key, 0)
        if own < teacher - BEHIND - metrics["policy"]["standard_error"]:
            wider = " --set model.scales=2" if config.scales == 1 else ""
            return (
                f"the model is far behind its teacher ({own:.1%} against {teacher:.1%} held out):"
                f" try --set steps={3 * metrics['steps']}{wider}"
            )
        return ""


def _headline(multilabel: bool) -> tuple[str, str]:
    key = "mean_average_precision" if multilabel else "balanced_accuracy"
    return key, key.replace("_", " ")
