"""Every name that the first release's manual offers still works. Add to these lists, and never take from them."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import fixcore
from fixcore.catch import Catch
from fixcore.cli import main
from fixcore.sessions import open_session
from fixcore.tensors import tensor_shapes
from fixcore.training.rewards import reward

from helpers import SAMPLES, SMALL_MNIST, noise, write_folder

SEVEN = SAMPLES / "7.png"
OPTIONS = {"start": (20, 30), "max_fixations": 3, "early_stop": True, "threshold": 1, "resize": True, "invert": False}
ENGINE = "--backend --device --threads"
STOPS = "--max-fixations --early-stop --no-early-stop --threshold --resize --invert"
FLAGS = {
    "predict": f"--model -r --recursive --json --plot --plot-style --start {STOPS} {ENGINE}",
    "train": "--out --data --boxes --pretrained --minutes --seed --resume --set --device --threads",
    "evaluate": f"--data --mistakes --json {STOPS} {ENGINE}",
    "export": "--out",
    "bench": f"--json --seconds {ENGINE}",
    "profile": "--json --plot --compile --device --threads --seconds",
    "info": "--json",
}
CONFIG_KEYS = """classes size scales channels mean std seen_widths seen_heights seen_brightness convs glimpse_width
resnet_blocks width layers heads feedforward head_width overview_pool overview_convs position_unit position_periods
move_unit max_move clamp start start_token fixations cache_length thresholds stop_head encoder core action bins
position_code"""


def printed(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_predictor_and_its_results():
    predictor = fixcore.Predictor(model="mnist-cued-50", backend="auto", device="cpu", threads=1)
    assert (predictor.classes[7], predictor.backend) == ("7", "native")
    assert set(CONFIG_KEYS.split()) <= set(vars(predictor.config))
    assert tensor_shapes(predictor.config)["class_head.out.weight"] == (10, 64)

    p = predictor(SEVEN)
    assert (p.label, p.index, p.stop_reason, p.top(k=1)) == ("7", 7, "confident", [("7", p.score)])
    assert p.probs.shape == p.beliefs.shape[1:] == (10,) and p.fixations.shape == (len(p.beliefs), 2)
    assert {"label", "index", "score", "probs", "fixations", "stop_reason"} <= set(p.to_dict())
    assert p.plot().width and p.plot("retina", truth="7").width

    batch = predictor.batch(images=fixcore.load_image(source=SEVEN)[None], **OPTIONS)
    assert (batch.steps.tolist(), batch.stop_reason.tolist(), batch.index.shape) == ([3], ["budget"], (1,))
    assert (batch.probs.shape, batch.fixations.shape, batch.beliefs.shape) == ((1, 10), (1, 3, 2), (1, 3, 10))
    np.testing.assert_array_equal(batch[0].beliefs, predictor(image=SEVEN, **OPTIONS).beliefs)
    with pytest.raises(fixcore.FixcoreError):
        predictor(b"no image")


def test_streams_and_catch():
    game, stream = Catch(count=1, seed=0), fixcore.Predictor("catch").stream(start=(12, 12))
    while not game.over:
        game.step(actions=[stream.step(frame=game.frames[0]).index])
    assert game.caught.tolist() == [True] and stream.steps == 23
    stream.reset()
    assert stream.gaze.tolist() == [12, 12]


def test_the_crop():
    glimpses = fixcore.kernels.crop(images=torch.ones(2, 3, 9, 9), centers=torch.zeros(2, 2), size=4, scales=2)
    assert glimpses.shape == (2, 2, 3, 4, 4) and glimpses.mean() == 0.25


def test_the_graphs(tmp_path):
    episode, step = map(open_session, fixcore.export.to_onnx(model="mnist-cued-50", out_dir=tmp_path))
    feeds = {"image": noise(2, 50, 50, 1), "start": np.ones((1, 2), np.float32), "max_fixations": np.array(3)}
    feeds |= {"threshold": np.array(0, np.float32), "early_stop": np.array(False)}
    assert [x.name for x in episode.get_outputs()] == ["probs", "steps", "fixations", "beliefs", "stop_reason"]
    assert episode.run(["steps"], feeds)[0].tolist() == [3, 3]
    assert [x.name for x in step.get_inputs()] == ["glimpse", "center", "step", "image_size", "state_0", "state_1"]
    assert [x.name for x in step.get_outputs()] == ["logits", "next_center", "stop", "next_state_0", "next_state_1"]


def test_training_with_a_reward_of_ones_own(tmp_path):
    shapes = {}

    @reward
    def documented(play, free=10.0):
        parts = {"path": "centers actions glimpses beliefs", "scenes": "images labels targets"}
        shapes.update(
            {name: getattr(getattr(play, part), name).shape for part in parts for name in parts[part].split()}
        )
        shapes.update({name: getattr(play, name).shape for name in ("stops", "seen", "moved", "answered")})
        return -(play.path.centers.diff(dim=1).norm(dim=2) - free * play.config.scales).relu()

    overrides = {"rewards.documented": {"weight": 0.01, "free": 8}, "optimizer.rate": 3e-3, "steps": 6}
    overrides |= {"batch_size": 4, "stop.scenes": 9, "model.width": 16}
    options = {"boxes": None, "pretrained": None, "minutes": None, "seed": 1, "resume": False, "device": "cpu"}
    file = fixcore.training.train(
        recipe="mnist-cued-50", out=tmp_path, data=SMALL_MNIST, overrides=overrides, threads=1, **options
    )
    assert file == tmp_path / "model.safetensors" and fixcore.Predictor(file).config.width == 16
    count, steps = shapes["stops"]
    assert shapes == {
        **dict.fromkeys(["centers", "actions"], (count, steps, 2)),
        **dict.fromkeys(["stops", "seen", "moved", "answered"], (count, steps)),
        "glimpses": (count, steps, 1, 1, 10, 10),
        "beliefs": (count, steps, 10),
        "images": (count, 1, 50, 50),
        "labels": (count,),
        "targets": (count, 2),
    }


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(command):
    parameters = main.commands[command].params
    assert set(FLAGS[command].split()) <= {flag for one in parameters for flag in (*one.opts, *one.secondary_opts)}


def test_the_json_keys(tmp_path):
    answer, failure = printed("predict", SEVEN, tmp_path / "gone.png")
    assert {"path", "label", "index", "score", "probs", "fixations", "stop_reason"} <= set(answer)
    assert set(failure) == {"path", "error"}
    (info,) = printed("info", "mnist-cued-50")
    assert {"format_version", "classes", "thresholds", "preprocessing", "architecture", "recipe", "metrics"} <= set(
        info
    )

    write_folder(tmp_path, {"3": 3, "7": 3})
    (report,) = printed("evaluate", "mnist-cued-50", "--data", tmp_path)
    curves = {"accuracy_by_fixation", "balanced_accuracy_by_fixation"}
    figures = {"accuracy", "balanced_accuracy", "mean_fixations", "random_fixations", "classes", "confusion", "errors"}
    assert curves | figures <= set(report) and curves <= set(report["random_fixations"])
    assert {"path", "truth", "label", "score", "fixations"} <= set(report["mistakes"][0])
