import asyncio
import io
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ImageOps

from few_shot.__main__ import main
from few_shot.datasets import draw_glyph
from few_shot.errors import FewShotError
from few_shot.predict import Classifier, leave_one_out
from tests.pages import text_of
from tests.serve.samples import MODEL, add, as_form, drawing, predict

QUERIES = {f"{character}.png": drawing(character, 9) for character in (0, 1, 2, 40)}


@pytest.mark.parametrize("whole", [False, True])
def test_rows_are_those_of_predict(serve, fitted, support, tmp_path, monkeypatch, capsys, whole):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("few_shot.embed.flags.SMALL_JOB", 0)  # Both then use the kernels.
    images = {"cut.png": QUERIES["0.png"][:90], **QUERIES, "文本.png": b"text", "void.png": b""}
    for name, content in images.items():
        (tmp_path / name).write_bytes(content)
    flags = ["--top", "2", "--explain", "--unknown"] * whole
    assert (
        main(["predict", MODEL, "--support", str(support), "--json", "--no-cache", *flags, *images])
        == 1
    )
    expected = json.loads(capsys.readouterr().out)

    client = serve(fitted.copy().set_params(unknown=whole or None))
    rows = predict(client, images, **({"top": 2, "explain": True} if whole else {})).json()
    ids = {each["name"]: each["id"] for each in client.get("/examples").json()}
    for each in (x for row in expected for x in row.get("nearest", ())):
        each |= {"path": None, "id": ids[each["name"]]}
    assert rows == expected
    assert ["error" in row for row in rows] == [True, False, False, False, False, True, True]
    assert [row["label"] for row in rows[1:4]] == ["a", "b", "c"]


def test_it_says_when_it_cannot_answer_yet(serve, empty):
    client = serve(empty)
    for label in "ab":
        assert client.get("/health").json() == {"status": "ok", "ready": False}
        refusal = predict(client, QUERIES)
        assert refusal.status_code == 409 and "two or more" in refusal.json()["error"]
        add(client, label, {"x.png": drawing(ord(label), 0)})
    assert client.get("/health").json()["ready"] and predict(client, QUERIES).is_success


def test_it_passes_on_that_images_do_not_suit_the_model(serve, support):
    client = serve(Classifier(MODEL).fit(support))
    assert client.get("/classifier").json()["warnings"] == []
    ImageOps.invert(draw_glyph(0, 9).convert("L")).save(chalk := io.BytesIO(), "PNG")
    predict(client, {"chalk.png": chalk.getvalue()})
    (warning,) = client.get("/classifier").json()["warnings"]
    assert "looks inverted" in warning


def test_predictions_go_on_during_an_edit_and_do_not_see_it(serve, tmp_path, monkeypatch):
    client, saving, go_on = serve(save=tmp_path / "kept"), threading.Event(), threading.Event()
    monkeypatch.setattr(Classifier, "save", lambda *_, **__: (saving.set(), go_on.wait(60)))
    with ThreadPoolExecutor() as pool:
        edit = pool.submit(add, client, "new", {"x.png": drawing(40, 0)})
        assert saving.wait(60)
        during, was_acknowledged = predict(client, QUERIES, top=9), edit.done()
        go_on.set()
    after = predict(client, QUERIES, top=9)
    assert not was_acknowledged
    for revision, answer in enumerate([during, after]):
        assert answer.headers["Classifier-Revision"] == str(revision)
        assert {len(row["top"]) for row in answer.json()} == {3 + revision}


def answer_together(classifier, monkeypatch, contents):
    """Requests of one image, all waiting before the first is begun. And the batches' sizes."""
    from few_shot.serve.batching import Batcher
    from few_shot.serve.lanes import Lane
    from few_shot.serve.service import Service
    from few_shot.serve.uploads import Upload

    lane, sizes, real = Lane("predict"), [], Classifier.answer_each
    batcher = Batcher(Service(classifier), lane)

    def answer_each(self, files, explain):
        sizes.append(len(files := [*files]))
        if any(file.getvalue() == b"fatal" for file in files):
            raise FewShotError("The model gives NaN.")
        return real(self, files, explain)

    async def ask():
        queued = threading.Event()
        busy = asyncio.create_task(lane.run(queued.wait))
        asked = (batcher.answer([Upload("x", io.BytesIO(each))], 0) for each in contents)
        results = asyncio.gather(*asked, return_exceptions=True)
        await asyncio.sleep(0)
        queued.set()
        await busy
        return [x if isinstance(x, Exception) else x[1][0].label for x in await results]

    monkeypatch.setattr(Classifier, "answer_each", answer_each)
    return asyncio.run(ask()), sizes


def test_waiting_requests_share_a_batch(fitted, monkeypatch):
    contents = [drawing(character, 9) for character in (2, 0, 1, 0)]
    assert answer_together(fitted, monkeypatch, contents) == ([*"caba"], [4])


def test_a_request_that_fails_takes_no_other_with_it(fitted, monkeypatch):
    results, _ = answer_together(fitted, monkeypatch, [drawing(1, 9), b"fatal", drawing(2, 9)])
    assert results[::2] == ["b", "c"] and isinstance(results[1], FewShotError)


def test_a_transductive_classifier_keeps_requests_apart(support, monkeypatch):
    from few_shot.checkpoints import load_model

    classifier = Classifier(load_model(MODEL, "tim"), transductive=True).fit(support)
    assert answer_together(classifier, monkeypatch, [drawing(0, 9), drawing(1, 9)])[1] == [1, 1]


def test_the_check_is_leave_one_out_of_the_present_examples(client, fitted):
    assert client.get("/check").json() == leave_one_out(fitted)
    client.post("/examples/relabel", json={"names": ["a/0.png"], "label": "b"})
    assert [each["name"] for each in client.get("/check").json()["misfiled"]] == ["a/0.png"]


def test_the_downloaded_file_gives_the_same_answers(client, tmp_path):
    add(client, "new", {"x.png": drawing(40, 0)})
    (tmp_path / "file").write_bytes(client.get("/classifier/file").content)
    found = Classifier.load(tmp_path / "file").predict_proba([*map(io.BytesIO, QUERIES.values())])
    assert found.max(1).tolist() == [row["probability"] for row in predict(client, QUERIES).json()]


@pytest.mark.slow
def test_the_downloaded_graph_gives_the_same_answers(client, fitted):
    pytest.importorskip("paddle2onnx")
    from onnxruntime import InferenceSession

    from few_shot.images.preparing import prepare_image

    session = InferenceSession(client.get("/classifier/onnx").raise_for_status().content)
    images = [prepare_image(io.BytesIO(x), fitted.model.card.images) for x in QUERIES.values()]
    found = session.run(None, {session.get_inputs()[0].name: np.stack(images)})[0]
    expected = [row["probability"] for row in predict(client, QUERIES).json()]
    np.testing.assert_allclose(found.max(1), expected, atol=1e-4)


def test_the_description_has_the_routes_that_the_manual_has(client):
    paths = client.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes == set(re.findall(r"^\| `((?:GET|POST) \S+)`", text_of("docs/serve.md"), re.M))


def test_embed_gives_the_encoders_features(client, fitted):
    rows = client.post("/embed?patches=true", files=as_form({"cut": b"", **QUERIES})).json()
    found = fitted.encoder.embed([*map(io.BytesIO, QUERIES.values())], patches=True)
    assert rows[0]["features"] is None and rows[0]["error"]
    for name in "features", "patches":
        np.testing.assert_allclose([row[name] for row in rows[1:]], getattr(found, name), atol=1e-5)
