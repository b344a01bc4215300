"""Text for people."""

import sys


def plain(text: object) -> str:
    """Text from files and their names, with nothing in it that a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(text: object) -> None:
    """Report progress, which is kept apart from results."""
    print(plain(text), file=sys.stderr)
