import pytest

from few_shot import FewShotError
from few_shot.datasets import MiniImageNet, load_splits
from tests.datasets.folders import SMALL, fingerprints_of, names_of, numbered, write_classes

CLASSES = {"train": ["c00", "c01", "c04"], "val": ["c02", "c05"], "test": ["c03", "c06"]}


@pytest.fixture
def root(tmp_path, empty_cache):
    root = tmp_path / "miniImageNet"
    for file in sorted(write_classes(root / "images", numbered(range(7))).glob("*/*")):
        file.rename(root / "images" / f"{file.parent.name}{file.name}")
    for part, names in CLASSES.items():
        rows = [f"{name}{number}.png,{name}\n" for name in names for number in range(3)]
        (root / f"{part}.csv").write_bytes(("filename,label\n" + "".join(rows)).encode())
    return root


def load(root):
    return load_splits("miniImageNet", settings=SMALL, data=root.parent)


def each_line(change):
    return lambda text: "".join(change(*line.split(",")) + "\n" for line in text.splitlines())


def test_the_tables_give_the_parts(root):
    assert names_of(load(root)) == CLASSES
    background = MiniImageNet("background", root.parent)
    assert (len(background), background.num_classes()) == (15, 5)
    assert len(MiniImageNet("evaluation", root.parent)) == 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tables_that_a_spreadsheet_saved_give_the_same(root, encoding):
    expected, clean = fingerprints_of(load(root)), (root / "train.csv").read_text()
    header, *rows = clean.splitlines(keepends=True)
    for text in (
        clean.replace("\n", "\r\n"),
        clean.replace("\n", "\r"),
        clean.replace(",", "\t"),
        "sep=;\n" + clean.replace(",", ";"),
        ";\r\n" + clean.replace(",", ";").replace("\n", "\r\n;\r\n\r\n"),
        clean.replace("filename,label", "FileName, LABEL "),
        each_line(lambda file, label: f'"{label}";"{file}";"a, note";')(clean),
        "".join([header, *rows[::-1], rows[0]]),
    ):
        (root / "train.csv").write_bytes(text.encode(encoding))
        assert fingerprints_of(load(root)) == expected, text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "header"),
        (b"one,two\nthree,four\n", "header"),
        (b"filename,label\n", "val.csv"),
        (b"filename,label\n\nc020.png\n", "Line 3 .* has no label"),
        (b"filename,label\n../val.csv,c02\n", "Line 2 .* not in .*images"),
        (b"filename,label\nc020.png,c00\n", "'c00', as train.csv does"),
        (b"filename,label\nc000.png,c02\n", "in 'c00' already"),
        (b"filename,label\nc020.png,caf\xe9\n", "CSV UTF-8"),
        (None, r"Cannot read .*val\.csv"),
    ],
)
def test_a_wrong_table_is_explained(root, content, message):
    (root / "val.csv").unlink()
    if content is not None:
        (root / "val.csv").write_bytes(content)
    with pytest.raises(FewShotError, match=message):
        load(root)
