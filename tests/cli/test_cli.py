import json
import shutil

import pytest
import torch
from PIL import Image

from fixcore import FixcoreError
from fixcore.kernels import profiler

from helpers import SAMPLES, SMALL_MNIST
from helpers import run_cli as run


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_predict_reads_the_samples():
    answers = records(run("predict", SAMPLES, "--json"))
    assert [(a["path"], a["label"]) for a in answers] == [(str(SAMPLES / f"{n}.png"), str(n)) for n in range(10)]
    assert {"index", "score", "probs", "fixations", "stop_reason"} <= answers[0].keys()
    assert run("predict", SAMPLES / "4.png").stdout.startswith(f"{SAMPLES / '4.png'}: 4 (")


def test_predict_passes_its_options_on():
    [answer] = records(
        run("predict", SAMPLES / "4.png", "--json", "--start", 3, 9, "--max-fixations", 8, "--no-early-stop")
    )
    assert len(answer["fixations"]) == 8 and answer["fixations"][0] == [3, 9]


def test_a_bad_image_does_not_stop_the_rest(tmp_path):
    bad = tmp_path / "bad\x1b[2J.png"
    bad.write_text("no")
    result = run("predict", bad, tmp_path / "gone.png", SAMPLES / "4.png", "--json", code=1)
    assert [("error" in record, record.get("label")) for record in records(result)] == [
        (True, None),
        (True, None),
        (False, "4"),
    ]
    assert records(result)[0].keys() == {"path", "error"}
    first, second = result.stderr.splitlines()
    assert r"bad\x1b[2J.png" in first and "gone.png" in second


def test_folders_plots_and_name_clashes(tmp_path):
    for folder in ("a", "b", ".hidden"):
        (tmp_path / folder).mkdir()
        shutil.copy(SAMPLES / "4.png", tmp_path / folder / "x.PNG")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert "-r looks in subfolders" in run("predict", tmp_path, code=1).stderr
    assert len(run("predict", tmp_path, "-r", "--plot", tmp_path / "plots").stdout.splitlines()) == 2
    assert len(run("predict", tmp_path, "-r", "--plot", tmp_path / "plots").stdout.splitlines()) == 2
    plots = list((tmp_path / "plots").iterdir())
    assert len(plots) == 4 and all(Image.open(path).height > 400 for path in plots)
    run("predict", tmp_path / "b", "--plot", tmp_path / "compact", "--plot-style", "retina")
    assert Image.open(tmp_path / "compact" / "x.plot.png").size != Image.open(plots[0]).size


@pytest.mark.parametrize("command", [["predict", SAMPLES, "--model"], ["info"], ["evaluate"], ["bench"]])
def test_a_bad_model_gets_one_line(tmp_path, command):
    (tmp_path / "bad.safetensors").write_text("no")
    result = run(*command, tmp_path / "bad.safetensors", code=1)
    assert not result.stdout and len(result.stderr.splitlines()) == 1 and "bad.safetensors" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict"],
        ["predict", SAMPLES, "--max-fixations", 99],
        ["predict", SAMPLES, "--backend", "tensorrt"],
        ["train", "mnist-cued-50", "--set", "steps"],
        ["train", "mnist-cued-50", "--set", "step=1"],
        ["train", "mnist-cued-50", "--minutes", 0],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert "error" in run(*arguments, code=2).stderr.lower()


def test_train_then_evaluate_export_and_predict(tmp_path):
    settings = ["steps=3", "batch_size=4", "stop.scenes=20", "model.layers=1", "model.position_unit=image"]
    flags = [part for setting in settings for part in ("--set", setting)]
    result = run("train", "mnist-cued-50", "--out", tmp_path, "--data", SMALL_MNIST, "--seed", 5, *flags)
    model = tmp_path / "model.safetensors"
    assert str(model) in result.stdout and "%|" not in result.stderr  # No bar is drawn into a log.

    [info] = records(run("info", model, "--json"))
    assert (info["recipe"]["seed"], info["architecture"]["position_unit"]) == (5, "image")
    [report] = records(run("evaluate", model, "--data", SMALL_MNIST, "--json"))
    for key in ("accuracy", "mean_fixations"):
        assert report[key] == pytest.approx(info["metrics"]["test"][key], abs=0.011)
    recalls = [row["recall"] for row in report["per_class"] if row["images"]]
    assert report["balanced_accuracy"] == pytest.approx(sum(recalls) / len(recalls))

    graph = run("export", model, "--out", tmp_path).stdout.splitlines()[0]
    from_graph, from_weights = (records(run("predict", SAMPLES, "--json", "--model", m)) for m in (graph, model))
    assert [a["label"] for a in from_graph] == [a["label"] for a in from_weights]


def test_evaluate_prints_a_table():
    command = "evaluate", "mnist-cued-50", "--data", SMALL_MNIST
    [report], rows = records(run(*command, "--json")), [line.split() for line in run(*command).stdout.splitlines()]
    assert ["images", "200"] in rows and ["accuracy", f"{report['accuracy']:.2%}"] in rows
    assert ["mean", "fixations", f"{report['mean_fixations']:.2f}"] in rows
    assert ["7", *map(str, report["confusion"][7])] in rows


def test_info():
    [report] = records(run("info", "--json"))
    assert "mnist-cued-50" in report["models"] and "mnist-cued-50" in report["recipes"]
    assert report["backends"] == ["native", "onnx", "torch"]
    [model] = records(run("info", "mnist-cued-50", "--json"))
    assert {"format_version", "classes", "thresholds", "preprocessing", "recipe", "metrics"} <= model.keys()
    expected = f"test accuracy {model['metrics']['test']['accuracy_at_budget']:.2%} at 6 fixations"
    assert expected in " ".join(run("info", "mnist-cued-50").stdout.split())
    assert ["stop", "thresholds", "never"] in map(str.split, run("info", "catch").stdout.splitlines())


def test_bench_reports_each_backend(export_dir, monkeypatch):
    monkeypatch.setattr("fixcore.bench.BATCH", 16)
    [report] = records(run("bench", "--json", "--seconds", 0))
    rows = report["backends"]
    assert list(rows) == ["native", "onnx", "torch"] and report["decode_p50_us"] > 0
    assert all(0 < row["p50_us"] <= row["p99_us"] and row["cold_start_ms"] > 0 for row in rows.values())
    assert len({row["peak_memory_mb"] for row in rows.values()}) == 3  # Each from a process of its own.
    result = run("bench", export_dir / "model.onnx", "--seconds", 0)
    assert "\nonnx " in result.stdout and "skipped native" in result.stderr


def test_profile_reports_each_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "CASES", [case._replace(batch=1 + i) for i, case in enumerate(profiler.CASES)])
    [report] = records(run("profile", "--json", "--seconds", 0, "--plot", tmp_path / "crop.png"))
    assert {row["kernel"] for row in report["results"]} == {"reference", "cpp", "gather", "grid_sample", "copy"}
    assert {row["share_of_copy"] for row in report["results"] if row["kernel"] == "copy"} == {1}
    assert (tmp_path / "crop.png").read_bytes().startswith(b"\x89PNG")
    assert "glimpses/s" in run("profile", "--seconds", 0).stdout


def test_profile_never_times_tritons_interpreter(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("triton").knobs.runtime, "interpret", True)
    with pytest.raises(FixcoreError, match="interpreter"):
        profiler._fast_kernel("cuda")


def test_profile_refuses_to_time_a_wrong_kernel(monkeypatch):
    monkeypatch.setattr("fixcore.kernels.cpu_crop.crop", lambda *arguments, **keywords: torch.zeros(1))
    assert "cpp kernel differs" in run("profile", code=1).stderr
