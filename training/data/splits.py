"""Holding images out, with all that would flatter their score: their copies, and the other photos of their group."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from fixcore.datasets.copies import merged
from fixcore.errors import FixcoreError
from fixcore.training.data.sample import Sample

HELD_OUT_SHARE, HELD_OUT_ENOUGH = 0.15, 1000


def held_out_share(count: int) -> float:
    return min(HELD_OUT_SHARE, HELD_OUT_ENOUGH / count)


def hold_out_with_copies(
    samples: Sequence[Sample],
    classes: Sequence[str],
    copies: Sequence[Sequence[str]],
    before: Collection[str],
    report: Callable[[str], None],
) -> tuple[list[Sample], list[Sample]]:
    """As `hold_out`, after giving one group to the samples in each set of `copies`, which are their ids."""
    stated, by_group = {sample: sample.group for sample in samples}, defaultdict(list)
    for sample in samples:
        by_group[sample.group].append(sample.id)
    by_group.pop("", None)
    joined = {name: names[0] for names in merged([*by_group.values(), *copies]) for name in names}
    for sample in samples:
        sample.group = joined.get(sample.id, "")
    try:
        return hold_out(samples, classes, before)
    except FixcoreError:
        for sample in samples:
            sample.group = stated[sample]
        parts = hold_out(samples, classes, before)
        report("Warning: a class has too few different photos to hold one out, so its held-out score is too good.")
        return parts


def hold_out(
    samples: Sequence[Sample], classes: Sequence[str], before: Collection[str] = ()
) -> tuple[list[Sample], list[Sample]]:
    """The samples to learn from, and the last of each class with all of their groups.

    Neighbouring files are often near-duplicates, so a random part would flatter the model. Given the ids that were
    held out `before`, it takes those, and adds only what a class needs to have one.
    """
    share = held_out_share(len(samples))
    members, by_class = defaultdict(list), defaultdict(list)
    for sample in samples:
        members[sample.group or sample].append(sample)
        for name in sample.labels:
            by_class[name].append(sample)
    held: set[Sample] = set()
    counts: Counter[str] = Counter()

    def take(sample: Sample) -> None:
        """Its group, unless that would leave a class nothing to learn from."""
        if group := members.pop(sample.group or sample, None):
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
            grouped = any(sample.group for sample in by_class[name])
            why = "its images must be in two groups or more" if grouped else "it needs more images"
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
