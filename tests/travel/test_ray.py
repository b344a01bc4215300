import shutil

from helpers import SAMPLES, run_python


def test_a_local_cluster_classifies_the_samples_and_names_a_bad_file(tmp_path):
    folder = shutil.copytree(SAMPLES, tmp_path / "digits")
    (folder / "bad.png").write_text("not an image")
    lines = [line for line in run_python("examples/ray_batches.py", folder).splitlines() if ".png: " in line]
    assert "".join(line[-1] for line in lines[:10]) == "0123456789"
    assert "bad.png: cannot read image" in lines[10]
