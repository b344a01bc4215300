"""Which photos are copies of one another, and which belong together."""

import pytest
from annotating import photos, read, said

from fixcore import FixcoreError
from fixcore.datasets.copies import identical_files, merged


def test_only_files_with_the_same_bytes_are_identical(tmp_path):
    long = bytes(20_000)
    files = {
        "a": long,
        "b": long,
        "other end": long[:-1] + b"!",
        "c": b"12",
        "d": b"12",
        "e": b"13",
        "f": b"",
        "g": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert identical_files(tmp_path, [*files, "absent"]) == [["a", "b"], ["c", "d"]]


def test_sets_that_share_a_name_are_joined():
    assert sorted(merged([["a", "b"], ["c", "d"], ["x", "y"], ["d", "b"]])) == [["a", "b", "c", "d"], ["x", "y"]]


@pytest.mark.parametrize(
    ("group", "expected"), [(r"(cam\d)_", ["cam1", "cam2", "cam1"]), (r"day\d", ["day1", "day2", "day2"])]
)
def test_a_group_is_what_the_pattern_finds_in_the_name_or_else_the_path(tmp_path, group, expected):
    photos(tmp_path, "train/a/day1/cam1_1.png", "train/a/day2/cam2_1.png", "val/a/day2/cam1_2.png")
    manifest = read(tmp_path, group=group)
    assert [row.group for row in manifest.rows] == expected
    assert "1 image outside train, such as val/a/day2/cam1_2.png, share a group" in said(manifest)


@pytest.mark.parametrize(("group", "cause"), [("(", "must be a regular expression"), ("cam", "matches no image")])
def test_a_pattern_that_groups_nothing_is_refused(tmp_path, group, cause):
    with pytest.raises(FixcoreError, match=cause):
        read(photos(tmp_path, "a/1.png"), group=group)
