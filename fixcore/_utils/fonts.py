"""Drawing users' text. Pillow's own font has little beyond ASCII."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from PIL import ImageFont

from fixcore._utils.text import plain

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SIZE = 14
# Pillow looks for these in the font folders of Linux, macOS and Windows.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc")


def typeset(text: str) -> tuple[str, Font]:
    """The text, and the font that has most of its letters. Those that it lacks are spelled out, as in \\u732b."""
    text = plain(text)
    font = max(_fonts(), key=lambda font: sum(_has(font, letter) for letter in text))
    return "".join(letter if _has(font, letter) else ascii(letter)[1:-1] for letter in text), font


@cache
def _fonts() -> list[Font]:
    names, fonts = list(_SYSTEM_FONTS), list[Font]()
    if (matplotlib := find_spec("matplotlib")) and matplotlib.origin:  # Importing it would take a second.
        names.insert(0, matplotlib.origin.replace("__init__.py", "mpl-data/fonts/ttf/DejaVuSans.ttf"))
    for name in names:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, SIZE))
    return [*fonts, ImageFont.load_default(SIZE)]


@cache
def _has(font: Font, letter: str) -> bool:
    """Whether a font draws a letter otherwise than U+FFFF, which no font has."""
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask("\uffff"))
