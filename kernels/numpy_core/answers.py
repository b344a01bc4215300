"""From episodes to labels, findings and a video's answer, as csrc/core/decision.h, findings.h and tracker.h go."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.kernels.numpy_core.images import CallbackSource, Floats, block_means

Finding = tuple[int, float, float, float, tuple[float, ...]]  # A class, a score, x, y and a box.

PRESENT, NO_EVIDENCE, LARGEST_LOG_SIDE = 0.5, -1000.0, 8.0
MEMORY, TO_ARRIVE, TO_CHANGE = 20, 3, 5  # In frames.
MOST_BLOCKS, CUT, NOISE = 32, 0.2, 1 / 255


class Path(NamedTuple):
    beliefs: Floats
    fixations: Floats
    detections: Floats | None
    extent: tuple[float, float]
    window: tuple[float, float]


def present_classes(probs: Floats, background: int) -> list[int]:
    return [i for i in np.argsort(-probs, kind="stable").tolist() if i != background and probs[i] >= PRESENT]


def best_class(probs: Floats, multilabel: bool, background: int) -> int:
    if not multilabel or background < 0:
        return int(probs.argmax())
    return [*present_classes(probs, background), background][0]


def best_classes(probs: Floats, multilabel: bool, background: int) -> NDArray[np.int64]:
    return np.array([best_class(row, multilabel, background) for row in probs], np.int64)


def findings(path: Path, classes: int, multilabel: bool, background: int) -> list[Finding]:
    return _findings_of(path, path.beliefs[-1], multilabel, background)


def _subjects(probs: Floats, multilabel: bool, background: int) -> list[int]:
    if multilabel:
        return present_classes(probs, background)
    return [] if probs.argmax() == background else [int(probs.argmax())]


def _findings_of(path: Path, probs: Floats, multilabel: bool, background: int) -> list[Finding]:
    named, window = _subjects(probs, multilabel, background), np.array(path.window)

    def finding(label: int, score: float, middle: Floats, sides: NDArray[Any]) -> Finding:
        x, y, *box = np.clip([middle, middle - sides / 2, middle + sides / 2], 0, path.extent).ravel().tolist()
        return label, float(score), x, y, tuple(box)

    if path.detections is None:  # Each label has the glimpse that raised its probability most.
        steps = np.diff(path.beliefs, axis=0, prepend=1 / len(probs)).argmax(axis=0)
        return [finding(label, probs[label], path.fixations[steps[label]], window) for label in named]

    evidence, shifts, log_sides = np.split(path.detections, [len(probs), len(probs) + 2], axis=1)
    middles, sides = path.fixations + shifts * window, np.exp(log_sides.clip(max=LARGEST_LOG_SIDE)) * window
    found = []
    for label in sorted(named):
        steps = np.argsort(-evidence[:, label], kind="stable")
        for rank, step in enumerate(steps[evidence[steps, label] > NO_EVIDENCE]):
            own, stronger = evidence[step, label], steps[:rank]
            is_clear = own >= max(evidence[step].max(), 0)
            in_view = (abs(middles[stronger] - path.fixations[step]) < (sides[stronger] + window) / 2).all(axis=1)
            if rank == 0 or (is_clear and not in_view.any()):
                found.append((own, finding(label, np.exp(-np.logaddexp(0, -own)), middles[step], sides[step])))
    return [one for _, one in sorted(found, key=lambda pair: -pair[0])]


class Tracker:
    """It gives no place to look at first, since `model.onnx` plays a whole episode on each frame."""

    def __init__(self, classes: int, multilabel: bool, background: int) -> None:
        self._labels = multilabel, background
        self._mean = self._dissent = np.zeros(classes, np.float32)
        self._dissenters, self._was_quiet = 0, False
        self._findings: list[Finding] = []
        self._scene = self._next_scene = (0, 0), np.empty(0, np.float32)  # A size, and blocks less their mean.

    def followed(self) -> Floats:
        return np.full(2, np.nan, np.float32)

    def begin(self, frame: NDArray[Any] | CallbackSource) -> Floats:
        size = frame.size if isinstance(frame, CallbackSource) else (frame.shape[1], frame.shape[0])
        block = 1 << ((max(size) - 1) // MOST_BLOCKS).bit_length()
        if isinstance(frame, CallbackSource):
            blocks = block_means(frame.read(0, 0, *frame.size, block), 1)
        else:
            blocks = block_means(frame, block)
        self._next_scene = size, blocks - blocks.mean(axis=(0, 1))
        return self.followed()

    def finish(self, path: Path) -> tuple[Floats, list[Finding]]:
        probs, before, starts = path.beliefs[-1], self._mean, self._is_cut()
        self._scene = self._next_scene
        if starts:
            self._mean, self._dissenters = probs, 0
        else:
            self._add(probs)
        if starts or _findings_of(path, probs, *self._labels) or not self._agree(self._mean, before):
            self._findings = _findings_of(path, self._mean, *self._labels)
        return self._mean.copy(), self._findings

    def _add(self, probs: Floats) -> None:
        is_empty = not _subjects(self._mean, *self._labels)
        self._mean = self._mean + (probs - self._mean) / MEMORY
        if self._agree(self._mean, probs):
            if not is_empty or self._was_quiet:
                self._dissenters = 0
            self._was_quiet = True
            return
        self._dissenters, self._was_quiet = self._dissenters + 1, False
        self._dissent = self._dissent + (probs - self._dissent) / self._dissenters
        if self._dissenters >= (TO_ARRIVE if is_empty else TO_CHANGE):
            self._mean, self._dissenters = self._dissent, 0

    def _agree(self, probs: Floats, others: Floats) -> bool:
        return set(_subjects(probs, *self._labels)) == set(_subjects(others, *self._labels))

    def _is_cut(self) -> bool:
        (size, before), (next_size, now) = self._scene, self._next_scene
        if size != next_size or before.shape != now.shape:
            return True
        return bool(abs(now - before).mean() > CUT * (abs(now) + abs(before)).mean() / 2 + NOISE)
