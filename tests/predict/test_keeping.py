"""Nothing that a user has made is lost, and nothing private is shown, with no flags."""

import io
import os
import random
import shutil
import stat
import subprocess
import sys
import time

import pytest
from PIL import Image

from few_shot import FewShotError
from few_shot.datasets import draw_glyph, load_splits
from few_shot.predict import Classifier
from tests.predict.samples import read_csv, save, small_model, write_support

posix = pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")


@pytest.fixture
def file(model_file, support, tmp_path):
    Classifier(model_file).fit(support).save(path := tmp_path / "kept.classifier")
    return path


def labels_in(file):
    return {example.name: example.label for example in Classifier.load(file).examples_}


def test_two_writers_keep_each_others_edits(file):
    first, second = Classifier.load(file), Classifier.load(file)
    first.add([draw_glyph(7, 0)], ["one"], ["x"]).rename_class("汉字", "han").save(file)
    second.add([draw_glyph(8, 0)], ["汉字"], ["y"]).remove("=1+1/0.png").save(file)
    kept = labels_in(file)
    assert (kept["x"], kept["y"], len(kept)) == ("one", "han", 9)


WRITER = """
import sys
from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier
file, writer = sys.argv[1], int(sys.argv[2])
classifier = Classifier.load(file)
for number in range(1000):
    name = f"{writer}-{number}"
    classifier.add([draw_glyph(writer, number)], [f"class {writer}"], [name]).save(file)
    print(name, flush=True)
"""


@pytest.mark.slow
def test_writers_that_are_killed_at_random_lose_no_acknowledged_edit(file):
    chance, acknowledged = random.Random(0), set()
    for first in range(10, 28, 3):
        commands = ([sys.executable, "-c", WRITER, file, str(first + x)] for x in range(3))
        writers = [subprocess.Popen(x, stdout=subprocess.PIPE, text=True) for x in commands]
        acknowledged |= {writer.stdout.readline().strip() for writer in writers}
        for writer in writers:
            time.sleep(chance.uniform(0, 0.4))
            writer.kill()
            acknowledged |= {*writer.communicate()[0].split()}
        assert acknowledged <= labels_in(file).keys()
    Classifier.load(file).save(file)
    assert len(acknowledged) > 50 and len([*file.parent.glob("*classifier*")]) == 1


@posix
@pytest.mark.parametrize(
    "words",
    [
        "fit FILE --out NAME.classifier",
        "convert MODEL NAME.safetensors",
        "predict FILE DIR --csv NAME.csv",
    ],
)
def test_a_file_keeps_its_mode_and_its_link(words, command, file, model_file, support, tmp_path):
    *start, name = (
        {"FILE": file, "MODEL": model_file, "DIR": support}.get(x, x) for x in words.split()
    )
    real, link = tmp_path / "real" / name, tmp_path / name
    assert command(*start, real)[0] == 0
    real.chmod(0o600)
    link.symlink_to(real)
    assert command(*start, link)[0] == 0
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_killed_writers_partial_file_goes(command, model_file, tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        (left := tmp_path / f".model.safetensors.{gone.pid}.partial").touch()
    command("convert", model_file, tmp_path / "model.safetensors")
    assert not left.exists()


def test_fitting_again_keeps_edits_and_settings(command, model_file, support, queries, tmp_path):
    fit = "fit", model_file, "--support", support, "--out", (file := tmp_path / "kept")
    command(*fit, "--unknown")
    edits = "--add", "taught", queries[0], "--relabel", "汉字/1.png", "x", "--remove", "=1+1/0.png"
    command("fit", file, *edits, "--rename-class", "Ωμέγα", "omega")
    Classifier.load(file).add([draw_glyph(8, 0)], ["new"], ["camera"]).save(file)
    before = labels_in(file)
    save(draw_glyph(2, 7), support / "Ωμέγα/7.png")
    assert command(*fit)[0] == 0
    assert labels_in(file) == before | {"Ωμέγα/7.png": "omega"} and Classifier.load(file).unknown


def test_another_model_cannot_take_over_examples_that_have_no_file(command, support, file):
    Classifier.load(file).add([draw_glyph(8, 0)], ["new"], ["camera"]).save(file)
    status, _, err = command("fit", "proto-omniglot", "--support", support, "--out", file)
    assert status == 2 and "'camera'" in err and "camera" in labels_in(file)


def test_one_classifier_does_not_replace_the_edits_of_another(command, file, tmp_path):
    other = shutil.copy(file, tmp_path / "other.classifier")
    Classifier(small_model()).fit([draw_glyph(8, 0), draw_glyph(9, 0)], [*"ab"]).add(
        [draw_glyph(8, 1)], ["a"], ["camera"]
    ).save(other)
    status, _, err = command("fit", file, "--out", other)
    assert status == 2 and "camera" in err and "camera" in labels_in(other)
    assert command("fit", file, "--out", other, "--overwrite")[0] == 0
    assert labels_in(other) == labels_in(file)


def test_a_corrected_table_is_not_replaced(predict, queries, tmp_path):
    words = *queries, "--csv", (table := tmp_path / "labels.csv")
    assert predict(*words)[0] == predict(*words[1:])[0] == 0
    table.write_text(corrected := table.read_text("utf-8") + "more.png,mine\n", "utf-8")
    status, _, err = predict(*words)
    assert status == 2 and "--overwrite" in err and table.read_text("utf-8") == corrected
    assert predict(*words, "--overwrite")[0] == 0 and len(read_csv(table)) == len(queries)


def test_a_thumbnail_has_nothing_but_pixels(model_file):
    draw_glyph(0, 0).save(photo := io.BytesIO(), "JPEG", comment=b"Taken at home")
    classifier = Classifier(model_file).fit([photo, draw_glyph(1, 0)], [*"ab"])
    assert b"home" not in classifier.examples_[0].thumbnail
    assert Image.open(io.BytesIO(classifier.examples_[0].thumbnail)).size == (105, 105)


def test_a_removed_example_leaves_no_bytes(file):
    classifier = Classifier.load(file).add([draw_glyph(8, 0)], ["a secret"], ["my passport"])
    classifier.save(file)
    (example,) = (each for each in classifier.examples_ if each.label == "a secret")
    traces = b"secret", b"passport", example.thumbnail[-90:], example.features.tobytes()[:32]
    assert all(trace in file.read_bytes() for trace in traces)
    classifier.remove(example).save(file)
    assert not any(trace in file.read_bytes() for trace in traces)


@posix
def test_the_caches_of_a_users_images_are_private(model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("FEW_SHOT_CACHE", str(cache := tmp_path / "cache"))
    folder = write_support(tmp_path / "mine", dict.fromkeys("ab", 2))
    load_splits(folder, "all").part("test")
    Classifier(model_file).fit(folder)
    kept = [each for each in cache.rglob("*") if each.is_file() and "kernels" not in each.parts]
    assert kept and not any(
        (cache / x.relative_to(cache).parts[0]).stat().st_mode & 0o077 for x in kept
    )


def test_a_label_with_a_nul_is_refused(model_file):
    with pytest.raises(FewShotError, match="NUL"):
        Classifier(model_file).fit([draw_glyph(0, 0), draw_glyph(1, 0)], ["a\0", "b"])
