import numpy as np
from PIL import Image

from fixcore import Predictor, modelfile, training
from fixcore.catch import Catch
from fixcore.evaluation import play_catch
from fixcore.training.papers import catch as catching

from helpers import run_python


def test_the_ball_falls_a_row_a_frame_and_bounces():
    game, columns = Catch(500, 0), []
    while not game.over:
        assert (game.frames[range(500), game.row, game.ball] == 255).all() and not game.caught.any()
        assert (np.count_nonzero(game.frames, axis=(1, 2)) == 3).all() and set(np.unique(game.frames)) == {0, 255}
        columns.append(game.ball)
        game.step(np.full(500, 2))
    steps = np.diff(columns, axis=0)
    assert len(columns) == 23 and abs(steps).max() == 1 and ((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).any()
    assert set(columns[0]) == set(range(24))
    assert (game.caught == (np.count_nonzero(game.frames, axis=(1, 2)) == 2)).all()


def test_the_paddle_moves_a_pixel_and_stops_at_the_walls():
    game = Catch(300, 1)
    before, actions = game.paddle, np.arange(300) % 3
    game.step(actions)
    np.testing.assert_array_equal(game.paddle, np.clip(before + np.choose(actions, [-1, 1, 0]), 0, 22))


def test_every_ball_can_be_caught():
    rehearsal, game = Catch(2000, 2), Catch(2000, 2)
    while not rehearsal.over:
        rehearsal.step(np.full(2000, 2))
    while not game.over:
        game.step(np.select([rehearsal.ball < game.paddle, rehearsal.ball > game.paddle + 1], [0, 1], 2))
    assert game.caught.all()


def test_the_bundled_agent_catches_within_its_frames():
    assert play_catch(Predictor("catch"), 24, games=1000)["accuracy"] >= 0.95
    assert modelfile.read_metadata(modelfile.resolve("catch")).metrics["frames"] <= 20_000_000


def test_an_agent_learns_a_small_game_and_plays_it_alike_through_a_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(catching, "TEST_GAMES", 500)
    settings = {"steps": 300, "task.canvas": 5, "model.width": 32, "model.glimpse_width": 32, "precision": "float32"}
    file = training.train("catch", out=tmp_path, overrides=settings | {"model.std": [0.2], "optimizer.rate": 0.02})
    metrics = modelfile.read_metadata(file).metrics
    assert metrics["test"]["caught"] > 0.75 and metrics["frames"] == 300 * 128 * 4  # Standing still catches 0.4.
    assert abs(play_catch(Predictor(file), 5, games=500)["accuracy"] - metrics["test"]["caught"]) < 0.01


def test_the_example_saves_a_gif_with_the_retina(tmp_path):
    assert run_python("examples/play_catch.py", tmp_path / "catch.gif").startswith("caught")
    with Image.open(tmp_path / "catch.gif") as gif:
        assert gif.n_frames > 100 and (255, 59, 48) in [colour for _, colour in gif.convert("RGB").getcolors()]
