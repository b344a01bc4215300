"""Play Catch through a stream, and save a GIF with the retina drawn in. It needs no torch.

python examples/play_catch.py catch.gif
"""

import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import fixcore
from fixcore.catch import Catch

ZOOM, GAMES = 10, 6
COLOURS = ("#ff3b30", "#ffb020", "#4c8dff")  # From the finest scale to the coarsest.


def draw(frame: NDArray[np.uint8], center: NDArray[np.float32], size: int) -> Image.Image:
    picture = Image.fromarray(frame.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)).convert("RGB")
    for scale, colour in enumerate(COLOURS):
        side = size << scale
        x, y = np.floor(center - side / 2 + 0.5) * ZOOM
        ImageDraw.Draw(picture).rectangle((x, y, x + side * ZOOM - 1, y + side * ZOOM - 1), outline=colour, width=2)
    return picture


if __name__ == "__main__":
    agent = fixcore.Predictor("catch")
    stream, pictures, caught = agent.stream(), [], 0
    for seed in range(GAMES):
        game = Catch(count=1, seed=seed)
        stream.reset()
        while not game.over:
            move = stream.step(game.frames[0])
            pictures.append(draw(game.frames[0], move.fixations[0], agent.config.size))
            game.step([move.index])
        pictures += [draw(game.frames[0], stream.gaze, agent.config.size)] * 5
        caught += game.caught[0]
    pictures[0].save(sys.argv[1], save_all=True, append_images=pictures[1:], duration=90, loop=0)
    print(f"caught {caught} of {GAMES}")
