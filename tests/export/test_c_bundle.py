"""The folder that `export --format c` writes."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, Predictor, export, modelfile, plan
from fixcore.export import c_bundle

from helpers import BRANCHING, KINDS, ODD, PHOTO, ROOT, SAMPLES, in_int8, random_model, run_cli, run_python, save_model

BUILD = "cc classify.c -I. -L. -lfixcore -Wl,-rpath,. -o classify"
FILES = ["fixcore.h", "libfixcore.so", "classify.c", "model.plan"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle")
    printed = run_cli("export", "crossing-signs", "--out", out, "--format", "c").stdout
    assert printed.split() == [str(out / name) for name in FILES]
    subprocess.run(BUILD.split(), cwd=out, check=True)
    return out


def classify(folder, *arguments):
    return subprocess.run(["./classify", *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["crosswalk", "no_crosswalk"])
@pytest.mark.parametrize("size", [(300, 400), (750, 1000)])
def test_classify_prints_the_label_then_its_probability(folder, tmp_path, open_predictor, name, size):
    Image.open(ROOT / "examples" / "streets" / f"{name}.jpg").resize(size).save(path := tmp_path / "street.ppm")
    done = classify(folder, path)
    label, score = done.stdout.split()
    assert (done.returncode, done.stderr, label) == (0, "", name)
    assert float(score) == pytest.approx(open_predictor("native", "crossing-signs")(path).score, abs=1e-5)


def test_classify_takes_another_model_a_comment_and_sixteen_bits(folder, tmp_path):
    *_, model = export.export("mnist-cued-50", tmp_path, format="c")
    seven = np.array(Image.open(SAMPLES / "7.png")) * np.uint16(256)
    (path := tmp_path / "7.pgm").write_bytes(b"P5\n# seven\n50 50\n65535\n" + seven.astype(">u2").tobytes())
    assert classify(folder, path, model).stdout == f"7 {Predictor()(seven).score:.6f}\n"


@pytest.mark.parametrize("data", [b"", b"P6 3 3 255\nshort", b"P3 1 1 255\n0 0 0", b"P5 99999999999999999999 1 255\n"])
def test_classify_refuses_a_bad_image_in_one_line(folder, tmp_path, data):
    (path := tmp_path / "bad.ppm").write_bytes(data)
    done = classify(folder, path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and "bad.ppm" in done.stderr


@pytest.mark.parametrize("kind", ["odd", "photo", "int8", *KINDS])
def test_every_kind_of_model_passes_the_check(tmp_path, kind):
    model = random_model({"odd": ODD, "photo": PHOTO, "int8": BRANCHING, **KINDS}[kind])
    file = save_model(tmp_path / "model.safetensors", in_int8(model) if kind == "int8" else model)
    assert [path.name for path in export.to_c(file, tmp_path / "out") if path.stat().st_size] == FILES


def test_a_plan_that_the_engine_does_not_match_is_refused(odd_file):
    metadata, weights = modelfile.load(odd_file)
    wrong = plan.compile_model(replace(ODD, max_move=0.3), weights)
    with pytest.raises(FixcoreError, match="differs from the engine in its beliefs"):
        c_bundle.verify(wrong, metadata.config, weights)


def test_nothing_is_written_if_torch_differs(odd_file, tmp_path, monkeypatch):
    compile_model = plan.compile_model
    monkeypatch.setattr(plan, "compile_model", lambda _, weights: compile_model(replace(ODD, max_move=0.3), weights))
    with pytest.raises(FixcoreError, match="differs from the torch model"):
        export.to_c(odd_file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_it_needs_no_torch(tmp_path):
    program = "import sys; sys.modules['torch'] = None; import fixcore; fixcore.export.to_c('catch', sys.argv[1])"
    run_python("-c", program, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(FILES)


def test_what_c_cannot_do_is_refused(tmp_path):
    file = save_model(tmp_path / "grid.safetensors", random_model(replace(ODD, action="grid")))
    assert "action = 'grid'" in run_cli("export", file, "--out", tmp_path, "--format", "c", code=1).stderr
    flags = "--out", tmp_path, "--format", "c", "--input-type", "uint16"
    assert "for ONNX alone" in run_cli("export", "catch", *flags, code=2).stderr
    with pytest.raises(FixcoreError, match="format must be onnx or c"):
        export.export("catch", tmp_path, format="tflite")
