import numpy as np
import pytest
import torch

from fixcore.training.evaluate import Episodes, calibrate_stop


def episodes(confidence, correct):
    """Of ten classes, where the true one is 0."""
    beliefs = torch.tensor((1 - confidence) / 9)[..., None].repeat(1, 1, 10)
    beliefs.scatter_(2, torch.tensor(~correct).long()[..., None], torch.tensor(confidence)[..., None])
    return Episodes(torch.zeros(len(beliefs), dtype=torch.int64), beliefs.log(), torch.zeros(confidence.shape))


def test_calibration_trades_only_the_accuracy_that_it_may():
    # 70 easy images, 20 that are sure at the second step, and 10 that are fairly sure of a mistake until the third.
    confidence = np.repeat([[0.99, 0.99, 0.99], [0.3, 0.99, 0.99], [0.8, 0.8, 0.99]], [70, 20, 10], axis=0)
    correct = np.repeat([[True, True, True], [False, True, True], [False, False, True]], [70, 20, 10], axis=0)
    thresholds = calibrate_stop(played := episodes(confidence, correct), 3, tolerance=0)
    right, fixations = played.stopped(3, thresholds)
    assert min(thresholds) > 0.8 and right.all() and fixations.mean() == pytest.approx(1.4)


def test_a_looser_tolerance_buys_fewer_fixations():
    rng = np.random.default_rng(0)
    confidence = 1 - 0.9 * np.cumprod(rng.random((4000, 8)), axis=1)
    correct = rng.random((4000, 1)) < confidence
    steps = []
    for tolerance in (0.002, 0.01, 0.05):
        thresholds = calibrate_stop(played := episodes(confidence, correct), 6, tolerance)
        accuracy, mean = map(np.mean, played.stopped(6, thresholds))
        assert len(thresholds) == 8 and accuracy >= correct[:, 5].mean() - tolerance
        steps.append(mean)
    assert 6 > steps[0] > steps[1] > steps[2]
