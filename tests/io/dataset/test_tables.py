"""Tables of boxes and of labels."""

import pytest
from annotating import photos, read, summary
from PIL import Image

from fixcore import FixcoreError
from fixcore._utils.text import read_text

HEADER = "path,x0,y0,x1,y1\n"


@pytest.fixture
def folder(tmp_path):
    return photos(tmp_path / "data", "train/ant/1.png", "train/ant/2.png", "train/bée/1.png", "val/ant/3.png")


def table(folder, content):
    (file := folder.parent / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "train/bée/1.png,1,2,13.5,14\nval/ant/3.png,1,1,9,9\ntrain/ant/1.png,,,,\ntest/ant/2.png,1,1,9,9",
        "\ufeffPath;X0;Y0;X1;Y1\r\n;;;;\r\n\r\ntrain\\bée\\1.png;1;2;13,5;14\r\n",
        'sep=;\nymax;xmin;label;ymin;xmax;File Name\n14;1;x;2;13.5;"C:\\Data\\Train\\BÉE\\1.PNG"',
        "path\tx0\ty0\tx1\ty1\n./be\u0301e/1.png\t1\t2\t13.5\t14".encode("utf-16"),
        "Signs; 2026\n\npath, x0, y0, x1, y1,\nbée/1.png, 1, 2, 13.5, 14,".encode("cp1252"),
        "filename,width,height,xmin,ymin,xmax,ymax\nbée/1,120,80,2,4,27,28",
        "path,x0,y0,x1,y1,width,height\nbée/1.png,1,2,13.5,14,12.5,12",
    ],
)
def test_boxes_are_read_as_spreadsheets_save_them(folder, content):
    dataset, _ = read(folder, annotations=table(folder, content))
    assert [example.boxes for example in dataset.train] == [(), (), ((1, 2, 13.5, 14, "bée"),)]
    assert dataset.background == "ant"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "кошка собака"),
        ("shift_jis", "ねこ いぬ"),
        ("shift_jis", "良品 不良品"),
        ("gbk", "合格 缺陷"),
        ("cp1252", "größe übel"),
        ("cp1250", "żółw kot"),
        ("mac_roman", "café thé"),
        ("utf-8", "é 猫"),
        ("utf-32", "é 猫"),
    ],
)
def test_a_few_words_among_numbers_tell_the_encoding(tmp_path, encoding, words):
    text = HEADER + "".join(f"train/{word}/frame{i}.png,1,2,13,14\n" for i in range(30) for word in words.split())
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "table.csv") == text


@pytest.mark.parametrize(
    ("rows", "x1"),
    [
        ('path,x0,y0,x1,y1\n1.png,1,2,"1,190",9', None),
        ("path;x0;y0;x1;y1\n1.png;1;2;1.190;9", None),
        ('path,x0,y0,x1,y1\n1.png,1,2.5,"1,190",9', 1190),
        ("path;x0;y0;x1;y1\n1.png;1;2,5;1.190;9", 1190),
        ("path;x0;y0;x1;y1\n1.png;1;2,5;11,125;9", 11.125),
        ("path;x0;y0;x1;y1\n1.png;1;2;1\u00a0190,5;9", 1190.5),
        ("path,x0,y0,x1,y1\n1.png,1,2,11.125,9", 11.125),
    ],
)
def test_a_mark_before_three_digits_is_read_only_if_the_table_shows_what_it_is(tmp_path, rows, x1):
    folder = photos(tmp_path / "data", "1.png", size=(1200, 10))
    if x1:
        assert read(folder, annotations=table(folder, rows))[0].train[0].boxes[0].x1 == x1
    else:
        with pytest.raises(FixcoreError, match=r"row 2: x1 is '1.190', which could be 1190 or 1\.190"):
            read(folder, annotations=table(folder, rows))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("ant/none.png,1,1,5,5", "no image 'ant/none.png'"),
        ("dog/2.png,1,1,5,5", "no image"),
        ("val/ant/2.png,1,1,5,5", "no image"),
        ("1.png,1,1,5,5", "could be"),
        ("ant/1.png,1,one,5,5", "y0 must be a number, not 'one'"),
        ("ant/1.png,1,1,5", "y1 must be a number"),
        (f"ant/1.png,1,1,5,{'9' * 400}", "y1 must be a number"),
        ("ant/1.png,1,1,5,5,5", "more cells"),
        ("ant/1.png,9,1,5,5", "far corner"),
        ("ant/1.png,0.1,0.1,0.5,0.5", "give pixels"),
        ("ant/1.png,100,1,150,5", "outside"),
    ],
)
def test_a_wrong_row_is_named(folder, row, cause):
    with pytest.raises(FixcoreError, match=rf"table\.csv, row 3: .*{cause}"):
        read(folder, annotations=table(folder, f"{HEADER}\n{row}\n"))


def test_rows_for_absent_images_are_counted_and_skipped(folder):
    rows = HEADER + "ant/1.png,1,1,5,5\nant/8.png,1,1,5,5\nant/9.png,1,1,5,5"
    dataset, said = read(folder, annotations=table(folder, rows))
    assert sum(len(example.boxes) for example in dataset.train) == 1
    assert "Skipped 2 entries for images that are not there, such as 'ant/8.png'" in said


def test_boxes_for_the_stored_pixels_of_a_turned_photo_are_refused(folder):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (60, 40)).save(folder / "train" / "ant" / "4.jpg", exif=exif)
    with pytest.raises(FixcoreError, match="for an image of 60×40, and this is 40×60 once it is turned"):
        read(folder, annotations=table(folder, "file,width,height,xmin,ymin,xmax,ymax\n4.jpg,60,40,1,1,9,9"))


@pytest.mark.parametrize(
    "content",
    [
        "path,labels\n1.png,dent|rust\n2.png,\n3.png,rust",
        "Survey\n\nImage;Label\n1;rust, dent\n2\n3;rust",
        "filename,class\n1.png,rust\n2.png,\n3.png,rust\n1.png,dent",
        "filename, dent, rust\n1.png, 1, 1\n2.png, 0, 0\n3.png, 0, 1",
        'id,image,choice\n7,/data/upload/1/0a1b2c3d-1.png,"{""choices"": [""dent"", ""rust""]}"\n'
        "8,/data/local-files/?d=2.png,\n9,/data/upload/1/99aabbcc-3.png,rust",
        "file,fault\n1.png,\"['dent', 'rust']\"\n2.png,[]\n3.png,rust",
    ],
)
def test_labels_are_read_in_their_usual_shapes(tmp_path, content):
    folder = photos(tmp_path / "data", "1.png", "2.png", "3.png", "4.png")
    dataset, said = read(folder, labels=table(folder, content))
    assert summary(dataset) == {"1.png": "dent|rust", "2.png": "background", "3.png": "rust"}
    assert (dataset.background, dataset.multilabel) == ("background", True)
    assert said.startswith("Left out: 1 image with no row in")


def test_a_table_without_a_column_of_labels_is_refused(folder):
    with pytest.raises(FixcoreError, match="needs a column named labels"):
        read(folder, labels=table(folder, "path,date,camera\nant/1.png,monday,left"))


def test_the_coffee_labels_load(shared_data):
    folder = shared_data / "coffee-leaves"
    dataset, _ = read(folder, labels=folder / "labels.csv")
    assert dataset.classes == ("cercospora", "healthy", "miner", "phoma", "rust") and dataset.background == "healthy"
    assert (len(dataset.train), len(dataset.val)) == (323, 167)
    assert sum(len(example.labels) == 2 for example in dataset.train + dataset.val) == 68
    assert all(example.path.parent.name in example.labels for example in dataset.train + dataset.val)
