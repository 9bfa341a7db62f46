"""A table that is given in place of a folder."""

import io

import openpyxl
import pytest

from few_shot import FewShotError, datasets
from few_shot.datasets import read_labelled
from tests.datasets.folders import load, write_files

pytestmark = pytest.mark.usefixtures("empty_cache")

CLEAN = "path,label\npile/001.png,划痕\npile/b c.png,ok\n"
EXPECTED = {"ok": ["b c.png"], "划痕": ["001.png"]}


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / "work", ["pile/001.png", "pile/b c.png", "pile/d.png"])


def read(table, content, encoding=None):
    table.parent.mkdir(exist_ok=True)
    table.write_bytes(content.encode() if isinstance(content, str) else content)
    classes = datasets.read_labelled(table, encoding).part("train")
    return {name: [image.path.name for image in images] for name, images in classes.items()}


def test_a_table_is_a_data_set(root):
    (root / "labels.csv").write_text(CLEAN, "utf-8")
    assert load(root / "labels.csv", "all", min_images=1).part("test").names == ("ok", "划痕")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Defects, May\n\n" + CLEAN + ",\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("pile/", "C:\\Users\\me\\pile\\"),
        CLEAN.replace("png", "PNG"),
        CLEAN.removeprefix("path,label\n"),
        "id,label\n1,划痕\nb c,ok\n",  # A spreadsheet drops the zeros.
        "文件名,类别\n001.png,划痕\nb c.png,ok\n",
        "Label,No.,File Name\n划痕,7,001.png\nok,8,b c.png\n",
        "filename,划痕,ok\n001.png,TRUE,FALSE\nb c.png,FALSE,TRUE\n",
        "filename;划痕;ok;note\n001.png;1,00;0,00E+00;deep\nb c.png;;x;\n",
        "path;label;probability;closest;error\npile/001.png;划痕;0,9;;\npile/b c.png;ok;0,4;ok;\n"
        "pile/d.png;unknown;0,4;ok;\npile/e.png;;;;Cannot read it\n",
    ],
)
def test_a_table_as_people_save_it(root, content):
    assert read(root / "labels.csv", content) == EXPECTED


@pytest.mark.parametrize("name", ["target", "part", "Label"])
def test_a_one_hot_class_may_be_named_like_a_heading(root, name):
    found = read(root / "a.csv", f"filename,{name},scrap\n001.png,1,0\nb c.png,0,1\nd.png,0,1\n")
    assert found == {name: ["001.png"], "scrap": ["b c.png", "d.png"]}


def test_only_roboflows_table_is_one_hot_with_one_column(root):
    assert [*read(root / "_classes.csv", "filename, dog\nd.png, 1\n")] == ["dog"]
    assert [*read(root / "a.csv", "filename,has_dog\nd.png,1\n")] == ["1"]


@pytest.mark.parametrize(
    ("heading", "cells", "is_rival"),
    [
        ("correct label", ",dent,", True),
        ("richtig", "ok,bad,bad", True),
        ("", ",bad,", True),
        ("true label", "ok,ok,bad", False),
        ("class id", "0,0,1", False),
        ("label_2", "bad,bad,ok", False),
        ("note", ",blurred,", False),
    ],
)
def test_corrections_in_another_column_are_not_lost_in_silence(root, heading, cells, is_rival):
    rows = zip(["001.png,ok", "b c.png,ok", "d.png,bad"], cells.split(","), strict=True)
    text = "\n".join([f"path,label,{heading}", *map(",".join, rows)])
    if is_rival:
        with pytest.raises(FewShotError, match=f"columns 'label' and {heading!r}"):
            read(root / "a.csv", text)
    else:
        assert read(root / "a.csv", text) == {"bad": ["d.png"], "ok": ["001.png", "b c.png"]}


def test_a_workbook(root):
    book = openpyxl.Workbook()
    for row in ["Defects"], [], ["File", "Label"], [1, "划痕"], ["pile/b c.png", "ok"]:
        book.active.append(row)
    book.create_sheet("notes").append(["checked", "in May"])
    book.save(content := io.BytesIO())
    assert read(root / "labels.xlsx", content.getvalue()) == EXPECTED
    write_files(root, [], {"~$labels.xlsx": ""})
    assert [*datasets.read_labelled(root).part("train")] == [*EXPECTED]


def test_the_pages_table_has_no_class_unknown(root):
    header = "path,label,probability,predicted,corrected,error\n"
    rows = "001.png,划痕,0.9,ok,1,\nb c.png,ok,0.9,ok,0,\nd.png,unknown,0.5,unknown,0,\n"
    assert read(root / "sorted.csv", header + rows) == EXPECTED


def test_files_from_other_folders_do_not_become_a_namesake(root):
    write_files(root, "1.jpg")
    with pytest.raises(FewShotError, match=r"2 file.* cannot be found"):
        read(root / "a.csv", "path,label\n/old/cat/1.jpg,cat\n/old/dog/1.jpg,dog\n")


def test_a_list_may_have_spaces_in_paths_and_names(root):
    (root / "label_list.txt").write_text("0 划痕\n1 no fault\n", "utf-8")
    found = read(root / "train_list.txt", "pile/001.png 0\npile/b c.png\t1\n")
    assert found == {"no fault": ["b c.png"], "划痕": ["001.png"]}


def test_paths_may_start_from_where_predict_ran(root, monkeypatch):
    assert read(root / "out/labels.csv", CLEAN) == EXPECTED
    monkeypatch.chdir(root)
    assert read(root.parent / "elsewhere/labels.csv", CLEAN) == EXPECTED


def test_a_label_that_was_kept_from_being_a_formula_comes_back(root):
    assert [*read(root / "labels.csv", CLEAN.replace("ok", "'-ve"))] == ["-ve", "划痕"]


def test_another_encoding_is_asked_for_and_not_guessed(root):
    with pytest.raises(FewShotError, match="--encoding gbk"):
        read(root / "labels.csv", CLEAN.encode("gbk"))
    assert read(root / "labels.csv", CLEAN.encode("gbk"), "gbk") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "x.png,ok\ny.png,ok\n", "2 file.*line 4.*'x.png', 'y.png'"),
        ("a.csv", CLEAN + "pile/d.png,dent, deep\n", "Line 4 .* more cells"),
        ("a.csv", CLEAN + ",ok\n", "Line 4 .* names no file"),
        ("a.csv", "filename,a,b\nd.png,1,1\n", "Line 2 .* several labels: 'a', 'b'"),
        ("a.csv", "file,a,b\n1,1,0\nb c,0,1\nd,n/a,0\n", "Line 4 .* 'n/a' under the class 'a'"),
        ("a.csv", "file,width,height\nd.png,8,8\n", "no header that names"),
        ("a.txt", "pile/d.png 0,1,0\n", "several labels"),
        ("a.json", '{"class_names": ["a"], "class_roots": []}', "equal length"),
        ("a.xlsx", "", "CSV UTF-8"),
        ("a.csv", CLEAN + "pile/001.png,ok\n", "is '划痕' by .* and 'ok' by"),
    ],
)
def test_a_wrong_table_is_explained(root, name, content, message):
    with pytest.raises(FewShotError, match=message):
        read(root / name, content)


def test_a_name_that_fits_two_files_is_not_guessed(root):
    write_files(root, "other/d.png")
    with pytest.raises(FewShotError, match=r"may be .*other.d\.png or .*pile.d\.png"):
        read(root / "labels.csv", "id,label\nd,ok\n")


def test_a_broken_record_is_named_by_its_line(tmp_path):
    (table := tmp_path / "metadata.jsonl").write_text('{"file": "a.png", "label": "a"}\n{"file",}')
    with pytest.raises(FewShotError, match=r"Line 2 of .* JSON"):
        read_labelled(table)
