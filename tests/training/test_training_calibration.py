import numpy as np
import pytest
import torch

from fixcore.training.calibration import calibrate_stop, fit_familiarity, label_shifts
from fixcore.training.evaluate import Episodes


def episodes(confidence, correct):
    """Of ten classes, where the true one is 0."""
    beliefs = torch.tensor((1 - confidence) / 9)[..., None].repeat(1, 1, 10)
    beliefs.scatter_(2, torch.tensor(~correct).long()[..., None], torch.tensor(confidence)[..., None])
    return Episodes(torch.zeros(len(beliefs), dtype=torch.int64), beliefs.log(), torch.zeros(confidence.shape), None)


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


def test_with_several_labels_an_episode_goes_on_while_any_class_is_in_doubt():
    beliefs = torch.tensor([[[0.99, 0.4], [0.99, 0.95]], [[0.02, 0.95], [0.6, 0.95]]])
    played = Episodes(torch.tensor([[1.0, 1.0], [0.0, 1.0]]), beliefs.logit(), torch.zeros(2, 2), None)
    assert played.correct.tolist() == [[False, True], [True, False]]
    np.testing.assert_equal(played.stopped(2, (0.9, 0.9)), ([True, True], [2, 1]))


def test_label_shifts_undo_each_classes_bias():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 3)
    shifts = label_shifts(logits + torch.tensor([2.0, 0.0, -1.0]), logits.sigmoid().bernoulli())
    torch.testing.assert_close(shifts, torch.tensor([-2.0, 0.0, 1.0]), atol=0.1, rtol=0)


@pytest.mark.parametrize(("count", "strangers"), [(30, 0.5), (300, 0.15)])
def test_familiarity_passes_new_features_of_the_same_kind_and_few_others(count, strangers):
    torch.manual_seed(0)
    mixing, other = torch.randn(2, 6, 64)

    def features(count, mixing=mixing):
        return torch.nn.functional.pad((torch.randn(count, 6) @ mixing + 0.1 * torch.randn(count, 64)).relu(), (0, 2))

    weight, bias = fit_familiarity(features(count), features(count // 6), torch.ones(2, 66))
    familiar = [
        ((each @ weight.T + bias).square().sum(dim=1) <= 1).float().mean()
        for each in (features(2000), features(2000, other))
    ]
    assert familiar[0] > 0.97 and familiar[1] < strangers


def test_noise_is_unfamiliar_though_it_is_nearer_than_some_new_images():
    torch.manual_seed(0)
    noise, new = 8 * torch.eye(80)[:1] + 0.1 * torch.randn(40, 80), torch.randn(1000, 80)
    weight, bias = fit_familiarity(torch.randn(400, 80), torch.randn(60, 80), noise[:20])
    passed = [((each @ weight.T + bias).norm(dim=1) <= 1).float().mean() for each in (new, noise[20:])]
    assert noise.norm(dim=1).max() < new.norm(dim=1).median() and passed[0] > 0.97 and passed[1] == 0


def test_familiarity_can_be_fitted_to_features_that_never_vary():
    weight, bias = fit_familiarity(torch.ones(2, 5), torch.ones(2, 5), torch.zeros(2, 5))
    assert (weight @ torch.ones(5) + bias).norm() < 0.1 and (weight @ torch.zeros(5) + bias).norm() > 1
