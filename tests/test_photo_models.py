"""The bundled models of photos."""

import numpy as np
import pytest

from fixcore import Predictor, modelfile
from fixcore.backends import BACKENDS

from helpers import ROOT, noise

SAMPLES = {"coffee-leaves": ROOT / "examples" / "leaves", "crossing-signs": ROOT / "examples" / "streets"}
SAMPLES["drones"] = ROOT / "examples" / "drones"
each_model = pytest.mark.parametrize("name", SAMPLES)


@each_model
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_labels_its_samples_and_finds_them_familiar(name, backend, open_predictor):
    paths = sorted(SAMPLES[name].glob("*.jpg"))
    answers = open_predictor(backend, name)(paths)
    assert len(paths) >= 2 and [(p.label, p.familiar) for p in answers] == [(path.stem, True) for path in paths]


@each_model
def test_each_finds_blank_frames_noise_and_the_others_photos_unfamiliar(name):
    predictor = Predictor(name)
    shape = predictor.config.seen_heights[0], predictor.config.seen_widths[0], 3
    frames = [noise(*shape), *(np.full(shape, level, np.uint8) for level in (0, 128, 255))]
    others = [path for other, folder in SAMPLES.items() if other != name for path in folder.glob("*.jpg")]
    assert not any(p.familiar for p in [*predictor(frames), *predictor(others, resize=True)])


@each_model
def test_each_is_small_and_was_learned_from_the_default_teacher(name):
    path = modelfile.resolve(name)
    assert path.stat().st_size < 4e6
    assert modelfile.read_metadata(path).recipe["teacher"]["weights"] == "timm/resnet18.a1_in1k"
