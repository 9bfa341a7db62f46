import errno
import io
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from few_shot.errors import DiskError
from few_shot.predict import Classifier
from tests.serve.samples import add, as_form, drawing, labels_in, labels_of, predict


def test_each_edit_is_on_disk_when_it_is_acknowledged(serve, fitted, tmp_path):
    client, expected = serve(save=(file := tmp_path / "kept")), labels_of(fitted)

    def check(response):
        assert labels_of(Classifier.load(file)) == labels_in(client) == expected
        return response.raise_for_status().json()

    expected["x.png"] = "猫"
    check(add(client, " 猫 ", {"x.png": drawing(7, 0)}))
    expected["a/0.png"] = "猫"
    check(client.post("/examples/relabel", json={"names": ["a/0.png"], "label": "猫"}))
    expected |= {"x.png": "cat", "a/0.png": "cat"}
    check(client.post("/classes/rename", json={"label": "猫", "new_label": "cat"}))
    del expected["b/1.png"]
    first = check(client.post("/examples/remove", json={"names": ["b/1.png"]}))
    del expected["x.png"], expected["a/0.png"]
    second = check(client.post("/classes/remove", json={"label": "cat"}))
    expected["b/1.png"] = "b"
    check(client.post("/undo", json={"undo": first["undo"]}))
    expected |= {"x.png": "cat", "a/0.png": "cat"}
    check(client.post("/undo", json={"undo": second["undo"]}))
    assert client.post("/undo", json={"undo": second["undo"]}).status_code == 404
    check(client.post("/settings", json={"reject": 0.5}))
    check(client.post("/settings", json={"unknown": True}))
    assert (Classifier.load(file).unknown, Classifier.load(file).reject) == (True, 0.5)


def test_each_added_image_gets_its_own_row(client):
    images = {
        "cut.png": drawing(7, 0)[:90],
        "a/0.png": drawing(7, 1),
        "twin.png": drawing(7, 1),
        "had.png": drawing(0, 1),
        "of-b.png": drawing(1, 0),
    }
    rows = add(client, "a", images).json()
    assert [(row["path"], row["added"], row.get("name"), row.get("conflicts")) for row in rows] == [
        ("cut.png", False, None, None),
        ("a/0.png", True, "a/0.png (2)", []),
        ("twin.png", False, "a/0.png (2)", []),
        ("had.png", False, "a/1.png", []),
        ("of-b.png", True, "of-b.png", ["b/0.png"]),
    ]
    assert "cut.png" in rows[0]["error"]
    examples = client.get("/examples", params={"label": "a"}).json()
    assert len(examples) == 5
    assert Image.open(io.BytesIO(client.get(examples[0]["thumbnail"]).content)).format == "JPEG"


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/examples/remove", {"names": ["a/0.png", "absent"]}, 404),
        ("/examples/remove", {"name": "a/0.png"}, 422),
        ("/examples/relabel", {"names": ["a/0.png"], "label": " "}, 400),
        ("/examples/relabel", {"names": ["a/0.png"], "label": "two\nlines"}, 400),
        ("/classes/remove", {"label": "absent"}, 404),
        ("/classes", {"label": "a name alone"}, 400),
        ("/settings", {"unknown_rate": 5}, 400),
    ],
)
def test_a_bad_edit_changes_nothing(client, fitted, route, body, status):
    refusal = client.post(route, json=body)
    assert refusal.status_code == status and refusal.json()["error"]
    assert labels_in(client) == labels_of(fitted)
    assert client.get("/classifier").json()["revision"] == 0


def test_classes_that_are_numbers_stay_numbers(serve, empty):
    client = serve(empty.add([io.BytesIO(drawing(each, 0)) for each in (1, 2)], [1, 2]))
    for label in (2, 3):
        add(client, str(label), {f"{label}.png": drawing(label, 1)}).raise_for_status()
    assert sorted(labels_in(client).values()) == [1, 2, 2, 3]
    assert predict(client, {"x.png": drawing(3, 1)}).json()[0]["label"] == 3
    assert add(client, "text", {"x.png": drawing(4, 0)}).status_code == 400


def test_an_edit_that_cannot_be_saved_is_not_made(serve, fitted, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise DiskError("No space left on device.")

    client = serve(save=tmp_path / "kept")
    monkeypatch.setattr(Classifier, "save", full_disk)
    assert add(client, "new", {"x.png": drawing(7, 0)}).status_code == 507
    assert labels_in(client) == labels_of(fitted)


def test_the_edits_of_a_server_and_of_other_programs_all_stay(serve, tmp_path):
    file = tmp_path / "kept"
    clients = serve(save=file), serve(Classifier.load(file), save=file)

    def upload(number):
        add(clients[number % 2], "new", {f"{number}.png": drawing(7, number)}).raise_for_status()

    def edit(number):
        Classifier.load(file).add([io.BytesIO(drawing(8, number))], ["other"]).save(file)

    with ThreadPoolExecutor(4) as pool:
        for job in [pool.submit(work, number) for number in range(8) for work in (upload, edit)]:
            job.result()
    kept = labels_of(Classifier.load(file))
    assert Counter(kept.values()) == {"a": 3, "b": 3, "c": 3, "new": 8, "other": 8}
    assert labels_in(clients[0]) == labels_in(clients[1]) == kept


def test_examples_come_a_page_at_a_time(client, fitted):
    page, names = client.get("/examples?limit=4"), []
    while names.extend(each["name"] for each in page.json()) or page.links:
        assert page.headers["Total-Count"] == "9" and len(page.json()) == 4
        page = client.get(page.links["next"]["url"])
    assert names == [*labels_of(fitted)]


def test_a_full_temporary_folder_is_named(client, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "mkdtemp", full)
    refusal = client.get("/classifier/file")
    assert refusal.status_code == 507 and "TMPDIR" in refusal.json()["error"]


def test_no_field_is_passed_over(client, fitted):
    images = {"x.png": drawing(7, 0), "y.png": drawing(8, 0)}
    for response, words in [
        (add(client, ["x", "y"], images), "one label"),
        (predict(client, images, unknown=True), "POST /settings"),
        (client.post("/predict", data={"top": 2}, files=as_form(images)), "'top' in the form"),
    ]:
        assert response.status_code == 422 and words in response.json()["error"]
    assert labels_in(client) == labels_of(fitted)


def test_too_few_examples_to_check_are_a_conflict(serve, empty):
    assert serve(empty).get("/check").status_code == 409
