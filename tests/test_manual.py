"""The manual is true: its links lead somewhere, its flags exist, and the README's commands run."""

import re
import shlex
import shutil

import pytest

from few_shot.__main__ import VERBS, main
from tests.compatibility.surface import flags_of, public_names
from tests.pages import PAGES, ROOT, code_on, run_python_on, text_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_on(page):
    """The words after each `few-shot` in its shell blocks."""
    lines = "".join(code_on(page, "sh")).replace("&&", "\n").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in commands if words[:1] == ["few-shot"]]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)(.*?)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@each_page
def test_commands_use_flags_that_exist(page):
    for verb, *words in commands_on(page):
        assert verb in VERBS
        own = re.findall(r"--\w+", text_of("examples/extend.py")) if "--plugin" in words else ()
        assert not {word for word in words if word.startswith("--")} - {*flags_of(verb), *own}


def test_both_readmes_give_the_same_commands_and_figures():
    english, chinese = "README.md", "README.zh-CN.md"
    assert commands_on(english) == commands_on(chinese)
    assert code_on(english, "python") == code_on(chinese, "python")
    figures = [set(re.findall(r"\d+\.\d+", text_of(page))) for page in (english, chinese)]
    assert figures[0] == figures[1]


def test_the_api_page_has_every_public_name():
    pytest.importorskip("torch")
    names = {name.rpartition(".")[2] for name in public_names()}
    assert not names - set(re.findall(r"`(\w+)", prose_of("docs/api.md")))


def test_the_api_pages_example_tells_three_characters_apart():
    assert run_python_on("docs/api.md")["logits"].argmax(1).tolist() == [0, 1, 2]


def test_the_readmes_python_labels_a_drawing(clone):
    assert run_python_on("README.md")["labels"].tolist() == ["alpha"]


def test_the_readme_labels_the_drawings(clone, capsys):
    assert main(next(words for words in commands_on("README.md") if words[0] == "predict")) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(rows) == 5
    assert all(path.endswith(f"{label}.png") for label, _, path in rows)


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_readmes_first_training_learns(clone, capsys, whole):
    words = next(words for words in commands_on("README.md") if words[0] == "train")
    shortened = [] if whole else ["--episodes-per-epoch", "10", "--report", "False"]
    assert main([*words, *shortened]) == 0
    accuracy = float(re.search(r"([\d.]+) ?%", capsys.readouterr().out)[1])
    assert accuracy > (97 if whole else 85)


@pytest.mark.slow
def test_the_readmes_other_commands_run(clone, omniglot_data, monkeypatch):
    pytest.importorskip("paddle2onnx")
    pytest.importorskip("torch")
    monkeypatch.setenv("FEW_SHOT_DATA", str(omniglot_data))
    for folder, drawings in {"my-examples": "support", "my-photos": "queries"}.items():
        shutil.copytree(clone / "examples/drawings" / drawings, clone / folder)
    for drawing in (clone / "my-photos").iterdir():  # Leaving one out takes two of each class.
        shutil.copy(drawing, clone / "my-examples" / drawing.stem)
    shortened = {"train": ["--epochs", "1", "--episodes-per-epoch", "2"]}
    for words in commands_on("README.md"):
        if words[0] == "serve":  # It would never return, and has tests of its own.
            continue
        assert main([*words, *shortened.get(words[0], [])]) == 0, words
