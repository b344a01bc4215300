"""A sheet of pictures: for each class, the glimpses that most convinced the model, and its worst mistakes."""

import io
from collections.abc import Iterator

import torch
from PIL import Image
from torch import Tensor

from fixcore.config import Config
from fixcore.plot import GAP, PANEL, draw_glimpse, draw_retina, stack
from fixcore.training.photos.judge import Looks

MOST_CLASSES, GLIMPSES, MISTAKES = 30, 8, 2

Row = tuple[str, Image.Image | None]


def draw_sheet(config: Config, held_out: Looks, beliefs: Tensor) -> bytes:
    """A PNG file, from the held-out photos and the model's (N, classes) beliefs about them."""
    rows: list[Row] = []
    for index, name in enumerate(config.classes[:MOST_CLASSES]):
        if held_out.present[:, index].any():
            rows += _convincing(config, held_out, index, name)
            rows += _mistakes(config, held_out, beliefs, index, name)
    if len(config.classes) > MOST_CLASSES:
        rows.append((f"Only the first {MOST_CLASSES} classes are shown.", None))
    stack(rows).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _convincing(config: Config, looks: Looks, index: int, name: str) -> Iterator[Row]:
    if name == config.background:  # It has no evidence of its own.
        return
    strength, steps = looks.evidence[:, 0, : config.fixations, index].max(dim=1)
    photos = [row for row in strength.argsort(descending=True).tolist() if looks.present[row, index]][:GLIMPSES]
    strip = Image.new("RGB", (GAP + len(photos) * (PANEL + GAP), PANEL + 2 * GAP), "white")
    for place, row in enumerate(photos):
        if source := looks.samples[row].source_if_readable():
            glimpse = draw_glimpse(source, looks.points[row, steps[row]].numpy(), config)
            strip.paste(glimpse, (GAP + place * (PANEL + GAP), GAP))
    yield f"{name}: the glimpses that most convinced it, each from another held-out photo", strip


def _mistakes(config: Config, looks: Looks, beliefs: Tensor, index: int, name: str) -> Iterator[Row]:
    missed = beliefs[:, index] < 0.5 if config.multilabel else beliefs.argmax(dim=1) != index
    wrong = [row for row in beliefs[:, index].argsort().tolist() if looks.present[row, index] and missed[row]]
    for row in wrong[:MISTAKES]:
        if source := looks.samples[row].source_if_readable():
            answer = int(beliefs[row].argmax())
            strength = looks.evidence[row, 0, : config.fixations].amax(dim=1)
            steps = torch.argsort(strength, descending=True)[: GLIMPSES - 1]
            caption = (
                f"{name}, taken for {config.classes[answer]} ({beliefs[row, answer]:.0%}): {looks.samples[row].id}"
            )
            boxes = [box[:4] for box in looks.samples[row].boxes]
            yield caption, draw_retina(source, looks.points[row, steps].numpy(), config, False, boxes)
