import io
import time
import zipfile

from few_shot import Classifier
from few_shot.serve import limits
from tests.serve.samples import as_form, drawing, labels_in

PILE = {f"{index}.png": drawing(index % 3, 10 + index) for index in range(9)}


def rows_in(client):
    return {row["name"]: row for row in client.get("/pile").json()["images"]}


def files_in(client):
    archive = zipfile.ZipFile(io.BytesIO(client.get("/pile/folders").content))
    return {name: archive.read(name) for name in archive.namelist()}


def filled(client):
    while client.get("/revision").json()["files_to_come"]:
        time.sleep(0.05)
    return client


def test_a_folders_pile_is_taken_once_and_what_left_stays_out(serve, fitted, tmp_path):
    (folder := tmp_path / "pile").mkdir()
    for name, content in (PILE | {"broken.png": b"text"}).items():
        (folder / name).write_bytes(content)
    client = filled(serve(fitted, file := tmp_path / "a.classifier", folder))
    ids = {name: row["id"] for name, row in rows_in(client).items()}
    client.post("/pile/remove", json={"ids": [ids["0.png"]]}).raise_for_status()
    client.post("/pile/label", json={"ids": [ids["1.png"]], "label": "../new"}).raise_for_status()
    (folder / "2.png").unlink()
    client = filled(serve(Classifier.load(file), file, folder))
    assert rows_in(client).keys() == PILE.keys() - {"0.png"}
    files = files_in(client)
    assert files["_._new/1.png"] == PILE["1.png"] and b"2.png" in files["missing.txt"]


def test_removing_an_example_of_the_pile_only_takes_its_label(serve, fitted, tmp_path):
    client = serve(fitted, tmp_path / "a.classifier")
    client.post("/pile", files=as_form(PILE))
    client.post("/pile/label", json={"ids": [rows_in(client)["0.png"]["id"]], "label": "b"})
    client.post("/classes/remove", json={"label": "b"})
    assert files_in(client)["a/0.png"] == PILE["0.png"] and "0.png" not in labels_in(client)


def test_an_undo_is_offered_only_if_it_brings_the_files_back(serve, fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNDONE_FILES", 5)
    client = serve(fitted, tmp_path / "a.classifier")
    client.post("/pile", files=as_form(PILE))
    before, ids = files_in(client), [row["id"] for row in rows_in(client).values()]
    client.post("/pile/label", json={"ids": ids[:1], "label": "a"})
    undo = client.post("/pile/remove", json={"ids": ids[:5]}).json()["undo"]
    assert len(rows_in(client)) == 4 and "0.png" in labels_in(client)
    client.post("/undo", json={"undo": undo})
    assert files_in(client) == before
    assert "undo" not in client.post("/pile/remove", json={"ids": ids}).json()


def test_the_estimate_counts_random_questions_alone(client):
    client.post("/pile", files=as_form(PILE))
    ids = [row["id"] for row in rows_in(client).values()]
    for key, label, at_random in zip(ids, "aac", (True, True, False), strict=False):
        client.post("/pile/label", json={"ids": [key], "label": label, "at_random": at_random})
    estimate = client.get("/pile").json()["estimate"]
    assert (estimate["asked"], estimate["right"]) == (2, 1)
    asked = client.get("/pile/questions", params={"skip": ids[3]}).json()
    assert {each["id"] for each in asked} == {*ids[4:]}


def test_the_pile_is_not_in_a_download_nor_open_without_the_token(client, tmp_path):
    client.post("/pile", files=as_form(PILE))
    (tmp_path / "a.classifier").write_bytes(client.get("/classifier/file").content)
    assert not Classifier.load(tmp_path / "a.classifier").gallery_.unlabelled
    for route in "/pile", "/pile/folders", "/pile/questions", "/revision":
        assert client.get(route, headers={"Authorization": ""}).status_code == 401
