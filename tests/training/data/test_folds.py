"""Folds for cross-validation."""

from collections import defaultdict

from fixcore.training.data.folds import FOLDS, with_folds
from fixcore.training.data.image_folder import open_dataset

from helpers import noise


def folds_by(key, groups):
    """Of 48 images of two classes, with the group that `groups` gives each one's number."""
    samples = open_dataset((noise(48, 8, 8), "ab" * 24)).samples
    for i, sample in enumerate(samples):
        sample.group = groups(i)
    found = defaultdict(set)
    for sample, fold in zip(*with_folds(samples), strict=True):
        found[getattr(sample, key)].add(int(fold))
    return list(found.values())


def test_a_group_stays_in_one_fold_though_its_images_lie_apart_and_differ_in_class():
    assert [len(folds) for folds in folds_by("group", lambda i: f"part {i % 7}")] == [1] * 7
    assert folds_by("labels", lambda i: f"part {i % 7}") == [set(range(FOLDS))] * 2


def test_a_class_of_one_group_is_still_in_every_fold():
    assert folds_by("labels", lambda i: "only" if i % 2 else "") == [set(range(FOLDS))] * 2
