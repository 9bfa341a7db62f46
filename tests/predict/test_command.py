import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from wcwidth import wcswidth

from few_shot.predict import Classifier
from few_shot.text import for_spreadsheet, for_terminal
from tests.predict.samples import CLASSES, read_csv


def test_json_gives_the_classifiers_answers(predict, model_file, support, queries):
    for clutter in ("Thumbs.db", "notes.txt", "._0.png", "__MACOSX/0.png"):
        for folder in (support, support / CLASSES[0], queries[0].parent):
            (folder / clutter).parent.mkdir(exist_ok=True)
            (folder / clutter).write_text("not an image")
    status, out, err = predict(queries[0].parent, "--json")
    answers = Classifier(model_file).fit(support).predict_proba(queries)
    assert (status, err) == (0, "")
    assert json.loads(out) == [
        {"path": str(path), "label": CLASSES[row.argmax()], "probability": pytest.approx(row.max())}
        | {"rejected": False}
        for path, row in zip(queries, answers, strict=True)
    ]


@pytest.mark.parametrize(("top", "count"), [(1, 1), (3, 3), (99, 4)])
def test_top_in_json_and_csv(predict, queries, tmp_path, top, count):
    _, out, _ = predict(*queries, "--top", top, "--json", "--csv", tmp_path / "new" / "out.csv")
    for row, line in zip(json.loads(out), read_csv(tmp_path / "new" / "out.csv"), strict=True):
        chances = [guess["probability"] for guess in row["top"]]
        assert len(chances) == count
        assert chances == sorted(chances, reverse=True)
        assert row["top"][0] == {"label": row["label"], "probability": row["probability"]}
        assert [float(line[key]) for key in line if key.startswith("probability")] == chances


def test_the_table_lines_up(predict, queries):
    lines = predict(*queries, "--top", 2)[1].splitlines()
    assert lines[0].split() == ["label", "probability"] * 2 + ["path"]
    ends = ["path", *map(str, queries)]
    assert all(line.endswith(end) for line, end in zip(lines, ends, strict=True))
    starts = {wcswidth(line.removesuffix(end)) for line, end in zip(lines, ends, strict=True)}
    assert len(starts) == 1


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "gbk"])
def test_any_terminal(predict, queries, monkeypatch, encoding):
    def printed(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
            assert predict(*queries, *flags)[0] == 0
            return sys.stdout.buffer.getvalue().decode(encoding)

    assert ("汉字" if encoding == "gbk" else r"\u6c49\u5b57") in printed()
    assert [row["path"] for row in json.loads(printed("--json"))] == list(map(str, queries))


def test_a_name_cannot_break_a_line_or_drive_the_terminal():
    assert for_terminal("a\nb\x1b[2J", "utf-8") == r"a\nb\x1b[2J"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such file names")
def test_names_in_no_known_encoding(predict, support, queries, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (support / CLASSES[1]).rename(support / name)
    query = shutil.copy(support / name / "0.png", tmp_path / f"{name}.png")
    assert predict(query)[1].count(r"caf\xe9") == 2
    (row,) = json.loads(predict(query, "--json", "--csv", tmp_path / "out.csv")[1])
    assert row["path"] == str(query)
    assert row["label"] == read_csv(tmp_path / "out.csv")[0]["label"] == r"caf\xe9"


def test_formulas_stay_text_in_the_csv(predict, support, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copy(support / "=1+1" / "0.png", "@SUM(1).png")
    status, out, _ = predict("@SUM(1).png", "--csv", "out.csv")
    (row,) = read_csv(tmp_path / "out.csv")
    assert (status, out, row["path"], row["label"]) == (0, "", "'@SUM(1).png", "'=1+1")
    for name in ("+1", "-1", " =1", "\tx", "\uff1d1"):
        assert for_spreadsheet(name) == "'" + name
    assert for_spreadsheet("a=1") == "a=1"


def test_bad_queries_are_reported_in_their_rows(predict, queries, tmp_path):
    expected = json.loads(predict(*queries, "--json")[1])
    queries[1].write_bytes(b"")
    queries[2].unlink()
    status, out, err = predict(*queries, "--json", "--csv", tmp_path / "out.csv")
    rows = json.loads(out)
    assert status == 1
    assert "2 of 4" in err
    assert [row["label"] for row in rows] == [
        expected[0]["label"],
        None,
        None,
        expected[3]["label"],
    ]
    assert "damaged" in rows[1]["error"]
    assert [line["error"] for line in read_csv(tmp_path / "out.csv")] == [
        row.get("error", "") for row in rows
    ]
    assert f"error: Cannot read {queries[1]}" in predict(queries[1])[1]


def test_a_damaged_example_stops_the_command(predict, support, queries, tmp_path):
    damaged = support / CLASSES[2] / "1.png"
    damaged.write_bytes(damaged.read_bytes()[:80])
    (tmp_path / "out.csv").write_text("earlier")
    status, out, err = predict(*queries, "--json", "--csv", tmp_path / "out.csv", "--overwrite")
    assert (status, out) == (2, "")
    assert str(damaged) in err
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda support: [shutil.rmtree(support / name) for name in CLASSES[1:]], "only one class"),
        (lambda support: [shutil.rmtree(support / name) for name in CLASSES], "no class folders"),
        (lambda support: shutil.copy(support / CLASSES[0] / "0.png", support), "lies directly in"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_wrong_layout_shows_the_right_one(predict, support, queries, spoil, cause):
    spoil(support)
    status, out, err = predict(*queries)
    assert (status, out) == (2, "")
    assert cause in err
    assert "  examples/\n    cat/\n      1.png" in err


def test_bad_arguments(predict, queries, tmp_path):
    (tmp_path / "empty").mkdir()
    first = queries[0].read_bytes()
    for arguments, cause in [
        ((*queries, "--top", 0), "--top must be at least 1"),
        ((tmp_path / "empty",), "nothing to label"),
        ((tmp_path / "typo",), "typo does not exist"),
        (("--csv", *queries), "not a .csv file"),
        ((*queries, "--csv", queries[0] / "out.csv"), "Cannot write"),
    ]:
        status, out, err = predict(*arguments)
        assert (status, out) == (2, "")
        assert cause in err
    assert queries[0].read_bytes() == first


def test_wildcards_that_no_shell_expanded(predict, queries):
    rows = json.loads(predict(queries[0].parent / "*.PNG", "--json")[1])
    assert [row["path"] for row in rows] == list(map(str, queries))


@pytest.mark.parametrize("verb", ["predict", "export"])
def test_help_is_plain_and_needs_no_paddle(verb):
    command = [sys.executable, "-X", "importtime", "-m", f"few_shot.{verb}", "--help"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert b"--support" in done.stdout
    assert done.stdout.isascii()
    assert b" paddle\n" not in done.stderr.replace(b"\r", b"")


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_reader_that_leaves_early(predict, queries, tmp_path, monkeypatch):
    for flags in ([], ["--json", "--csv", tmp_path / "out.csv"]):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", pipe)
            status, _, err = predict(*queries, *flags)
        assert status == 0
        assert "error" not in err
    assert len(read_csv(tmp_path / "out.csv")) == len(queries)
