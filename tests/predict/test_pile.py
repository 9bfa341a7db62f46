"""From a pile to a labelled set: `suggest`, --transductive and --write."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from few_shot import Classifier
from few_shot.core.features import unit
from few_shot.datasets import draw_glyph
from few_shot.datasets.labelled import read_labelled
from few_shot.predict import layouts
from few_shot.predict.pile import informed
from few_shot.suggest import suggest

MODEL, SIZES = "proto-omniglot", {"a": 20, "b": 10, "c": 6, "d": 4}


@pytest.fixture
def pile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pile").mkdir()
    for character, (kind, count) in enumerate(SIZES.items()):
        for hand in range(count):
            draw_glyph(character, hand).save(f"pile/{kind} {hand}.png")
    return Path("pile")


def kinds_in(rows):
    return [Path(row["path"]).name[0] for row in rows]


def fill_in(table):
    rows = [*csv.reader(table.read_text("utf-8-sig").splitlines())]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *([x, Path(x).name[0], *y] for x, _, *y in rows[1:])])


def test_a_table_is_filled_in_rounds_and_then_labels_the_pile(pile, command):
    assert command("suggest", MODEL, pile, "--count", 2, "--csv", "labels.csv")[0] == 0
    fill_in(table := Path("labels.csv"))
    command("suggest", MODEL, pile, "--count", 3, "--support", table, "--csv", table)
    fill_in(table)
    assert len({*table.read_text().splitlines()}) == 6
    rows = json.loads(command("predict", MODEL, "--support", table, pile, "--json")[1])
    assert [row["label"] for row in rows] == kinds_in(rows)


def test_it_covers_the_pile_and_then_looks_for_new_classes(pile, command):
    status, out, _ = command("suggest", MODEL, pile, "--count", 4)
    rows = [*csv.DictReader(out.splitlines())]
    assert status == 0 and kinds_in(rows) == [*SIZES]
    assert [int(row["stands_for"]) for row in rows] == [*SIZES.values()]
    known = Classifier(MODEL).fit([pile / "a 0.png", pile / "b 0.png"], ["a", "b"])
    assert sorted(kinds_in(suggest(known, pile, 2))) == ["c", "d"]


def test_copies_are_listed_and_passed_over(tmp_path, command):
    for character in range(3):
        draw_glyph(character, 0).save(tmp_path / f"{character}.png")
        Image.open(tmp_path / f"{character}.png").save(tmp_path / f"{character}.jpg", quality=92)
    (tmp_path / "broken.png").write_text("text")
    status, out, err = command("suggest", MODEL, tmp_path, "--count", 5, "--json")
    groups = [[Path(x).stem for x in (row["path"], *row["copies"])] for row in json.loads(out)]
    assert sorted(groups) == [["0", "0"], ["1", "1"], ["2", "2"]]
    assert status == 1 and "broken.png" in err and "only 3" in err
    known = Classifier(MODEL).add([tmp_path / "0.png"], ["a"])
    assert sorted(kinds_in(suggest(known, sorted(tmp_path.glob("?.jpg")), 3))) == ["1", "2"]


@pytest.mark.parametrize(("sizes", "gain"), [([60] * 5, 0.05), ([200, 60, 20, 8, 4], -0.01)])
def test_the_pile_helps_if_it_is_even_and_does_no_harm_if_not(sizes, gain):
    random, truth = np.random.default_rng(0), np.arange(5).repeat(sizes)
    centres = random.normal(size=(5, 100))
    examples, queries = (
        unit(x + 1.7 * random.normal(size=x.shape)) for x in (centres, centres[truth])
    )
    alone = softmax(15 * queries @ examples.T, 1)
    together = informed(alone, [*queries], [*examples], np.arange(5))
    assert np.mean(together.argmax(1) == truth) > np.mean(alone.argmax(1) == truth) + gain
    np.testing.assert_allclose(together.sum(1), 1, atol=1e-5)


def test_transductive_answers_keep_foreign_images_unknown(pile):
    examples, files = [pile / f"{kind} 0.png" for kind in SIZES], sorted(pile.iterdir())
    alone, together = (
        Classifier(MODEL, transductive=x).fit(examples, [*SIZES]) for x in (False, True)
    )
    assert abs(alone.predict_proba(files) - together.predict_proba(files)).max() > 1e-3
    labels = together.predict([*files, Image.new("L", (28, 28), 255)]).tolist()
    assert labels == [*(file.name[0] for file in files), "unknown"]


@pytest.mark.parametrize(
    "flags",
    [(), ("--val-share", 0.3), ("--layout", "paddlex")],
    ids=["folders", "split", "paddlex"],
)
def test_what_is_written_is_read_back(pile, command, flags):
    names = {"a": "big cat", "b": "猫", "c": "7", "d": "d"}
    Classifier(MODEL).fit([pile / f"{x} 0.png" for x in SIZES], [*names.values()]).save(
        "c.classifier"
    )
    (pile / "again").mkdir()
    for file in pile.glob("a*.png"):
        Image.open(file).save(pile / "again" / file.name, compress_level=1)
    Image.new("L", (28, 28), 255).save(pile / "blank.png")
    before = {file: file.read_bytes() for file in pile.rglob("*.png")}
    status, _, err = command("predict", "c.classifier", pile, "--write", "out", *flags)
    assert status == 0 and "1 are unknown" in err
    assert before == {file: file.read_bytes() for file in pile.rglob("*.png")}
    parts = read_labelled("out").parts
    found = [(x, y, z) for x, each in parts.items() for y, files in each.items() for z in files]
    wanted = [(names[x.name[0]], y) for x, y in before.items() if x.name != "blank.png"]
    assert sorted((label, file.path.read_bytes()) for _, label, file in found) == sorted(wanted)
    twins = Counter((part, Image.open(x.path).tobytes()) for part, y, x in found if y == "big cat")
    assert {*twins.values()} == {2} and len(parts) == 1 + bool(flags)
    assert "exists" in command("predict", "c.classifier", pile, "--write", "out")[2]


def test_paddlexs_lists_have_two_words_a_line():
    paths, lists = layouts.plan(["x/a b.png", "y/A b.png"], ["big cat", "dog"], [0, 1], "paddlex")
    assert paths == ["images/a_b.png", "images/A_b-2.png"]
    assert lists == {
        "label.txt": "0 big cat\n1 dog\n",
        "train.txt": "images/a_b.png 0\n",
        "val.txt": "images/A_b-2.png 1\n",
    }


def test_no_class_name_leaves_the_folder_or_joins_another():
    labels = ["..", "/etc", "a/b", "a\\b", "A", "a", "con", ".hidden", "x" * 300]
    paths = layouts.plan(["1.png"] * len(labels), labels, [False] * len(labels), "folders").paths
    folders = {path.split("/")[0].lower() for path in paths if path.count("/") == 1}
    assert len(folders) == len(labels) and not any(x[0] == "." or len(x) > 255 for x in folders)


def test_a_round_joins_a_table_as_a_spreadsheet_saved_it(pile, command):
    first = [x["path"] for x in suggest(MODEL, pile, 3)]
    rows = "note;label;path", f"x;a;{first[0]}", f";b;{first[1]}", f"no class;;{first[2]}"
    (table := Path("labels.csv")).write_text("\n".join(rows))
    assert (
        command("suggest", MODEL, pile, "--count", 37, "--support", table, "--csv", table)[0] == 0
    )
    rows = [*csv.DictReader(table.read_text().splitlines(), delimiter=";")]
    assert sorted(x["path"] for x in rows) == sorted(map(str, pile.iterdir()))
    assert {x["label"] + x["note"] for x in rows[3:]} == {""}
