"""Training a model of photos: the overview and the encoder in rounds, and then the decoder."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Generator, Tensor, nn

from fixcore._utils.files import write_files
from fixcore.config import BOX_NUMBERS, Config
from fixcore.errors import FixcoreError
from fixcore.graph import map_strides
from fixcore.kernels._native import NO_EVIDENCE
from fixcore.nn import Model
from fixcore.training import distributed, evaluate, pretrained
from fixcore.training.checkpoint import SHEET_FILE
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.splits import thin_out
from fixcore.training.own_images import OwnImages
from fixcore.training.photos import candidates, decoder, losses, norms, scenery, sheet, warm_start
from fixcore.training.photos.batches import GLIMPSES, Glimpses, PhotoSampler, Views
from fixcore.training.photos.head import LEARNED
from fixcore.training.photos.judge import Judge
from fixcore.training.photos.readout import Readout, present_classes
from fixcore.training.photos.scale import median_area
from fixcore.training.photos.survey import Survey
from fixcore.training.recipe import Recipe
from fixcore.training.task import Metrics, StepContext, StepOutput, check_batch

ROUNDS = (0.2, 0.45, 0.7)  # The shares of the run after which the candidates are found and judged again.
UPDATE_DECODER_PHOTOS = 200
FIRST_EVIDENCE = -2.0  # Most glimpses show nothing.
FROZEN_STRIDE = 4  # A pretrained encoder's stages down to this stride stay as they are, which halves a step's cost.
FINE_TUNING, HEADS = 1 / 12, 1 / 3  # The factors on the rate of its other stages, and of the layers after them.
DECODER_PHOTOS, DECODER_VIEWS = 600, 2
VALIDATION_PHOTOS = 200
HELD_OUT_PASSES = 8  # The time of all that is fitted and measured on the held-out photos, in passes over them.
LOST_SHARE = 0.1  # Of the training photos, which may vanish while the run goes on.
# The time that these take, in a glimpse's share of a step.
GLIMPSE_COST, OVERVIEW_PIXEL_COST, DECODER_STEP_COST = 0.3, 1e-5, 3.0


class Photos(NamedTuple):
    dataset: ImageDataset
    survey: Survey | None  # A run that resumes has what it needs of it in its checkpoint.


class PhotoTask(OwnImages):
    validations = 2  # Its checkpoints are not chosen among, and each pass over the photos is slow.

    def __init__(self, recipe: Recipe, data: Photos, device: torch.device) -> None:
        super().__init__(recipe, data.dataset, device)
        check_batch(recipe, 0)
        config, self.survey = recipe.model, data.survey
        featureless = {*(self.survey.featureless if self.survey else ()), config.background_index} - {-1}
        self.readout = Readout(tuple(sorted(featureless)), config.multilabel)
        self.skills = self.survey.skills if self.survey else {}
        self.candidates: dict[str, Tensor] = {}
        self.rounds = () if recipe.init else ROUNDS  # An update's first candidates are good already.
        self.decoder_photos = UPDATE_DECODER_PHOTOS if recipe.init else DECODER_PHOTOS
        self.round = -1  # That of the candidates.
        self._sampled_round: int | None = None

    def setup(self, folder: Path) -> None:
        config, self.folder = self.recipe.model, folder
        self.model = Model(replace(config, detection_head=True))
        nn.init.constant_(self.model.detection_head.bias, FIRST_EVIDENCE)
        _forget_boxes(self.model)
        norms.add_norms(self.model.overview.convs, range(len(config.overview_convs)))
        if not config.encoder_convs:
            return
        convs, strides = cast(nn.ModuleList, self.model.encoder.convs), map_strides(config.encoder_convs)[1:]
        convs.requires_grad_(False)  # Those that learn are replaced.
        if config.per_scale:  # A pretrained network's features may differ far less between glimpses than from 0.
            self.model.encoder.project = norms.NormedLinear(cast(nn.Linear, self.model.encoder.project))
        if not self.recipe.frozen_encoder:
            least = min(FROZEN_STRIDE, strides[-1] // 2) if self.recipe.pretrained else 0
            norms.add_norms(convs, [i for i, stride in enumerate(strides) if stride > least])

    def start(self, init: str) -> None:
        self.round = 0
        if not init:
            self.candidates = self.first_candidates()
            super().start(init)
            return
        assert self.earlier
        earlier, model = self.earlier.config, self.plain_model()
        model.load_state_dict(pretrained.weights_of_model(model.config, init), strict=False)
        if not any(sample.boxes for sample in self.data.train):  # Nothing would keep them true as the encoder changes.
            _forget_boxes(model)
        new_classes = (set(model.config.classes) - set(earlier.classes)) | self._revive_classes(model, earlier)
        needs_head = bool(new_classes) or not earlier.detection_head
        self.candidates = warm_start.first_candidates(self.judge(model), self.data.train, needs_head)
        for sample in self.data.train:  # The overview has not learned to find the new classes.
            if self.survey and new_classes & set(sample.labels) and sample.id in self.survey.candidates:
                self.candidates[sample.id] = self.survey.candidates[sample.id]
        self.load_plain(model.state_dict())

    def _revive_classes(self, model: Model, earlier: Config) -> set[str]:
        """Of those that had no evidence in the earlier model, the ones that are to have some. The rest stay so."""
        config, revived = model.config, set()
        boxed = {name for sample in self.data.train for name in sample.boxed_labels}
        for index, name in enumerate(config.classes):
            if model.detection_head.bias[index] > NO_EVIDENCE or name == config.background:
                continue
            if config.background or name in boxed or name == earlier.background:
                model.detection_head.bias[index] = FIRST_EVIDENCE
                revived.add(name)
            else:
                self.readout = self.readout._replace(featureless=(*self.readout.featureless, index))
        return revived

    def load_plain(self, weights: dict[str, Tensor]) -> None:
        generator = Generator().manual_seed(self.recipe.seed)
        places = self.candidates or {one.id: candidates.at_random(one, generator) for one in self.data.train}
        batch = PhotoSampler(self.data.train, places, self.recipe).draw(32, generator)
        norms.load_plain(self.model, weights, lambda: self.losses(*batch))

    def first_candidates(self) -> dict[str, Tensor]:
        """A photo that has none yet joins in the second round."""
        config, generator = self.recipe.model, Generator().manual_seed(self.recipe.seed)
        found = dict(self.survey.candidates) if self.survey else {}
        guided = found or any(sample.boxes for sample in self.data.train)
        for sample in self.data.train:
            if sample.id in found:
                continue
            if sample.boxes or sample.labels == (config.background,):
                found[sample.id] = candidates.at_random(sample, generator)
            elif not guided:
                found[sample.id] = candidates.by_contrast(sample, config)
        return found

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("candidates", "round", "skills")} | self.readout._asdict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.candidates, self.round, self.skills = state["candidates"], state["round"], state["skills"]
        self.readout = Readout(state["featureless"], state["multilabel"])

    def rate_factors(self) -> list[tuple[list[nn.Parameter], float]]:
        encoder, heads = self.model.encoder, list(self.model.detection_head.parameters())
        if not self.recipe.pretrained:
            return [(heads, HEADS)]
        heads += [parameter for name, parameter in encoder.named_parameters() if not name.startswith("convs.")]
        return [(list(encoder.get_submodule("convs").parameters()), FINE_TUNING), (heads, HEADS)]

    def dataset(self, share: float) -> RandomBatches:
        if (now := bisect_right(self.rounds, share)) != self.round:
            self.candidates, self.round = distributed.on_main(self.next_candidates), now
        if now != self._sampled_round:
            sampler = PhotoSampler(self.data.train, self.candidates, self.recipe)
            self.batches, self._sampled_round = RandomBatches(sampler.draw, self.recipe.batch_size), now
        return self.batches

    def next_candidates(self) -> dict[str, Tensor]:
        own = self.judge(self.plain_model())
        found = own.next_candidates(self.data.train, self.candidates, self.scorer(own))
        if (lost := sum(sample.lost for sample in self.data.train)) > 1 + LOST_SHARE * len(self.data.train):
            raise FixcoreError(f"{lost:,} of the images can no longer be read: bring them back, and pass --resume")
        return {sample.id: found[sample.id] for sample in self.data.train if not sample.lost}

    def judge(self, model: Model) -> Judge:
        return Judge(model, self.readout, self.recipe)

    def scorer(self, own: Judge) -> Judge:
        """The one that gives the candidates their evidence."""
        return own

    def updates(self, batch: tuple[Glimpses, Views], context: StepContext) -> Iterator[StepOutput]:
        yield StepOutput(f"round {self.round + 1}", self.losses(*batch), {})

    def losses(self, glimpses: Glimpses, views: Views) -> dict[str, Tensor]:
        tokens = self.judge(self.model).tokens(glimpses.windows).unflatten(0, (-1, GLIMPSES))
        return self.token_losses(tokens, glimpses) | losses.overview_losses(self.model, views)

    def token_losses(self, tokens: Tensor, glimpses: Glimpses) -> dict[str, Tensor]:
        terms = losses.encoder_losses(self.judge(self.model).evidence(tokens), glimpses, self.readout)
        return terms | {"boxes": losses.box_loss(self.model.detect(tokens)[..., -BOX_NUMBERS:], glimpses)}

    def plain_model(self) -> Model:
        weights = {name: one.detach().cpu().numpy() for name, one in norms.fold_norms(self.model.state_dict()).items()}
        return Model.from_weights(self.model.config, weights).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def validate(self, model: Model) -> dict[str, float]:
        """By plain pooling, since the decoder learns last."""
        looks = self.judge(model).looks(self.data.held_out[:VALIDATION_PHOTOS])
        logits = decoder.pooled_logits(looks.evidence[:, 0], self.readout)
        return evaluate.Episodes.of_logits(self.data.encode(looks.samples), logits).held_out_figures(balanced=True)

    def other_work(self, share: float) -> float:
        config, data = self.recipe.model, self.data
        photo = (
            config.cache_length * GLIMPSE_COST + OVERVIEW_PIXEL_COST * median_area(data.train) / config.overview_pool**2
        )
        photos: float = len(data.train) * sum(share < begin for begin in self.rounds)
        photos += (DECODER_VIEWS + 1) * min(len(data.train), self.decoder_photos) + 1.5 * len(data.val)
        photos += (HELD_OUT_PASSES + (1 - share) * self.validations) * len(data.held_out)
        return (photos * photo + decoder.STEPS * DECODER_STEP_COST) / (GLIMPSES * self.recipe.batch_size)

    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        for index in self.readout.featureless:  # So that nothing is found for them.
            model.detection_head.weight[index], model.detection_head.bias[index] = 0, 10 * NO_EVIDENCE
        judge = self.judge(model)
        held_out = judge.looks(self.data.held_out)
        trained = judge.looks(thin_out(self.data.train, self.data.classes, self.decoder_photos), DECODER_VIEWS)
        if "model.fixations" in self.recipe.teacher.choose:
            model.config = replace(model.config, fixations=decoder.choose_budget(held_out, self.readout))
        generator = Generator().manual_seed(self.recipe.seed)
        counts = present_classes(self.data.train, model.config.classes).sum(dim=0)
        margins = decoder.rarity_margins(counts, held_out, self.readout)
        decoder.fit_decoder(judge, trained, margins, decoder.unsettled(held_out, self.readout), steps, generator)
        decoder.balance_background(model, held_out, self.readout)
        self.trusted = decoder.temper(model, held_out, self.readout)

        config = model.config
        beliefs = model.beliefs(decoder.logits(model, held_out.tokens[:, 0])[:, config.fixations - 1])
        write_files({self.folder / SHEET_FILE: sheet.draw_sheet(config, held_out, beliefs)})
        checks = scenery.check(judge, held_out) | scenery.blur_check(self.data.train, config)
        figures = {"scenery": checks, "teacher": {"skills": self.skills}}
        model, metrics = super().finish(model, steps)
        return model, metrics | figures

    def summary(self, episodes: evaluate.Episodes, config: Config) -> dict[str, float]:
        """Also the score of plain pooling, which the decoder is to match or beat."""
        pooled = replace(episodes, logits=decoder.pooled_logits(episodes.detections[..., :-BOX_NUMBERS], self.readout))
        return episodes.summary(config) | {"pooled": pooled.scores(config, config.fixations)["balanced_accuracy"]}

    def stop_examples(self, held_out: evaluate.Episodes, budget: int) -> evaluate.Episodes:
        """An early answer counts as right if it is the one that all the fixations give, which is less noisy."""
        last = held_out.logits[:, budget - 1]
        return replace(held_out, labels=(last >= 0).float() if self.readout.multilabel else last.argmax(dim=1))

    def diagnose(self, metrics: Metrics) -> str:
        boxed = any(sample.boxes for sample in self.data.train)
        if self.skills and max(self.skills.values()) < LEARNED and not boxed:
            finest = min(self.skills)
            advice = "mark the subjects in 50 images, as --annotations"
            if finest > 1:
                advice = (
                    f"if what decides is only a few pixels, try --set model.glimpse_pool={finest // 2}; or {advice}"
                )
            return f"the teacher itself did no better than a guess in cross-validation. Check the labels; {advice}"
        classes = {name for sample in self.data.held_out for name in sample.labels}
        score, guess = metrics["held_out"]["balanced_accuracy"], 1 / (2 if self.data.multilabel else len(classes))
        if score <= guess + metrics["policy"]["standard_error"]:
            return (
                f"the model does no better than a guess ({score:.0%} against {guess:.0%} held out). Check the labels,"
                " and see in evidence.png whether its glimpses show the subjects"
            )
        return scenery.diagnose(metrics, boxed)


@torch.no_grad()
def _forget_boxes(model: Model) -> None:
    for parameter in model.detection_head.parameters():
        parameter[-BOX_NUMBERS:] = 0
