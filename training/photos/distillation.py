"""A small model of photos, which learns from a large one that was trained first."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.training.checkpoint import RunFolder
from fixcore.training.photos.batches import Glimpses
from fixcore.training.photos.judge import Judge
from fixcore.training.photos.task import Photos, PhotoTask

LARGE_FOLDER = "large"  # In the run's.
SOFTENING = 2.0  # The temperature of the large model's evidence.
EVIDENCE_WEIGHT, TOKEN_WEIGHT = 4.0, 4.0


class DistillationTask(PhotoTask):
    """The large model judges the candidates, and gives each glimpse its evidence and its token as targets."""

    def setup(self, folder: Path) -> None:
        super().setup(folder)
        run = RunFolder(folder / LARGE_FOLDER, resume=True)
        assert run.recipe
        large = PhotoTask(run.recipe, Photos(self.data, None), self.device)
        large.setup(run.path)
        run.restore(large.to(self.device), [])
        self.large, self.readout, self.skills = large.judge(large.plain_model()), large.readout, large.skills
        self._its_candidates = large.candidates
        self.to_large = nn.Linear(self.recipe.model.width, run.recipe.model.width)

    def first_candidates(self) -> dict[str, Tensor]:
        return self._its_candidates

    def scorer(self, own: Judge) -> Judge:
        return self.large

    def token_losses(self, tokens: Tensor, glimpses: Glimpses) -> dict[str, Tensor]:
        with torch.no_grad():
            wanted = self.large.tokens(glimpses.windows).unflatten(0, tokens.shape[:2])
            beliefs = _softened(self.large.evidence(wanted)).softmax(dim=2)
        guessed = _softened(self.judge(self.model).evidence(tokens)).log_softmax(dim=2)
        terms = {
            "evidence": EVIDENCE_WEIGHT * -(beliefs * guessed).sum(dim=2).mean(),
            "tokens": TOKEN_WEIGHT * F.mse_loss(self.to_large(tokens).float(), wanted.float()),
        }
        return terms | super().token_losses(tokens, glimpses)


def _softened(evidence: Tensor) -> Tensor:
    """The logits of each class, and last that of nothing."""
    return F.pad(evidence, (0, 1)) / SOFTENING
