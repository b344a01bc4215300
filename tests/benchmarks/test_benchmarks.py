"""The benchmarks' own logic, and the docs' tables against their results. Nothing here is timed."""

import json
from importlib import import_module

import pytest

from benchmarks import c_library, export, gpu_check
from benchmarks.dense import CHANNELS
from benchmarks.gpu_measures import MEASURES
from benchmarks.pages import PAGE, PUBLISHED, SLOT, fill, published
from benchmarks.speed import dense, floor, measure
from fixcore.config import Config
from fixcore.graph import Node

from helpers import ROOT, run_python


@pytest.mark.parametrize("benchmark", sorted(path.stem for path in PUBLISHED.glob("*.json")))
def test_the_pages_tables_are_those_of_the_published_results(benchmark):
    text, is_package = PAGE.read_text(encoding="utf-8"), (ROOT / "benchmarks" / benchmark).is_dir()
    tables = import_module(f"benchmarks.{benchmark}{'.report' * is_package}").tables(published(benchmark))
    assert tables and fill(text, benchmark, tables) == text and f"benchmarks.{benchmark}" in text


def test_every_table_of_the_page_has_published_results():
    slots = SLOT.findall(PAGE.read_text(encoding="utf-8"))
    assert slots and all(published(benchmark) for _, benchmark, _, _ in slots)


def test_each_case_of_the_c_library_and_one_of_the_export_run():
    assert c_library.measure(seconds=0).keys() == published("c_library")["microseconds"].keys()
    assert export.measure("crossing-signs", seconds=0).keys() == published("export")["microseconds"]["drones"].keys()


def test_the_floor_counts_the_work_of_an_episode():
    convs, rest = 24 * 16 + 48 * 24 * 9, 192 * 64 + 2 * (4 * 64 * 64 + 2 * 64 * 128) + 64 * 64 + 64 * 10
    windows, move = 16 * 24 * 16 + 4 * 48 * 24 * 9, 64 * 64 + 64 * 3
    expected = 6 * (windows + rest) + 5 * move, 4 * (6 * (convs + rest) + 5 * move)
    assert floor.work(Config(tuple("0123456789"))) == expected
    overview = Config(("a", "b"), action="overview", overview_pool=4, overview_convs=(Node(5, 3, 2),))
    assert floor.overview_work(overview, 17, 16) == 3 * 2 * (5 * 9 + 3 * 5)


@pytest.mark.parametrize("name", CHANNELS)
def test_a_dense_rival_is_well_trained(scenes, name):
    assert (measure._dense(name)(scenes.images.numpy()).argmax(axis=1) == scenes.labels.numpy()).mean() >= 0.97
    assert str(ROOT).encode() not in (dense.FOLDER / f"{name}.onnx").read_bytes()


def test_the_gpu_check_records_each_part_whatever_happens_to_the_others(tmp_path):
    (tests := tmp_path / "test_one.py").write_text("import pytest\ndef test_a(): pytest.skip('no provider')")
    parts = {
        "stuck": gpu_check.Part(["-c", "import time; time.sleep(600)"], 0.2),
        "broken": gpu_check.Part(["-c", "1 / 0"], 60),
        "figures": gpu_check.Part(["-c", """print('{"us": 3}')"""], 60),
        "untested": gpu_check.Part(["-m", "pytest", str(tests)], 60),
    }
    assert not gpu_check.check(parts, "A card", tmp_path / "out")
    results = json.loads((tmp_path / "out" / "results.json").read_text())["parts"]
    assert [one["status"] for one in results.values()] == ["failed", "failed", "passed", "skipped"]
    assert results["stuck"]["output"] == ["out of time"] and "ZeroDivisionError" in results["broken"]["output"][-1]
    assert (results["figures"]["us"], results["untested"]["reason"]) == (3, "no provider")
    assert sum(part.seconds for part in gpu_check.parts("cuda").values()) < 8 * 60


def test_without_a_gpu_or_our_decoders_each_measure_runs_and_is_reported_as_skipped(tmp_path, monkeypatch):
    missing = ("imagecodecs", "simplejpeg", "chardet", "av", "pillow_heif")
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({missing}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    parts = {name: part._replace(seconds=600) for name, part in gpu_check.parts("cpu").items() if name in MEASURES}
    passed = gpu_check.check(parts, "", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())["parts"]
    assert passed and [one["status"] for one in results.values()] == ["skipped"] * 4, results
    assert results["cuda_graphs"]["drones"].keys() >= {"graph", "eager"}


def test_the_gpu_check_starts_before_anything_is_built_or_installed():
    assert "results.json" in run_python("-S", "-m", "benchmarks.gpu_check", "--help")
