import os
import shutil
import subprocess
import sys

from PIL import Image

from helpers import SAMPLES

APP = """
import sys, fixcore
for model in ("mnist-cued-50", "model.onnx"):
    print(*(answer.label for answer in fixcore.Predictor(model)(sys.argv[1:])))
"""


def test_a_frozen_application_has_the_bundled_models_the_backends_and_the_codecs(export_dir, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    shutil.copy(export_dir / "model.onnx", tmp_path)
    files = ["7.png", "7.jpg", "7.tif"]
    for name in files:
        Image.open(SAMPLES / "7.png").save(tmp_path / name, compression="tiff_lzw")
    unused = ["torch", "triton", "onnx", "matplotlib", "scipy", "huggingface_hub", "sympy", "setuptools", "zarr"]
    command = [sys.executable, "-m", "PyInstaller", "app.py", *(f"--exclude-module={name}" for name in unused)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYINSTALLER_CONFIG_DIR": "cache"}, check=True)
    assert subprocess.check_output(["dist/app/app", *files], cwd=tmp_path, text=True) == "7 7 7\n7 7 7\n"
