import os
import socket
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fixcore import Predictor
from fixcore.backends import BACKENDS
from fixcore.export import to_onnx
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.training.papers.digits import reporting_scenes
from fixcore.training.recipe import TaskConfig

from helpers import KINDS, ODD, SMALL_MNIST, random_model, save_model

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}  # So the default teacher is never at hand.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test touches the user's cache or the network."""

    def refuse(*arguments, **keywords):
        raise AssertionError("tests must not use the network")

    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIXCORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(socket, "create_connection", refuse)
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("FIXCORE_TEST_DATA"):
        pytest.skip("FIXCORE_TEST_DATA does not name a folder with the full data sets")
    return Path(os.environ["FIXCORE_TEST_DATA"])


@pytest.fixture(scope="session")
def scenes():
    return reporting_scenes(TaskConfig(), SMALL_MNIST)


@pytest.fixture(scope="session")
def odd_file(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("odd") / "odd.safetensors", random_model(ODD))


@pytest.fixture(scope="session")
def kind_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return {name: save_model(folder / f"{name}.safetensors", random_model(config)) for name, config in KINDS.items()}


@pytest.fixture(scope="session")
def open_predictor():
    """Predictors are shared, since the onnx backend exports its model each time that it opens."""
    return cache(lambda backend, model=DEFAULT_MODEL: Predictor(model, backend))


@pytest.fixture(params=BACKENDS)
def predictor(request, open_predictor):
    """The default model on each backend."""
    return open_predictor(request.param)


@pytest.fixture
def native(open_predictor):
    return open_predictor("native")


@pytest.fixture(scope="session")
def export_dir(tmp_path_factory):
    return to_onnx(DEFAULT_MODEL, tmp_path_factory.mktemp("export"))[0].parent
