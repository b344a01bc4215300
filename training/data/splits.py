"""Holding images out, and finding those that would flatter the score: copies, and photos of one part or patient."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.training.data.sample import Sample

HELD_OUT_SHARE, HELD_OUT_ENOUGH = 0.15, 1000


def hold_out(
    samples: Sequence[Sample], classes: Sequence[str], groups: dict[Sample, Hashable], before: Collection[str] = ()
) -> tuple[list[Sample], list[Sample]]:
    """The samples to learn from, and the last of each class with all of their groups.

    Neighbouring files are often near-duplicates, so a random part would flatter the model. Given the ids that were
    held out `before`, it takes those, and adds only what a class needs to have one.
    """
    share = min(HELD_OUT_SHARE, HELD_OUT_ENOUGH / len(samples))
    members, by_class = defaultdict(list), defaultdict(list)
    for sample in samples:
        members[groups.get(sample, sample)].append(sample)
        for name in sample.labels:
            by_class[name].append(sample)
    held: set[Sample] = set()
    counts: Counter[str] = Counter()

    def take(sample: Sample) -> None:
        """Its group, unless that would leave a class nothing to learn from."""
        if group := members.pop(groups.get(sample, sample), None):
            more = Counter(name for one in group for name in one.labels)
            if all(counts[name] + count < len(by_class[name]) for name, count in more.items()):
                held.update(group)
                counts.update(more)

    for sample in samples:
        if sample.id in before:
            take(sample)
    for name in sorted(classes, key=lambda name: len(by_class[name])):  # The rare ones have the least choice.
        for sample in reversed(by_class[name]):
            if counts[name] >= (1 if before else math.ceil(share * len(by_class[name]))):
                break
            take(sample)
        if not counts[name]:
            why = "its images must be in two groups or more" if groups else "it needs more images"
            raise FixcoreError(f"nothing of class {name!r} can be held out with some of every class left: {why}")
    return [one for one in samples if one not in held], interleave([one for one in samples if one in held], classes)


def interleave(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """In an order of which every stretch mixes the classes."""
    index, totals, seen = (
        {name: i for i, name in enumerate(classes)},
        Counter(one.labels for one in samples),
        Counter[Hashable](),
    )
    keys = {}
    for sample in samples:
        keys[sample] = seen[sample.labels] / totals[sample.labels], index[sample.labels[0]]
        seen[sample.labels] += 1
    return sorted(samples, key=keys.__getitem__)


def thin_out(samples: Sequence[Sample], classes: Sequence[str], about: int) -> list[Sample]:
    """About so many at most, interleaved. Each class is thinned alone, since a stride over all may meet only one."""
    step, by_labels = math.ceil(len(samples) / about), defaultdict(list)
    for sample in samples:
        by_labels[sample.labels].append(sample)
    kept = {sample for members in by_labels.values() for sample in members[::step]}
    return interleave([sample for sample in samples if sample in kept], classes)


def pattern(group: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(group) if group else None
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"group must be a regular expression: {describe(error)}") from error


def group_keys(
    samples: list[Sample], val: list[Sample], regex: re.Pattern[str] | None, report: Callable[[str], None]
) -> dict[Sample, Hashable]:
    """What `regex` captures, or else matches, in each file's name or else in its path."""
    if regex is None:
        return {}
    matches = {one: regex.search(one.id.rpartition("/")[2]) or regex.search(one.id) for one in samples + val}
    keys: dict[Sample, Hashable] = {one: match.groups() or match[0] for one, match in matches.items() if match}
    if not (own := {keys[sample] for sample in samples if sample in keys}):
        raise UsageError(f"group {regex.pattern!r} matches no training image's path, such as {samples[0].id}")
    report(f"Groups: {len(own):,}, each of which is trained on or held out whole.")
    if alone := [sample.id for sample in samples if sample not in keys]:
        report(f"In no group: {counted(len(alone), 'image')}, such as {alone[0]}")
    if shared := [sample.id for sample in val if keys.get(sample) in own]:
        count = counted(len(shared), "image")
        report(
            f"Warning: val/ has {count} of groups that are in train/ too, such as {shared[0]}, so it flatters the model"
        )
    return keys


def report_duplicates(samples: list[Sample], val: list[Sample], report: Callable[[str], None]) -> None:
    first = {sample.digest: sample for sample in reversed(samples)}
    kinds = {
        "with other labels": [one for one in samples if first[one.digest].labels != one.labels],
        "in val/ of training images, which flatter its score": [one for one in val if one.digest in first],
    }
    for kind, copies in kinds.items():
        if copies:
            example = f"{copies[0].id} is identical to {first[copies[0].digest].id}"
            report(f"Warning: {counted(len(copies), 'duplicate')} {kind}: {example}")
