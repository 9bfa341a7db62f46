"""Every method, option and graph, with trained weights on real drawings. `-s` shows the figures."""

import zipfile

import pytest

from few_shot.checkpoints import Card, load_model, new_model
from few_shot.core.registry import METHODS
from few_shot.datasets import ImageSettings
from few_shot.export import export_model
from few_shot.predict import Classifier
from tests.export.agreement import difference

pytestmark = pytest.mark.slow

WAYS = (2, 5, 20)
# The checkpoint that lends its weights, the method and its options.
METHOD_CASES = {
    "proto": ("proto_l2", "proto", {}),
    "matching": ("matching_l2", "matching", {"distance": "l2"}),
    "fce": ("matching_cosine_fce", "matching", {"fce": True}),
    "maml": ("proto_l2", "maml", {"k": 20}),
    "baseline": ("proto_l2", "baseline", {"temperature": 0.1}),
    "mahalanobis": ("proto_l2", "mahalanobis", {}),
    "fedsnet": ("proto_l2", "fedsnet", {"size": 32}),
}
SCALED = {"distance": "cosine", "learn_scale": True, "temperature": 0.05}
OPTION_CASES = {
    "proto-cosine-scale-4-views": ("proto_l2", "proto", {**SCALED, "views": 4}),
    "proto-l2-8-views": ("proto_l2", "proto", {"views": 8, "size": 32}),
    "proto-dot": ("proto_l2", "proto", {"distance": "dot"}),
    "matching-cosine-scale": ("matching_l2", "matching", SCALED),
    "matching-dot": ("matching_l2", "matching", {"distance": "dot"}),
    "fce-l2-two-layers": (
        "matching_cosine_fce",
        "matching",
        {"distance": "l2", "fce": True, "lstm_layers": 2, "unrolling_steps": 3},
    ),
    "maml-learnt-rates": ("proto_l2", "maml", {"k": 20, "learn_inner_lr": True, "order": 2}),
}
CASES = METHOD_CASES | OPTION_CASES


@pytest.fixture(scope="module")
def tasks(omniglot_data, tmp_path_factory):
    """By ways: a support folder with one to three shots, and two queries of each class."""
    root, made = tmp_path_factory.mktemp("omniglot"), {}
    path = omniglot_data / "Omniglot_Raw" / "images_evaluation.zip"
    if not path.is_file():
        pytest.skip(f"{path} is missing")
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png"))

        def copy(character, drawing, folder):
            folder.mkdir(parents=True, exist_ok=True)
            file = folder / f"{character}-{drawing}.png"
            file.write_bytes(archive.read(names[20 * character + drawing]))
            return file

        for ways in WAYS:
            support = root / f"support{ways}"
            for character in range(ways):
                for shot in range(character % 3 + 1):
                    copy(character, shot, support / f"character{character:02}")
            pile = [copy(c, drawing, root / "pile") for c in range(ways) for drawing in (10, 11)]
            made[ways] = support, pile
    return made


@pytest.fixture
def model(case, shared):
    source, method, options = CASES[case]
    trained = load_model(shared / "reference" / "checkpoints" / f"{source}.pth").learner.weights()
    images = ImageSettings(size=options.get("size", 28))
    model = new_model(Card(method, METHODS[method].options.pick(options), images=images))
    own = model.learner.weights()
    model.learner.load_weights({name: trained.get(name, own[name]) for name in own})
    model.learner.eval()
    return model


@pytest.fixture
def check(request, model, format, out, open_graph, tasks):
    def run(source, graph, all_ways):
        probed = export_model(source, out, format=format, graph=graph)["max_difference"]
        if format == "onnx":
            import onnx

            onnx.checker.check_model(onnx.load(out), full_check=True)
        opened = open_graph(out)
        for ways in all_ways:
            found = difference(opened, model, *tasks[ways])
            print(
                f"\n{request.node.name} {ways}-way: {found:.1e} (on export's probes {probed:.1e})"
            )
            assert found < 1e-4

    return run


@pytest.mark.parametrize("case", ["proto", "maml", "fedsnet", "proto-l2-8-views"])
def test_encoder(model, check):
    check(model, "encoder", [20])


@pytest.mark.parametrize(
    ("case", "ways"),
    [(case, ways) for case in CASES for ways in (WAYS if case in METHOD_CASES else [5])],
)
def test_classifier(model, check, tasks, ways):
    check(Classifier(model).fit(tasks[ways][0]), "classifier", [ways])


@pytest.mark.parametrize(
    "case", [case for case in CASES if CASES[case][1] in ("proto", "matching")]
)
def test_episode(model, check):
    check(model, "episode", WAYS)
