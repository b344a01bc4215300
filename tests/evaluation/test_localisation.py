import numpy as np
import pytest

from fixcore import Finding, Prediction
from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.evaluation.scores import Case, Outcome, Scores

CONFIG = Config(("ant", "bee", "none"), "none")
NEAR, FAR = (10, 10, 30, 30), (100, 100, 120, 120)


def per_class(*images):
    """Each image is its class, its true boxes, and the label and the box of each finding."""
    scores = Scores(CONFIG)
    for label, boxes, found in images:
        beliefs = np.float32([[0.8, 0.1, 0.1]])
        prediction = Prediction(beliefs, np.float32([[20, 20]]), "budget", True, CONFIG, None)
        prediction.findings = [Finding(name, 0.9, (b[0] + b[2]) / 2, (b[1] + b[3]) / 2, b) for name, b in found]
        case = Case("", None, (CONFIG.classes.index(label),), [Box(*box, label) for box in boxes])
        scores.add(Outcome(case, prediction, beliefs, None))
    return {row["class"]: row for row in scores.report()["per_class"]}


@pytest.mark.parametrize(("shift", "inside"), [(18, 1), (19, 0)])
def test_a_point_may_lie_8_pixels_outside_the_box(shift, inside):
    found = [("ant", (10 + shift, 10, 30 + shift, 30))]
    assert per_class(("ant", [NEAR], found))["ant"]["first_finding_in_box"] == inside


def test_each_class_has_its_own_figures():
    rows = per_class(
        ("ant", [NEAR, FAR], [("ant", (10, 10, 30, 20)), ("ant", NEAR)]),  # One box twice, and the other not at all.
        ("bee", [NEAR], [("ant", NEAR)]),
        ("bee", [NEAR], []),
        ("none", [], [("ant", FAR)]),
        ("ant", [], [("ant", FAR)]),  # Without boxes, it may be true.
    )
    keys = "first_finding_in_box", "finding_recall", "finding_precision", "finding_iou"
    assert [rows["ant"][key] for key in keys] == [1, 1 / 2, 1 / 4, 1 / 2]
    assert [rows["bee"][key] for key in keys] == [1 / 2, 0, None, None]
    assert [rows["none"][key] for key in keys] == [None] * 4
