import numpy as np
import pytest

from fixcore.training.calibration import calibrate, outcome


def test_calibration_trades_only_the_accuracy_that_it_may():
    # 70 easy images, 20 that are sure at the second step, and 10 that are fairly sure of a mistake until the third.
    confidence = np.repeat([[0.99, 0.99, 0.99], [0.3, 0.99, 0.99], [0.8, 0.8, 0.99]], [70, 20, 10], axis=0)
    correct = np.repeat([[True, True, True], [False, True, True], [False, False, True]], [70, 20, 10], axis=0)
    thresholds = np.array(calibrate(confidence, correct, 3, tolerance=0))
    assert (thresholds > 0.8).all() and outcome(confidence, correct, thresholds) == (1, pytest.approx(1.4))


def test_a_looser_tolerance_buys_fewer_fixations():
    rng = np.random.default_rng(0)
    confidence = 1 - 0.9 * np.cumprod(rng.random((4000, 8)), axis=1)
    correct = rng.random((4000, 1)) < confidence
    steps = []
    for tolerance in (0.002, 0.01, 0.05):
        thresholds = np.array(calibrate(confidence, correct, 6, tolerance))
        accuracy, mean = outcome(confidence[:, :6], correct[:, :6], thresholds[:6])
        assert len(thresholds) == 8 and accuracy >= correct[:, 5].mean() - tolerance
        steps.append(mean)
    assert 6 > steps[0] > steps[1] > steps[2]
