"""The worst mistakes of an evaluation, and a sheet that shows a variety of them."""

import bisect
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.evaluation.localisation import reached
from fixcore.evaluation.scores import Case
from fixcore.io.loading import open_source
from fixcore.io.pixels import to_uint8
from fixcore.io.sources import read_thumbnail
from fixcore.plot import draw_retina, stack
from fixcore.predictor import Predictor
from fixcore.results import Prediction

SHOWN, KEPT = 12, 100  # Mistakes.
ALIKE = 0.95  # The correlation between two thumbnails from which they count as one scene.
LEGEND = (
    "Red: the path of the fixations, from the dot to the ring. Yellow: the true boxes, if there are any.",
    "Beside each image are its glimpses, as the model got them.",
    "",
)


class Mistake(NamedTuple):
    support: float  # The probability of the truth. With several labels, in the class that was most wrong.
    case: Case
    summary: dict[str, Any]


class Mistakes:
    """Keeps no decoded file: those that are drawn are read again."""

    def __init__(self, predictor: Predictor, options: dict[str, Any]) -> None:
        self._predictor, self._options = predictor, options
        self._kept: list[Mistake] = []

    def add(self, case: Case, prediction: Prediction) -> None:
        config, probs, labels = self._predictor.config, prediction.probs, list(case.labels)
        support = float(probs[labels].min())
        if config.multilabel:
            support = min(support, float(1 - np.delete(probs, labels).max(initial=0)))
        if len(self._kept) == KEPT and support >= self._kept[-1].support:
            return
        summary: dict[str, Any] = {"path": case.name, "truth": "|".join(config.classes[i] for i in labels)}
        summary |= {key: prediction.to_dict()[key] for key in ("label", "labels", "score", "fixations")}
        summary["in_view"] = reached(prediction, case.boxes)[1] if case.boxes else None
        if isinstance(case.image, np.ndarray):  # A view would keep its whole batch.
            case = case._replace(image=case.image.copy())
        bisect.insort(self._kept, Mistake(support, case, summary), key=lambda one: one.support)
        del self._kept[KEPT:]

    def worst(self) -> list[dict[str, Any]]:
        return [mistake.summary for mistake in self._kept[:SHOWN]]

    def varied(self) -> list[Mistake]:
        """The worst of each kind of confusion, then the second worst of each and so on, but no scene twice."""
        counts: Counter[tuple[str, str]] = Counter()
        ranked = []
        for mistake in self._kept:
            kind = mistake.summary["truth"], answer_of(mistake.summary)
            counts[kind] += 1
            ranked.append((counts[kind], kind, mistake))
        chosen: list[tuple[tuple[str, str], NDArray[np.float64], Mistake]] = []
        for _, kind, mistake in sorted(ranked, key=lambda entry: entry[0]):
            look = _scene_vector(mistake.case.image)
            if not any(kind == its_kind and look @ its_look > ALIKE for its_kind, its_look, _ in chosen):
                chosen.append((kind, look, mistake))
            if len(chosen) == SHOWN:
                break
        return [mistake for *_, mistake in chosen]

    def sheet(self) -> Image.Image:
        rows = [(_caption(mistake.summary), self._figure(mistake.case)) for mistake in self.varied()]
        heading = LEGEND if rows else ["No mistakes."]
        return stack([*((line, None) for line in heading), *rows])

    def _figure(self, case: Case) -> Image.Image:
        prediction = self._predictor(case.image, start=case.start, **self._options)
        fixations, corners = prediction.fixations, np.array([box[:4] for box in case.boxes], np.float32).reshape(-1, 2)
        if placement := prediction._placement:
            fixations, corners = placement.inward(fixations), placement.inward(corners)
        return draw_retina(prediction._source(), fixations, self._predictor.config, False, corners)


def answer_of(summary: dict[str, Any]) -> str:
    return "|".join(sorted(summary["labels"])) or summary["label"]


def _caption(summary: dict[str, Any]) -> str:
    cause = {True: "; it saw a true box", False: "; it did not look at a true box", None: ""}[summary["in_view"]]
    return f"{summary['path']}: {summary['truth']}, taken for {answer_of(summary)} ({summary['score']:.0%}){cause}"


def _scene_vector(image: Any) -> NDArray[np.float64]:
    """A unit vector of a small thumbnail, which exposure does not change."""
    source = open_source(image)
    pixels = read_thumbnail(source, 1 << max(0, max(source.size).bit_length() - 8))  # Under 256 pixels a side.
    small = Image.fromarray(to_uint8(pixels).mean(axis=2, dtype=np.float32)).resize((32, 32), Image.Resampling.BOX)
    values = np.array(small, np.float64).ravel()
    values -= values.mean()
    return values / (np.linalg.norm(values) or 1)
