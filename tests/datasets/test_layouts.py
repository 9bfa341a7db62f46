"""Data sets as other tools and sites lay them out, each as a folder and as a zip."""

import json
import logging
import unicodedata
import zipfile
import zlib

import pytest

from few_shot import FewShotError, datasets
from tests.datasets.folders import (
    load,
    names_of,
    numbered,
    write_classes,
    write_files,
    zipped,
)

pytestmark = pytest.mark.usefixtures("empty_cache")

PETS = {"cat": ["1"], "dog": ["2"]}
BIRDS = {"hen": ["3"], "owl": ["4"]}
MORE_PETS = {"cat": ["3"], "dog": ["4"]}
IN_FOLDERS = "images/cat/1.png images/dog/2.png images/hen/3.png images/owl/4.png"
FLAT = "images/1.png images/2.png images/3.png images/4.png"


def easyfsl(*names):
    roots = [f"./data/CUB/images/{name}" for name in names]
    return json.dumps({"class_names": names, "class_roots": roots})


def closer_look(*files):
    return json.dumps(
        {
            "label_names": ["cat", "dog", "hen", "owl"],
            "image_names": [f"/home/me/filelists/CUB/images/{file}" for file in files],
            "image_labels": [int(file[-5]) - 1 for file in files],
        }
    )


# The images, the other files, and the stems of each part's and class's images.
LAYOUTS = {
    "Roboflow": (
        "train/1.jpg train/2.jpg train/5.jpg valid/3.jpg test/4.jpg",
        {
            "README.roboflow.txt": "Pets - v1\n====\nThis dataset was exported",
            "train/_classes.csv": "filename, Unlabeled, cat, dog\n"
            "1.jpg, 0, 1, 0\n2.jpg, 0, 0, 1\n5.jpg, 1, 0, 0\n",
            "valid/_classes.csv": "filename, cat, dog\n3.jpg, 1, 0\n",
            "test/_classes.csv": "filename, cat, dog\n4.jpg, 0, 1\n",
        },
        {"train": PETS, "val": {"cat": ["3"]}, "test": {"dog": ["4"]}},
    ),
    "one part of Roboflow's": (
        "1.jpg 2.jpg",
        {"_classes.csv": "filename,cat,dog\n1.jpg,1,0\n2.jpg,0,1\n"},
        {"all": PETS},
    ),
    "Kaggle, ids without extensions": (
        "train/1.jpg train/2.jpg test/1.jpg test/3.jpg",
        {"labels.csv": "id,breed\n1,cat\n2,dog\n", "sample_submission.csv": "id,breed\n3,cat\n"},
        {"all": PETS},
    ),
    "Kaggle, a test table without labels": (
        "train_images/1.png train_images/2.png test_images/3.png",
        {"train.csv": "id_code,diagnosis\n1,cat\n2,dog\n", "test.csv": "id_code\n3\n"},
        {"all": PETS},
    ),
    "Kaggle, folders in their namesakes": (
        "train/train/1.png train/train/2.png test/test/1.png test/test/2.png",
        {"trainLabels.csv": "id,label\n1,cat\n2,dog\n"},
        {"all": PETS},
    ),
    "Kaggle, a third folder": (
        "train/1.png train/2.png test/3.png extra/4.png",
        {"labels.csv": "image,label\n1.png,cat\n2.png,dog\n"},
        {"all": PETS},
    ),
    "one table for both folders": (
        "train/1.png train/2.png test/3.png test/4.png",
        {"labels.csv": "id,label\n1,cat\n2,dog\n3,hen\n4,owl\n"},
        {"train": PETS, "test": BIRDS},
    ),
    "a column of parts": (
        FLAT,
        {
            "data.csv": ",file,class,split\n0,1.png,cat,train\n1,2.png,dog,train\n"
            "2,3.png,hen,test\n3,4.png,owl,test\n"
        },
        {"train": PETS, "test": BIRDS},
    ),
    "Hugging Face": (
        "train/1.png train/2.png test/3.png test/4.png",
        {
            "train/metadata.csv": "file_name,label\n1.png,cat\n2.png,dog\n",
            "test/metadata.jsonl": '{"file_name": "3.png", "label": "hen"}\n'
            '{"file_name": "4.png", "label": "owl"}\n',
        },
        {"train": PETS, "test": BIRDS},
    ),
    "Intel's scenes": (
        "seg_train/seg_train/cat/1.jpg seg_train/seg_train/dog/2.jpg seg_pred/seg_pred/5.jpg "
        "seg_test/seg_test/cat/3.jpg seg_test/seg_test/dog/4.jpg",
        {},
        {"train": PETS, "test": MORE_PETS},
    ),
    "background and evaluation": (
        "images_background/cat/1.png images_background/dog/2.png "
        "images_evaluation/hen/3.png images_evaluation/owl/4.png",
        {},
        {"train": PETS, "test": BIRDS},
    ),
    "alphabets": (
        "images_background/Greek/a/1.png images_background/Greek/b/2.png "
        "images_evaluation/Runes/a/3.png images_evaluation/Runes/b/4.png",
        {},
        {
            "train": {"Greek/a": ["1"], "Greek/b": ["2"]},
            "test": {"Runes/a": ["3"], "Runes/b": ["4"]},
        },
    ),
    "base and novel": (
        "base/cat/1.png base/dog/2.png val/fox/5.png novel/hen/3.png novel/owl/4.png",
        {},
        {"train": PETS, "val": {"fox": ["5"]}, "test": BIRDS},
    ),
    "EasyFSL": (
        IN_FOLDERS,
        {"train.json": easyfsl("cat", "dog"), "test.json": easyfsl("hen", "owl")},
        {"train": PETS, "test": BIRDS},
    ),
    "CloserLookFewShot": (
        IN_FOLDERS,
        {
            "base.json": closer_look("cat/1.png", "dog/2.png"),
            "novel.json": closer_look("hen/3.png", "owl/4.png"),
        },
        {"train": PETS, "test": BIRDS},
    ),
    "a table for each part": (
        IN_FOLDERS,
        {
            "train.csv": "filename,label\n1.png,cat\n2.png,dog\n",
            "test.csv": "filename,label\n3.png,hen\n4.png,owl\n",
        },
        {"train": PETS, "test": BIRDS},
    ),
    "a table of the training part alone": (
        IN_FOLDERS,
        {"train.csv": "filename,label\n1.png,cat\n2.png,dog\n"},
        {"all": PETS},
    ),
    "a table of the test part alone": (
        IN_FOLDERS,
        {"test.csv": "filename,label\n3.png,hen\n4.png,owl\n"},
        {"train": PETS, "test": BIRDS},
    ),
    "lists of classes": (
        IN_FOLDERS,
        {"splits/train.txt": "cat\ndog\n", "splits/test.txt": "hen\nowl\n"},
        {"train": PETS, "test": BIRDS},
    ),
    "class names as a table": (
        IN_FOLDERS,
        {"train.csv": "class_name\ncat\ndog\n", "test.csv": "hen\nowl\n"},
        {"train": PETS, "test": BIRDS},
    ),
    "PaddleClas": (
        FLAT,
        {
            "train_list.txt": "images/1.png 0\nimages/2.png 1\n",
            "val_list.txt": "images/3.png 0\nimages/4.png 1\n",
            "pets_label_list.txt": "1 dog\n0 cat\n",
        },
        {"train": PETS, "val": MORE_PETS},
    ),
    "PaddleX": (
        "cat/1.png dog/2.png cat/3.png dog/4.png",
        {
            "train_list.txt": "cat/1.png 0\ndog\\2.png 1\n",
            "test_list.txt": "cat/3.png 0\ndog/4.png 1\n",
            "labels.txt": "cat\ndog\n",
        },
        {"train": PETS, "test": MORE_PETS},
    ),
    "Tiny ImageNet": (
        "train/cat/images/1.JPEG train/dog/images/2.JPEG val/images/3.JPEG val/images/4.JPEG "
        "test/images/5.JPEG",
        {"val/val_annotations.txt": "3.JPEG\tcat\t0\t9\t44\t62\n4.JPEG\tdog\t1\t5\t57\t59\n"},
        {"train": PETS, "val": MORE_PETS},
    ),
    "class folders to train on, and a table to test on": (
        "Train/cat/1.png Train/dog/2.png Test/3.png Test/4.png",
        {"Test.csv": "Width,Height,ClassId,Path\n8,8,cat,Test/3.png\n8,8,dog,Test/4.png\n"},
        {"train": PETS, "test": MORE_PETS},
    ),
    "CUB, whose lists give no labels": (
        "images/cat/1.jpg images/dog/2.jpg",
        {
            "classes.txt": "1 cat\n2 dog\n",
            "images.txt": "1 cat/1.jpg\n2 dog/2.jpg\n",
            "image_class_labels.txt": "1 1\n2 2\n",
            "train_test_split.txt": "1 0\n2 1\n",
        },
        {"all": PETS},
    ),
    "class folders and notes": (
        "cat/1.png dog/2.png",
        {"sizes.csv": "file,width\n1.png,8\n2.png,9\n", "cat/labels.csv": "a,b\n"},
        {"all": PETS},
    ),
    "PP-ShiTu's gallery": (
        "gallery/1.jpg gallery/2.jpg",
        {"data_update.txt": "gallery/1.jpg\tcat\ngallery/2.jpg\tdog\n"},
        {"all": PETS},
    ),
    "PaddleClas, with each image's id": (
        "img/1.jpg img/2.jpg img/3.jpg",
        {"train_list.txt": "img/1.jpg 0 1\nimg/2.jpg 1 2\nimg/3.jpg 1 3\n"},
        {"all": {"0": ["1"], "1": ["2", "3"]}},
    ),
    "Label Studio's CSV": (
        "images/5f3a9c1e-1.jpg images/0a3a9c1e-2.jpg",
        {
            "export.csv": "annotation_id,annotator,choice,id,image\n"
            "1,1,cat,1,/data/upload/1/5f3a9c1e-1.jpg\n2,1,dog,2,/data/upload/1/0a3a9c1e-2.jpg\n"
        },
        {"all": {"cat": ["5f3a9c1e-1"], "dog": ["0a3a9c1e-2"]}},
    ),
    "Label Studio's JSON, beside the originals": (
        "images/1.jpg images/2.jpg",
        {
            "project-1.json": json.dumps(
                [
                    {
                        "data": {"image": f"/data/upload/1/5f3a9c1e-{number}.jpg"},
                        "annotations": [{"result": [{"value": {"choices": [label]}}]}],
                    }
                    for number, label in [(1, "cat"), (2, "dog")]
                ]
            )
        },
        {"all": PETS},
    ),
    "Teachable Machine": (
        "cat-!-1.jpg dog-!-2.jpg",
        {"manifest.json": '{"type":"image"}'},
        {"all": {"cat": ["cat-!-1"], "dog": ["dog-!-2"]}},
    ),
    "names that start with numbers": (
        "images/1.png images/2.png",
        {"train.txt": "images/1.png 0\nimages/2.png 1\n", "labels.txt": "1 yuan\n5 yuan\n"},
        {"all": {"1 yuan": ["1"], "5 yuan": ["2"]}},
    ),
    "batches, and a table": (
        "may/1.png may/2.png june/3.png june/4.png",
        {"labels.csv": "file,label\n1.png,cat\n2.png,dog\n3.png,cat\n4.png,dog\n"},
        {"all": {"cat": ["3", "1"], "dog": ["4", "2"]}},
    ),
    "class folders, with boxes of the same classes": (
        "cat/1.png dog/2.png",
        {"cat/1.xml": "<object><name>cat</name><bndbox/><bndbox></bndbox></object>"},
        {"all": PETS},
    ),
    "an empty class": ("cat/1.png dog/2.png", {"fox/.keep": ""}, {"all": PETS | {"fox": []}}),
}


def stems(labelled):
    return {
        part: {name: [image.path.stem for image in images] for name, images in classes.items()}
        for part, classes in labelled.parts.items()
    }


@pytest.mark.parametrize("as_zip", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_classes_and_parts(tmp_path, name, as_zip):
    images, others, expected = LAYOUTS[name]
    root = write_files(tmp_path / "data", images, others)
    source = zipped(root, tmp_path / "data.zip") if as_zip else root
    classes = {name for part in expected.values() for name in part if part[name]}
    assert load(source, "all", min_images=1).part("test").names == tuple(sorted(classes))
    assert stems(datasets.read_labelled(source)) == expected


@pytest.mark.parametrize("name", ["EasyFSL", "a table for each part"])
def test_test_classes_are_not_trained_on(tmp_path, name):
    root = write_files(tmp_path, *LAYOUTS[name][:2])
    split = load(root, min_images=1, for_scoring=True).class_split
    assert ([*split["train"]], [*split["test"]]) == ([*PETS], [*BIRDS])


def test_a_part_is_supplied_with_a_word(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    labelled = datasets.read_labelled(write_files(tmp_path, *LAYOUTS["PaddleClas"][:2]))
    assert labelled.has_parts
    assert [*labelled.part("train")] == ["cat", "dog"]
    assert "its training part is used: 2 classes, 2 images" in caplog.text
    with pytest.raises(FewShotError, match="no test part, only train and val"):
        labelled.part("test")


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("train/1.png valid/2.png test/3.png", "'test', 'train', 'valid' .* look like parts"),
        ("train/images/1.png val/images/2.png", "look like parts"),
        ("train/cat.0.jpg train/dog.0.jpg test1/1.jpg", "look like parts"),
        ("day/cat/1.png day/dog/2.png night/cat/3.png night/dog/4.png", "'day'.*'day/cat'"),
    ],
)
def test_an_unclear_layout_is_refused_with_both_readings(tmp_path, images, message):
    with pytest.raises(FewShotError, match=message):
        load(write_files(tmp_path, images), "all", min_images=1)


def test_many_classes_of_folders_are_classes_with_a_warning(tmp_path, caplog):
    root = write_classes(tmp_path, {f"{name}/{day}": 1 for name in "abcd" for day in ("mo", "tu")})
    assert load(root, "all").part("test").names == tuple("abcd")
    assert "inner ones ('a/mo'" in caplog.text


def write_lists(root, train, val):
    for name, numbers in ("train_list.txt", train), ("val_list.txt", val):
        rows = [f"c{k:02}/{number}.png c{k:02}\n" for k in range(6) for number in numbers]
        (root / name).write_text("".join(rows))


def test_lists_that_split_only_the_images_are_trained_on_by_their_training_part(tmp_path):
    root = write_classes(tmp_path / "data", numbered(range(6)))
    write_lists(root, train=[1, 2], val=[0])
    trained = load(root)
    assert trained.part("train").counts.tolist() == [2, 2]
    assert names_of(load(root, stored=trained.class_split, for_scoring=True)) == names_of(trained)


def test_a_run_that_followed_the_folders_keeps_to_them(tmp_path):
    root = write_classes(tmp_path / "data", numbered(range(6)))
    before = load(root)
    write_lists(root, train=[1, 2], val=[0])
    after = load(root, stored=before.class_split)
    assert after.part("train").fingerprint() == before.part("train").fingerprint()


def test_an_accent_is_the_same_however_it_is_stored(tmp_path):
    names = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    root = write_files(tmp_path, f"{names[0]}/1.png {names[1]}/2.png tea/3.png")
    assert stems(datasets.read_labelled(root)) == {"all": {"café": ["1", "2"], "tea": ["3"]}}


def test_a_stored_split_keeps_its_own_spelling_of_an_accent(tmp_path):
    root = write_classes(tmp_path / "data", numbered(range(6), prefix="é"))
    split = json.dumps(load(root).class_split, ensure_ascii=False)
    stored = json.loads(unicodedata.normalize("NFD", split))
    again = load(root, stored=stored, for_scoring=True)
    assert (again.split, again.class_split) == ("standard", stored)


BOXED = "JPEGImages/1.jpg JPEGImages/2.jpg Visualization/1.jpg"


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("annotations.json", '{"images": [{"file_name": "1.jpg"}], "annotations": []}', "COCO"),
        ("labels/1.txt", "0 0.5 0.5 0.25 0.1", "YOLO"),
        ("metadata.jsonl", '{"file_name": "1.jpg", "objects": {"bbox": [[1]]}}', "Hugging Face"),
        ("Annotations/1.xml", "<name>cat</name><bndbox></bndbox>", "Pascal VOC"),
        ("JPEGImages/1.json", '{"shapes": [{"label": "cat"}], "imagePath": "1.jpg"}', "LabelMe"),
    ],
)
def test_boxes_are_refused(tmp_path, name, text, kind):
    with pytest.raises(FewShotError, match=f"boxes for detection, in the format of {kind}"):
        datasets.read_labelled(write_files(tmp_path, BOXED, {name: text}))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"labels.csv": "file,label\n1.png,cat\n2.png,cat"}, "'dog' by its folder, and 'cat' by"),
        ({"a.csv": "file,kind\n1.png,tame\n2.png,wild"}, "Both the folders and"),
        ({"labels.csv": "file,kind,age\n1.png,tame,1\n2.png,wild,2"}, "no header that names"),
        ({"labels.xls": ""}, "Save it as .xlsx"),
        (
            {"a.csv": "file,label\n1.png,cat\n2.png,dog", "b.txt": "1.png dog\n2.png dog"},
            r"'cat' by .*a\.csv, and 'dog' by .*b\.txt",
        ),
    ],
)
def test_labels_that_disagree_or_cannot_be_read_are_refused(tmp_path, texts, message):
    with pytest.raises(FewShotError, match=message):
        datasets.read_labelled(write_files(tmp_path, "cat/1.png dog/2.png", texts))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["cat", "cat ", "dog"], ["cat", "dog"]),
        (["a", "A", "cat+"], ["A", "a", "cat+"]),
        (["cat", "#N/A", "#REF!"], ["cat"]),
        (["cat", "unknown", "?"], ["?", "cat", "unknown"]),
        (["cat", "Cat", "dog"], None),
        (["cat", "cat.", "dog"], None),
    ],
)
def test_slips_in_labels(tmp_path, labels, classes):
    rows = "".join(f'{number}.png,"{label}"\n' for number, label in enumerate(labels))
    root = write_files(tmp_path, "0.png 1.png 2.png", {"labels.csv": "file,label\n" + rows})
    if classes:
        assert [*datasets.read_labelled(root).part("train")] == classes
    else:
        with pytest.raises(FewShotError, match="look like one"):
            datasets.read_labelled(root)


def test_the_spaces_round_a_folders_name_are_trimmed(tmp_path):
    root = write_files(tmp_path, ["cat/1.png", "cat /2.png", "dog/3.png"])
    assert stems(datasets.read_labelled(root)) == {"all": {"cat": ["1", "2"], "dog": ["3"]}}


def test_an_image_in_two_classes_is_named(tmp_path, caplog):
    root = write_classes(tmp_path / "data", {"cat": 2, "dog": 2})
    (root / "dog/copy.png").write_bytes((root / "cat/1.png").read_bytes())
    load(root, "all").part("test")
    assert "'cat/1.png' (cat) and 'dog/copy.png' (dog)" in caplog.text


def test_a_zip_with_unicode_path_fields(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, plain in ("划痕/1.png", "??/1.png"), ("ok/2.png", "ok/2.png"):
            field = b"\1" + zlib.crc32(plain.encode()).to_bytes(4, "little") + name.encode()
            (entry := zipfile.ZipInfo(plain)).extra = b"up" + bytes([len(field), 0]) + field
            archive.writestr(entry, b"")
    assert [*datasets.read_labelled(tmp_path / "a.zip").part("train")] == ["ok", "划痕"]


def test_every_damaged_image_is_named_in_one_run(tmp_path):
    root = write_classes(tmp_path / "data", numbered(range(6)))
    for names in names_of(load(root)).values():
        (root / names[0] / "1.png").write_text("damaged")
    with pytest.raises(FewShotError, match="3 images cannot be read") as caught:
        load(root).part("train")
    assert str(caught.value).count("1.png") == 3


def test_a_zip_from_chinese_windows(tmp_path):
    archive = zipped(write_classes(tmp_path / "d", {"XXXX": 2, "ok": 2}), tmp_path / "d.zip")
    archive.write_bytes(archive.read_bytes().replace(b"XXXX", "划痕".encode("gbk")))
    with pytest.raises(FewShotError, match="--encoding gbk"):
        load(archive, "all")
    assert load(archive, "all", encoding="gbk").part("test").names == ("ok", "划痕")
    with pytest.raises(FewShotError, match="no encoding 'gkb'"):
        load(archive, encoding="gkb")
