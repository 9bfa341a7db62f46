"""Inspection. What needs the real weights skips without them; the rest has a made-up network."""

import json
import pickle

import numpy as np
import paddle
import pytest
from PIL import Image

from examples.make_parts import KINDS, draw_part
from few_shot import Classifier, FewShotError
from few_shot.checkpoints import load_model
from few_shot.embed import surface
from few_shot.eval import evaluate_classifier
from few_shot.export import export_model
from few_shot.images.preparing import ImageSettings, prepare_image
from few_shot.ops.choice import use_kernels
from few_shot.ops.precision import nearness_to
from few_shot.predict.defects import bank, scores
from few_shot.predict.defects.threshold import refined, threshold_at
from tests.predict.samples import parts, read_csv


@pytest.fixture(scope="module")
def real():
    try:
        return load_model("defects")
    except FewShotError as error:
        pytest.skip(str(error))


def touches(box, other):
    return all(box[at] < other[at + 2] and other[at] < box[at + 2] for at in (0, 1))


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """As MVTec AD lays a part out."""
    root = tmp_path_factory.mktemp("plate")
    groups = {"train/good": (0, None), "test/good": (10, None), "test/stain": (20, "stain")}
    for folder, (start, flaw) in groups.items():
        (root / folder).mkdir(parents=True)
        for number in range(4):
            image, box = draw_part(start + number, flaw)
            image.save(root / folder / f"{number}.png")
            if box:
                (mask := Image.new("L", image.size)).paste(255, box)
                (root / "ground_truth/stain").mkdir(parents=True, exist_ok=True)
                mask.save(root / f"ground_truth/stain/{number}_mask.png")
    return root


def test_one_good_image_finds_each_flaw_and_boxes_it(real, tree, command, tmp_path):
    drawn = {kind: draw_part(30, kind) for kind in (None, *KINDS)}
    for kind, (image, _) in drawn.items():
        image.resize((1280, 800)).save(tmp_path / f"{kind}.png")
    good, files = tree / "train/good/0.png", [tmp_path / f"{kind}.png" for kind in drawn]
    status, out, _ = command("predict", "defects", "--support", good, *files, "--json")
    clean, *flawed = rows = json.loads(out)
    assert status == 0 and [row["label"] for row in rows] == ["good", *["defect"] * 3]
    assert clean.keys() == {"path", "label", "anomaly", "regions"} and clean["regions"] == []
    for row, kind in zip(flawed, KINDS, strict=True):
        box, truth = row["regions"][0]["box"], np.multiply(drawn[kind][1], 2)
        assert touches(box, truth) and abs(box - truth).max() < 90


@pytest.mark.slow
def test_an_mvtec_tree_is_scored_with_its_masks(real, tree, command, tmp_path):
    words = "--support", tree, "--test", tree, "--threshold", 0.9, "--report", tmp_path / "r.html"
    status, out, err = command("eval", "defects", *words, "--json")
    score = json.loads(out)
    assert status == 0 and "no class" not in err
    assert (score["auroc"], score["caught"], score["defects"]) == (1, 0, 4)
    assert score["pixel_auroc"] > 0.98 and score["curve"][0]["caught"] == 1
    assert (tmp_path / "r.html").read_text().count("data:image/jpeg") == 4
    assert "caught 4 of 4" in command("eval", "defects", *words[:4])[1]


def test_kinds_are_named_and_a_new_kind_is_a_defect(real):
    classifier = Classifier(real).fit(parts(0, 4))
    classifier.add_class("scratch", parts(10, 2, "scratch")).add_class(
        "stain", parts(20, 2, "stain")
    )
    queries = [draw_part(40, kind)[0] for kind in (None, *KINDS)]
    assert classifier.predict(queries).tolist() == ["good", "scratch", "stain", "defect"]


@pytest.mark.slow
def test_parts_that_turn_are_found_out(real):
    square = [each.crop((120, 0, 520, 400)) for each in parts(0, 5)]
    good = [each.rotate(90 * at) for at, each in enumerate(square[:3])]
    found, upright = (
        Classifier(real, turns=turns).fit(good).inspect(square[4].rotate(270))[0].anomaly
        for turns in (None, False)
    )
    assert found < upright
    assert len(Classifier(real).fit(square[:4]).predictor().bank.patches) == 4 * 32 * 32


def test_a_frame_without_its_part_is_a_defect(real):
    belt = np.random.default_rng(0).normal((38, 52, 46), 2, (400, 640, 3)).astype(np.uint8)
    found = Classifier(real).fit(parts(0, 3)).inspect([belt, Image.new("RGB", (640, 400))])
    assert [each.label for each in found] == ["defect"] * 2


@pytest.mark.slow
def test_a_flaw_of_ten_pixels_is_found_at_a_higher_resolution(real):
    *good, flawed = (each.resize((1920, 1200)) for each in parts(0, 4))
    flawed.paste((70, 70, 70), box := (1000, 700, 1010, 710))
    (found,) = Classifier("defects", resolution=1344).fit(good).inspect(flawed)
    assert found.label == "defect" and touches(found.regions[0].box, box)


def test_maps_and_tables(real, tree, command, tmp_path):
    words = "predict", "defects", "--support", tree / "train/good", tree / "test"
    assert command(*words, "--maps", tmp_path / "maps", "--csv", tmp_path / "a.csv")[0] == 0
    rows = read_csv(tmp_path / "a.csv")
    assert [*rows[0]] == ["path", "label", "anomaly", "boxes", "error"] and rows[-1]["boxes"]
    for kind, least, most in ("good", 0, 40), ("stain", 60, 255):
        drawn = Image.open(tmp_path / f"maps/{kind}/1.png.map.jpg")
        change = abs(np.asarray(drawn, int) - Image.open(tree / f"test/{kind}/1.png")).max()
        assert least <= change <= most
    assert "lies within" in command(*words, "--maps", tree / "test/maps")[2]


def test_a_file_gives_the_same_findings_and_keeps_its_good_class(made_up, tmp_path):
    classifier = Classifier(made_up, false_alarms=0.1).fit(parts(0, 3), ["plate"] * 3)
    classifier.add_class("stain", parts(10, 1, "stain")).rename_class("plate", "fine")
    classifier.save(tmp_path / "a.classifier")
    queries = [draw_part(20)[0], draw_part(10, "stain")[0].resize((300, 500))]
    for other in Classifier.load(tmp_path / "a.classifier"), pickle.loads(pickle.dumps(classifier)):
        assert (other.good, other.threshold_) == ("fine", classifier.threshold_)
        for ours, theirs in zip(*(x.inspect(queries) for x in (classifier, other)), strict=True):
            assert ours.to_json() == theirs.to_json()
    assert [each.map.shape for each in classifier.inspect(queries)] == [(9, 15), (15, 9)]


def test_a_correction_takes_effect(made_up):
    classifier, (odd, subtle) = Classifier(made_up).fit(parts(0, 4)), parts(10, 2)
    odd.paste((255, 0, 255), (200, 100, 400, 300))
    assert classifier.predict([odd, subtle]).tolist() == ["defect", "good"]
    classifier.add_class("good", odd).add_class("bent", subtle)
    assert classifier.predict([odd, subtle]).tolist() == ["good", "bent"]


def test_copies_do_not_lower_the_threshold(made_up):
    once, twice = (Classifier(made_up).fit(parts(0, 3) * x).threshold_ for x in (1, 2))
    assert once == twice


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda x: Classifier(x).fit(parts(0, 2), ["a", "b"]), "Which of 'a', 'b' are the good"),
        (lambda x: Classifier(x).fit(parts(0, 1), ["NG"]), "no examples of good parts"),
        (lambda x: Classifier(x, good="c").fit(parts(0, 1), ["a"]), "good class 'c'"),
        (lambda x: Classifier(x, reject=0.9).fit(parts(0, 1)), "--reject is not for"),
        (lambda x: Classifier(x).fit(parts(0, 1)).predict_proba([]), "Call inspect"),
        (lambda x: Classifier(x, threshold=-1), "--threshold must"),
        (lambda x: Classifier("drawings", threshold=1).fit(parts(0, 2), ["a", "b"]), "only for"),
        (lambda x: load_model("drawings", resolution=448), "--resolution is for"),
        (lambda x: load_model("defects", resolution=9000), "--resolution must"),
        (lambda x: evaluate_classifier(Classifier(x).fit(parts(0, 1))), "cannot be left out"),
    ],
)
def test_what_makes_no_sense_is_refused(made_up, attempt, cause):
    with pytest.raises(FewShotError, match=cause):
        attempt(made_up)


def test_tiles_cover_a_large_frame_once_and_in_order():
    for length in range(1, 300):
        tiles = surface._tiles(length)
        kept = [x for start, _, low, high in tiles for x in range(start + low, start + high)]
        assert kept == [*range(length)] and all(end - start <= 36 for start, end, *_ in tiles)


def test_a_thinned_bank_keeps_a_rare_patch(monkeypatch):
    monkeypatch.setattr(bank, "_MOST_PATCHES", 1024)
    patches = np.random.default_rng(0).normal(30, 8, (20, 20, 20, 64)).astype(np.int8)
    patches[7, 3, 3] *= -1
    good = [surface.Surface(x, np.zeros((20, 20), "f"), x[0, :0]) for x in patches]
    fitted = bank.fitted_bank(good, False, "float32")
    assert len(fitted.patches) == 1024 and fitted.distances(patches[7, 3, 3:4]) < 1e-5


@pytest.mark.parametrize("kernels", ["auto", "stock"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-6), ("int8", 0.01)])
def test_nearness_is_the_highest_product(kernels, precision, tolerance):
    random = np.random.default_rng(0)
    rows, vectors = (bank.directions(random.normal(size=(x, 70))) for x in (2101, 203))
    rows, vectors = abs(rows), np.r_[vectors, -abs(vectors)]
    with use_kernels(kernels):
        found = nearness_to(rows, precision)(vectors)
    assert abs(found - (vectors @ rows.T).max(1)).max() < tolerance


@pytest.mark.parametrize("count", [8, 40])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_the_threshold_keeps_its_rate(count, rate):
    drawn = np.random.default_rng(0).lognormal(-1.5, 0.17, (2000, count + 50))
    alarms = np.mean([each[count:] > threshold_at(each[:count], rate) for each in drawn])
    assert 0.3 * rate < alarms < 1.4 * rate


def test_bad_examples_move_the_threshold_within_bounds():
    good = np.array([0.18, 0.2, 0.21, 0.19, 0.23])
    usual = threshold_at(good, 0.05)
    assert threshold_at(good, 0.15) < refined(good, [0.97 * usual], 0.05, False) < 0.97 * usual
    assert usual < refined(good, [0.6, 0.7, 0.8], 0.05, False) <= threshold_at(good, 0.01)
    assert refined(good, [0.1], 0.05, False) == usual


def test_the_auroc_counts_ties_as_half():
    assert scores.auroc(np.array([1, 2, 3]), np.array([2, 4])) == pytest.approx(4.5 / 6)


@pytest.mark.parametrize(
    ("resolution", "int8"),
    [(168, False), pytest.param(560, False, marks=pytest.mark.slow), (168, True)],
)
def test_the_graphs_scores_are_those_of_predict(made_up, tmp_path, resolution, int8):
    runtime = pytest.importorskip("onnxruntime")
    model = load_model("defects", resolution=resolution, precision="float32")
    model.learner.load_weights(made_up.learner.weights())
    classifier = Classifier(model).fit(parts(0, 3))
    card = export_model(classifier, tmp_path / "a.onnx", int8=int8)["card"]
    queries = [draw_part(10)[0], draw_part(11, "stain")[0], Image.new("RGB", (640, 400))]
    images = np.stack([prepare_image(x, ImageSettings.from_card(card["images"])) for x in queries])
    anomalies, maps = runtime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": images})
    found, tolerance = classifier.inspect(queries), 0.01 if int8 else 1e-4
    assert classifier.predictor().bank.ground and card["threshold"] == classifier.threshold_
    np.testing.assert_allclose(anomalies, [each.anomaly for each in found], atol=tolerance)
    np.testing.assert_allclose(maps, [each.map for each in found], atol=2 * tolerance)


def test_a_white_ground_has_no_contrast(made_up):
    """Rounding here would grow 80-fold in the map, and differ between runtimes."""
    pixels = np.full((448, 448, 3), 255, np.uint8)
    pixels[200:250, 200:250] = 0
    image = prepare_image(pixels, ImageSettings.imagenet(448))
    assert surface.contrast_of(made_up, paddle.to_tensor(image[None]))[0, 0, 0].item() < 1e-7
