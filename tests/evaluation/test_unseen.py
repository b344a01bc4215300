"""A model knows the images that it learned from, whatever has since been done to their files."""

import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from fixcore import FixcoreError, modelfile
from fixcore.config import Config
from fixcore.datasets import Options, read_manifest
from fixcore.datasets.opening import open_image
from fixcore.evaluation.unseen import recognise, rows_to_calibrate, rows_to_score, training_record

from helpers import noise


def scene(seed, size=(200, 160)):
    return Image.fromarray(noise(24, 24, 3, seed=seed)).resize(size, Image.Resampling.BICUBIC)


def trained_on(folder, images):
    """The metadata of a model that learned from all of these but the last two, which it held out."""
    (folder / "a").mkdir(parents=True)
    for i, image in enumerate(images):
        image.save(folder / f"a/{i}.jpg", quality=92)
    seen = [open_image(folder / f"a/{i}.jpg").fingerprint for i in range(len(images))]
    record = training_record([(fingerprint, ("a",)) for fingerprint in seen[:-2]], seen[-2:])
    return modelfile.Metadata(Config(("a", "b")), metrics={"data": record})


def add_comment(file):
    data = file.read_bytes()
    file.write_bytes(data[:2] + b"\xff\xfe\x00\x09checked" + data[2:])


def tag_as_turned(file):
    exif, data = Image.Exif(), file.read_bytes()
    exif[274] = 6
    segment = exif.tobytes()
    file.write_bytes(data[:2] + b"\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + data[2:])


def save_as_png(file):
    (text := PngImagePlugin.PngInfo()).add_text("Author", "someone")
    Image.open(file).copy().save(file, "PNG", pnginfo=text)


def halve(file):
    Image.open(file).reduce(2).save(file, quality=80)


@pytest.mark.parametrize("size", [(200, 160), (1400, 900)])
@pytest.mark.parametrize("change", [add_comment, tag_as_turned, save_as_png, halve])
def test_calibration_takes_the_held_out_images_after_every_file_has_changed(tmp_path, change, size):
    metadata = trained_on(tmp_path, [scene(i, size) for i in range(6)])
    for file in tmp_path.glob("a/*"):
        change(file)
    assert [row.path.name for row in rows_to_calibrate(read_manifest(tmp_path), metadata)] == ["4.jpg", "5.jpg"]


def test_new_frames_of_a_fixed_camera_are_new(tmp_path):
    rng = np.random.default_rng(0)
    frames = [
        Image.fromarray((np.asarray(scene(0)) + rng.normal(0, 3, (160, 200, 3))).clip(0, 255).astype(np.uint8))
        for _ in range(16)
    ]
    metadata = trained_on(tmp_path / "old", frames[:13])
    trained_on(tmp_path / "new", frames[13:])
    assert recognise(read_manifest(tmp_path / "new").rows, metadata) == ["new"] * 3


def test_the_same_scene_with_something_in_it_is_new(tmp_path):
    metadata, marked = trained_on(tmp_path / "old", [scene(i) for i in range(4)]), scene(0)
    marked.paste("red", (50, 50, 54, 54))
    (tmp_path / "new/b").mkdir(parents=True)
    marked.save(tmp_path / "new/b/0.jpg", quality=92)
    assert recognise(read_manifest(tmp_path / "new").rows, metadata) == ["new"]


def test_a_copy_counts_once_toward_a_promise(tmp_path):
    metadata = trained_on(tmp_path, [scene(i) for i in range(4)])
    shutil.copy(tmp_path / "a/3.jpg", tmp_path / "a/3 (copy).jpg")
    assert len(rows_to_calibrate(read_manifest(tmp_path), metadata)) == 2


def test_val_is_scored_without_the_images_that_were_learned(tmp_path):
    metadata = trained_on(tmp_path / "data", [scene(i) for i in range(4)])
    (table := tmp_path / "labels.csv").write_text("path,label,split\n0.jpg,a,train\n1.jpg,a,val\n2.jpg,a,val")
    assert [row.path.name for row in rows_to_score(read_manifest(tmp_path / "data", Options(table)), metadata)] == [
        "2.jpg"
    ]


def test_a_record_of_files_rather_than_pixels_is_still_read(tmp_path):
    """These are the hashes that format 1 first stored for these bytes."""
    (tmp_path / "a").mkdir()
    for name in ("learned", "kept", "other"):
        (tmp_path / f"a/{name}.jpg").write_bytes(name.encode())
    metadata = modelfile.Metadata(
        Config(("a", "b")), metrics={"data": {"trained": ["d273551e"], "held_out": ["7a52caf2"]}}
    )
    assert recognise(read_manifest(tmp_path).rows, metadata) == ["held_out", "trained", "new"]


@pytest.mark.parametrize(
    "record", [{"trained": 3}, {"trained": ["0"], "looks": {"a": ["zz"]}}, {"trained": ["0"], "looks": 1}]
)
def test_a_damaged_record_is_an_error(tmp_path, record):
    trained_on(tmp_path, [scene(0)])
    with pytest.raises(FixcoreError, match=r"record of the images .* is damaged"):
        recognise(read_manifest(tmp_path).rows, modelfile.Metadata(Config(("a", "b")), metrics={"data": record}))
