"""Each photo's split, and the group that it must not be parted from."""

import re

from fixcore.datasets.discovery import Contents
from fixcore.datasets.path_matching import absolute
from fixcore.datasets.readers.folders import OUTSIDE, is_division
from fixcore.datasets.readers.split_lists import read_split_lists
from fixcore.errors import FixcoreError, UsageError, describe

_ROBOFLOW_VERSION = re.compile(r"([^/]+)\.rf\.\w+\.\w+$")  # Its augmented versions of a photo share this start.
_FEWEST_ORIGINALS = 10  # With fewer such starts, the photos were uploaded under one name.


def split_photos(contents: Contents) -> dict[str, str]:
    """Each photo's split: its table's, or else val or test if any list or folder says so, or else train."""
    listed = _listed(contents)
    lists_all = is_division(listed.values())
    # One file of annotations is no division, whatever it is called.
    by_subset = len({record.subset for records in contents.annotations.values() for record in records}) > 1

    splits = {}
    for photo, place in contents.places.items():
        drawn = contents.annotations.get(photo, [])
        stated = [one for one in contents.table.get(photo, []) if one.split] or [one for one in drawn if one.split]
        votes = [listed.get(photo), place.split, *(one.subset for one in drawn if by_subset)]
        if stated:
            splits[photo] = stated[0].split
            if other := next((one for one in stated if one.split != splits[photo]), None):
                raise FixcoreError(f"{photo} is in one split in {stated[0].where}, and in another in {other.where}")
        elif "val" in votes or "test" in votes:
            splits[photo] = "val" if "val" in votes else "test"
        elif lists_all and photo not in listed:
            contents.left_out[photo] = "in no list of a split"
        elif place.split == OUTSIDE and "train" not in votes:
            contents.left_out[photo] = "in no folder of a split"
        else:
            splits[photo] = "train"
    return splits


def _listed(contents: Contents) -> dict[str, str]:
    """The split of each photo that is in a list of one."""
    listed, for_training = dict[str, str](), None
    for file, members in read_split_lists(contents.split_lists, contents.index, contents.folder).items():
        name = absolute(file).removeprefix(f"{absolute(contents.folder)}/")
        if members:
            contents.left_out.pop(name, None)
        elif name in contents.left_out:
            contents.left_out[name] = "named as a list of a split, but it names none of the images"
        if "train" in members.values():
            for_training = file
        listed |= {photo: split for photo, split in members.items() if listed.get(photo, "train") == "train"}
    if for_training and "train" not in listed.values():
        raise FixcoreError(f"every image in {for_training} is in val or test too: keep one list for each split")
    return listed


def group_photos(contents: Contents) -> dict[str, str]:
    """The group of each photo that has one: by --group, or else by the table's column or by Roboflow's names."""
    photos, expression = contents.photos, contents.options.group
    if not expression:
        matches = (_ROBOFLOW_VERSION.search(photo) for photo in photos if ".rf." in photo)
        versions = {match.string: match[1] for match in matches if match}
        groups = versions if len(set(versions.values())) >= _FEWEST_ORIGINALS else {}
        rows = (contents.table or contents.annotations).items()
        return groups | {photo: record.group for photo, records in rows for record in records if record.group}
    try:
        pattern = re.compile(expression)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"group must be a regular expression: {describe(error)}") from error
    groups = {}
    for photo in photos:
        if match := pattern.search(photo.rpartition("/")[2]) or pattern.search(photo):
            groups[photo] = "/".join(match.groups("")) or match[0]
    if not groups:
        raise UsageError(f"group {expression!r} matches no image's path, such as {photos[0]}")
    return groups
