import numpy as np
import pytest
from PIL import ImageFont

from fixcore import plot
from fixcore._utils import fonts
from fixcore.config import Config
from fixcore.io.sources import ArraySource

from helpers import noise


@pytest.mark.parametrize("mode", ["zeros", "edge"])
def test_a_glimpse_is_drawn_as_the_model_got_it(mode):
    config, pixels = Config(("a", "b"), size=4, convs=(), glimpse_pool=8, padding_mode=mode), noise(60, 90, 3)
    sheet = np.asarray(plot.draw_episode(ArraySource(pixels), np.float32([[7.5, 23.5]]), np.float32([[1, 0]]), config))
    top = plot.GAP + plot.LINE + 133 + plot.GAP
    panel = sheet[top : top + plot.PANEL, plot.GAP : plot.GAP + plot.PANEL]
    window = np.pad(pixels[8:40, :24], [(0, 0), (8, 0), (0, 0)], "edge" if mode == "edge" else "constant")
    grey = window.reshape(4, 8, 4, 8, 3).mean(axis=(1, 3)) @ config.colour_matrix(3)
    assert abs(panel - grey.repeat(50, axis=0).repeat(50, axis=1)).max() <= 0.51


@pytest.mark.parametrize(("one", "other"), [("café", "cafè"), ("кошка", "мышка"), ("猫", "犬")])
def test_names_that_differ_look_different(one, other):
    first, second = (plot.stack([(name, None), ("a line that is wider than both", None)]) for name in (one, other))
    assert first.tobytes() != second.tobytes()


def test_letters_are_drawn_if_a_font_has_them_and_else_spelled_out(monkeypatch):
    assert fonts.typeset("café кошка\x1b")[0] == r"café кошка\x1b"
    monkeypatch.setattr(fonts, "_fonts", lambda: [ImageFont.load_default(14)])
    assert fonts.typeset("a кот")[0] == r"a \u043a\u043e\u0442"
