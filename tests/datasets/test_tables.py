"""Tables of boxes and of labels."""

import pytest
from annotating import boxes_of, labels_of, photos, read, said
from PIL import Image

from fixcore import FixcoreError
from fixcore._utils.text import read_text
from fixcore.datasets import Options, read_manifest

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
        "image,x1,y1,x2,y2\nbée/1.png,1,2,13.5,14",
        "bée/1.png,1,2,13.5,14,bée",
        "path,x0,y0,x1,y1,width,height\nbée/1.png,1,2,13.5,14,12.5,12",
    ],
)
def test_boxes_are_read_as_spreadsheets_save_them(folder, content):
    manifest = read(folder, annotations=table(folder, content))
    assert [[box[:5] for box in row.boxes] for row in manifest.split("train")] == [[], [], [(1, 2, 13.5, 14, "bée")]]
    assert manifest.background == "ant"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "кошка собака"),
        ("gbk", "合格 缺陷"),
        ("cp1252", "größe übel"),
        ("cp1252", "défaut pièce"),
        ("cp1252", "rød blå"),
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
        assert read(folder, annotations=table(folder, rows)).rows[0].boxes[0].x1 == x1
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


@pytest.mark.parametrize(
    ("here", "absent"),
    [
        ("{}.png", "day2/{}.png"),
        ("day1/{}.png", "day2/{}.png"),
        ("day1/{}", "day2/{}"),
        ("/mnt/old/day1/{}.png", "/mnt/old/day2/{}.png"),
        (r"D:\day1\{}.png", r"D:\day2\{}.png"),
        ("{}.png", "20260101-{}.png"),
        ("{}.png", "{}.jpg"),
    ],
)
def test_a_row_for_an_absent_image_goes_to_no_other(tmp_path, here, absent):
    folder = photos(tmp_path / "day1", "1.png", "2.png")
    rows = ["path,label", f"{here.format(1)},rust", f"{absent.format(1)},dent", f"{absent.format(2)},dent"]
    manifest = read(folder, labels=table(folder, "\n".join(rows)))
    assert labels_of(manifest) == {"1.png": "rust"} and len(manifest.left_out) == 3
    assert "no such image" in manifest.left_out[absent.format(2)]


@pytest.mark.parametrize(("row", "other"), [("a.png", "A.png"), ("1.png", "old/1.png")])
def test_an_images_own_row_rules_out_a_looser_one(tmp_path, row, other):
    folder = photos(tmp_path / "data", other)
    assert labels_of(read(folder, labels=table(folder, f"path,label\n{row},dent\n{other},rust"))) == {other: "rust"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("day2/1.png,dent", "no image 'day2/1.png'"),
        ("/old/train/1.png,dent", "no image"),
        ("/old/a/1.png,dent\n/old/b/1.png,rust", "start with both old/a/ and old/b/"),
    ],
)
def test_paths_that_may_be_another_folders_are_refused(tmp_path, rows, cause):
    photos(tmp_path, "train/1.png", "val/1.png")
    with pytest.raises(FixcoreError, match=cause):
        read(tmp_path / "val", labels=table(tmp_path / "val", f"path,label\n{rows}"))


def test_boxes_for_the_stored_pixels_of_a_turned_photo_are_refused(folder):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (60, 40)).save(folder / "train" / "ant" / "4.jpg", exif=exif)
    with pytest.raises(FixcoreError, match=r"for an image of 60×40, and .*4\.jpg is 40×60 once it is turned"):
        read(folder, annotations=table(folder, "file,width,height,xmin,ymin,xmax,ymax\n4.jpg,60,40,1,1,9,9"))


@pytest.mark.parametrize(
    "content",
    [
        "path,labels\n1.png,dent|rust\n2.png,\n3.png,rust",
        "Survey\n\nImage;Labels\n1;rust, dent\n2\n3;rust",
        "filename,class\n1.png,rust\n2.png,\n3.png,rust\n1.png,dent",
        "filename, dent, rust\n1.png, 1, 1\n2.png, 0, 0\n3.png, 0, 1",
        'id,image,choice\n7,/data/upload/1/0a1b2c3d-1.png,"{""choices"": [""dent"", ""rust""]}"\n'
        "8,/data/local-files/?d=2.png,\n9,/data/upload/1/99aabbcc-3.png,rust",
        "file,fault\n1.png,\"['dent', 'rust']\"\n2.png,[]\n3.png,rust",
    ],
)
def test_labels_are_read_in_their_usual_shapes(tmp_path, content):
    folder = photos(tmp_path / "data", "1.png", "2.png", "3.png", "4.png")
    manifest = read(folder, labels=table(folder, content))
    assert labels_of(manifest) == {"1.png": "dent|rust", "2.png": "background", "3.png": "rust"}
    assert (manifest.background, manifest.left_out) == ("background", {"4.png": "no row in the table of labels"})


@pytest.fixture
def flat(tmp_path):
    return photos(tmp_path / "data", *(f"{i}.png" for i in range(8)))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("id_code,diagnosis\n1,mild\n2,severe", {}),
        (",id_code,diagnosis\n0,1,mild\n1,2,severe", {}),
        ("Grades\n\nid_code\tdiagnosis\n1\tmild\n2\tsevere", {}),
        ("diagnosis,id_code\nmild,1\nsevere,2\nmild,9", {}),
        ("diagnosis,scan\nmild,1.png\nsevere,2.png", {}),
        ("1.png,mild\n2.png,severe", {}),
        ("class id,filepaths,labels,data set\n0,1.png,mild,train\n1,2.png,severe,train\n1,3.png,severe,valid", {}),
        ("fname,labels,is_valid\n1.png,mild,False\n2.png,severe,False\n3.png,mild,True", {}),
        ("image_id,diagnosis,site\n1,mild,east\n2,severe,west", {"label_column": "Diagnosis"}),
        ("id,scan,label\n5,1,mild\n6,2,severe", {"path_column": "scan"}),
        ("file,age,mild,severe\n1,31,1.0,\n2,58,0.0,1.0", {"label_column": "mild,severe"}),
        (
            "file,label,fold\n1,mild,0\n2,severe,0\n3,mild,1",
            {"split_column": "fold", "split_values": {"0": "train", "1": "val"}},
        ),
        ("file,label,valid\n1,mild,False\n2,severe,False\n3,mild,True", {"split_column": "valid"}),
        ("file,mild,severe,group\n1,1,0,a\n2,0,1,b", {}),
        ("file,label,set\n1,mild,A\n2,severe,B", {"split_column": "none"}),
        ("file,label,split\n1,mild,train\n2,severe,\n3,mild,holdout", {}),
    ],
)
def test_columns_are_found_or_named(flat, content, flags):
    assert labels_of(read(flat, labels=table(flat, content), **flags)) == {"1.png": "mild", "2.png": "severe"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("image_id,diagnosis,site\n1,mild,east", "image_id, diagnosis, site: .* --label-column"),
        ("path,crack,rust\n1,0,1\n2,n/a,0", "'n/a' in crack is neither"),
        ("id,class,category\n1,mild,eye", "--label-column"),
        ("left,right,label\n1.png,2.png,mild", "--path-column"),
        ("path,label,split\n1,a,0\n2,b,1", "'0' in column 'split' .* --split-values 0=train"),
        ("path,label,split\n1,a,train\n2,b,unused", "'unused' in column 'split'"),
        ("path,label,split,subset\n1,a,train,val", "--split-column"),
        ("path,label,split\n1,a,train\n1,b,val", "1.png is in one split in .*row 2, and in another in .*row 3"),
        (
            'path,label\n1,crack\n2,"crack, hairline"',
            "'crack, hairline' could be one label or several.*--label-separator",
        ),
        ("image,cat,dog,test\n1,1,0,0\n2,0,1,1", "'test' may mark a split: pass --split-column test, or none"),
        ("path,label,Usage\n1,a,Training\n2,b,PublicTest", "'PublicTest' in column 'Usage'"),
        ("path,label,data_split\n1,a,0\n2,b,1", "'0' in column 'data_split'"),
        ("path,labels\n1,helmet\n2,no helmet\n3,vest\n4,no vest", "--label-separator space, or none"),
        ("path\n1.png", "is not a table"),
        ("path,label", "lists no images"),
    ],
)
def test_a_table_with_two_readings_names_the_cause_and_the_flag(flat, content, cause):
    with pytest.raises(FixcoreError, match=cause):
        read(flat, labels=table(flat, content))


@pytest.mark.parametrize(
    ("cells", "separator", "classes"),
    [
        (["rust", "crack, hairline"], None, None),
        (["crack, wide", "crack, hairline"], None, None),
        (["bare ground", "open sea", "pine forest", "oak forest"], None, None),
        (["defect", "no defect"], None, None),
        (["rust", "crack; hairline"], None, None),
        (["rust", "crack; rust"], None, ["crack", "rust"]),
        (["1", "1.0", "2.0", "2.5"], None, ["1", "2", "2.5"]),
        (["rust|crack, hairline", "rust"], None, ["crack, hairline", "rust"]),
        (["rust", "crack,rust"], None, ["crack", "rust"]),
        (
            ["clear", "haze", "clear road", "clear water", "haze road", "haze water"],
            None,
            ["clear", "haze", "road", "water"],
        ),
        (["clear", "clear road"], "space", ["clear", "road"]),
        (["a", "b", "a,b", "a;b"], "none", None),
        (["a/b", "c"], "/", ["a", "b", "c"]),
        (["[unknown]", "{x}"], None, None),
    ],
)
def test_commas_and_spaces_separate_labels_only_where_the_column_shows_it(flat, cells, separator, classes):
    rows = "".join(f'{i}.png,"{cell}"\n' for i, cell in enumerate(cells))
    manifest = read(flat, labels=table(flat, f"path,tags\n{rows}"), label_separator=separator)
    assert list(manifest.classes) == (classes or sorted(cells))


@pytest.mark.parametrize("flag", [None, "labels", "annotations"])
def test_roboflows_tables_are_read_together(tmp_path, flag):
    for split, cells in (("train", "1, 1, 0"), ("valid", "0, 1, 0")):
        rows = f"filename, crack, rust, Unlabeled\n1.jpg, {cells}\n2.jpg, 0, 0, 1\n"
        (photos(tmp_path / split, "1.jpg", "2.jpg") / "_classes.csv").write_text(rows)
    manifest = read(tmp_path, **({flag: tmp_path} if flag else {}))
    assert (labels_of(manifest), labels_of(manifest, "val")) == ({"train/1.jpg": "crack|rust"}, {"valid/1.jpg": "rust"})


def test_label_studios_table_gives_the_shapes_of_every_tool(flat):
    rectangle = '"[{""x"": 10, ""y"": 25, ""width"": 40, ""height"": 50, ""rectanglelabels"": [""dent""]}]"'
    polygon = '"[{""points"": [[10, 25], [50, 25], [50, 75]], ""polygonlabels"": [""rust""]}]"'
    rows = f"annotation_id,id,image,label,outline\n1,1,/data/1.png,{rectangle},\n2,2,/data/2.png,,{polygon}"
    manifest = read(flat, labels=table(flat, rows))
    assert boxes_of(manifest) == {"1.png": [(6, 10, 30, 30, "dent")], "2.png": [(6, 10, 30, 30, "rust")]}


@pytest.mark.parametrize(("content", "group"), [("id,label,group\n1,mild,a", "a"), ("id,group\n1,a", "")])
def test_a_column_of_groups_that_holds_the_labels_is_no_group(flat, content, group):
    assert read(flat, labels=table(flat, content)).rows[0].group == group


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        ("image,label,fold\n1,0,1\n2,1,1", ("0", "1")),
        ("image,target,sex\n1,0,1\n2,1,1", ("0", "1")),
        ("image,label\n1,helmet\n2,no helmet\n3,vest\n4,no vest", ("helmet", "no helmet", "no vest", "vest")),
    ],
)
def test_a_column_headed_label_has_one_class_a_row(flat, content, classes):
    assert read(flat, labels=table(flat, content)).classes == classes


@pytest.mark.parametrize(
    ("other", "rows"),
    [
        ("test/2.jpg", "1.jpg,a,train\n2.jpg,b,train"),
        ("old/train/2.jpg", "train/1.jpg,a,\ntrain/2.jpg,b,"),
        ("train_images/2.jpg", "train/1.jpg,a,\ntrain/2.jpg,b,"),
    ],
)
def test_a_photo_elsewhere_does_not_stand_in_for_an_absent_one(tmp_path, other, rows):
    folder = photos(tmp_path / "data", "train/1.jpg", other)
    manifest = read(folder, labels=table(folder, f"path,label,split\n{rows}"), folders="splits")
    assert [manifest.name(row) for row in manifest.rows] == ["train/1.jpg"]


def test_kaggles_train_csv_is_of_the_folder_of_its_name(tmp_path):
    (file := photos(tmp_path, "train_images/1.jpg", "test_images/1.jpg") / "train.csv").write_text("id,label\n1,a")
    assert labels_of(read(tmp_path, labels=file)) == {"train_images/1.jpg": "a"}


def test_split_values_need_a_column_of_splits(flat):
    with pytest.raises(FixcoreError, match="for --split-values, pass one of path, label, fold as --split-column"):
        read(flat, labels=table(flat, "path,label,fold\n1,a,0"), split_values={"0": "val"})


def test_no_label_is_no_class_where_there_is_to_be_no_background(flat):
    manifest = read(flat, labels=table(flat, "path,label\n1.png,a\n2.png,"), background="none")
    assert manifest.classes == ("a",) and "Left out: 2.png: no label" in said(manifest)


def test_the_coffee_labels_load(shared_data):
    folder = shared_data / "coffee-leaves"
    manifest = read_manifest(folder, Options(labels=folder / "labels.csv"))
    assert manifest.classes == ("cercospora", "healthy", "miner", "phoma", "rust") and manifest.background == "healthy"
    assert (len(manifest.split("train")), len(manifest.split("val"))) == (323, 167)
    assert sum(len(row.labels) == 2 for row in manifest.rows) == 68
    assert all(row.path.parent.name in row.labels for row in manifest.rows)
