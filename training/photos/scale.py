"""Choosing the scale at which photos are read, from the teacher's skill or from the boxes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fixcore.training.data.sample import Sample
from fixcore.training.photos.head import LEARNED

NARROW, WIDE = 64, 96  # The sizes of a pretrained encoder's glimpse.
FIRST_AREA = 2**18  # The first scale that is tried has at most these pixels,
LEAST_AREA, MOST_AREA = 2**13, 2**22  # and no other has fewer or more than these.
MOST_FACTOR = 64
PERFECT = 0.9  # A skill that leaves nothing to gain.
NEGLIGIBLE = 0.01  # A loss of skill.
RISING = 1.25  # A skill that grew so many times with the last doubling of the size may grow again.
BOX_MARGIN = 1.5  # A glimpse is at least so many times as wide as the usual box.


def median_area(samples: Sequence[Sample]) -> float:
    return float(np.median([math.prod(sample.size) for sample in samples]))


def first_factor(area: float) -> int:
    return 2 ** int(np.clip(math.ceil(math.log(area / FIRST_AREA, 4)), 0, math.log2(MOST_FACTOR)))


def best_factor(area: float, skill: Callable[[int], float]) -> int:
    """The factor by which to shrink photos of this area. `skill` is slow, so it is asked about few factors.

    Halve the size while that clearly gains, or costs nothing. Or else double it, while that promises a gain.
    """
    first = best = first_factor(area)
    skills = {first: skill(first)}
    while best < MOST_FACTOR and area / best**2 >= 4 * LEAST_AREA:
        skills[2 * best] = skill(2 * best)
        gains = skills[2 * best] >= skills[best] + LEARNED
        costs_nothing = skills[2 * best] >= max(skills[first] - NEGLIGIBLE, PERFECT)
        if not (gains or costs_nothing):
            break
        best *= 2
    if best > first:
        return best

    finest = first
    while finest > 1 and 4 * area / finest**2 <= MOST_AREA:
        rising = skills[finest] < PERFECT and skills[finest] > RISING * skills.get(2 * finest, math.inf)
        if not (rising or skills[finest] < 2 * LEARNED):
            break
        finest //= 2
        skills[finest] = skill(finest)
        if skills[finest] > skills[best] + LEARNED:
            best = finest
    return best


def retina_for_boxes(samples: Sequence[Sample]) -> tuple[int, int]:
    """The factor and the size of the narrowest glimpse that takes in the usual photo's largest box."""
    sides = [max(max(box.x1 - box.x0, box.y1 - box.y0) for box in one.boxes) for one in samples if one.boxes]
    needed, factor = BOX_MARGIN * np.median(sides), 1
    while factor < MOST_FACTOR and factor * WIDE < needed:
        factor *= 2
    return factor, NARROW if factor * NARROW >= needed else WIDE
