import socket
import threading
from contextlib import ExitStack

import pytest

from few_shot.predict import Classifier
from few_shot.serve import limits
from tests.serve.samples import TOKEN, add, as_form, drawing, predict

IMAGE = {"x.png": drawing(0, 9)}
REMOVAL = {"names": ["a/0.png"]}


def test_without_the_token_only_this_machine_gets_labels_and_nothing_more(serve):
    client = serve(labels_for="this machine")
    del client.headers["Authorization"]
    request = {"url": "/predict?top=2", "files": as_form(IMAGE)}
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example"},
    ):
        assert client.post(**request, headers=headers).status_code in (401, 403)
    assert client.post(**request, headers={"Host": "[::1]:8000"}).json()[0]["label"] == "a"
    assert predict(client, IMAGE, explain=True).status_code == 401
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_a_proxy_may_change_the_host(client):
    for host in "127.0.0.1", "gallery.example":
        headers = {"Host": host, "Origin": "https://gallery.example:8443"}
        assert client.post("/settings", json={"reject": 0.5}, headers=headers).is_success


def test_no_answer_has_a_path_of_this_machine(client, support):
    client.post("/examples/relabel", json=REMOVAL | {"label": "b"})
    for answer in predict(client, IMAGE, explain=True), client.get("/check"):
        assert "a/1.png" in answer.text and str(support) not in answer.text


def routes_of(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


@pytest.mark.parametrize("access", [{}, {"read_only": True, "labels_for": "anyone"}])
def test_the_token_guards_every_route_but_health(serve, access):
    client = serve(**access)
    routes = [*routes_of(client), ("get", "/openapi.json")]
    del client.headers["Authorization"]
    for method, path in routes:
        for headers in {}, {"Authorization": f"Bearer {TOKEN[:-1]}"}:
            is_open = path == "/health" or (path == "/predict" and access and not headers)
            status = client.request(method, path, headers=headers).status_code
            assert (status != 401) == bool(is_open), path


def test_a_read_only_server_only_answers(serve):
    client = serve(read_only=True)
    edits = [
        path
        for method, path in routes_of(client)
        if method != "get" and path not in ("/predict", "/embed")
    ]
    assert {client.post(path).status_code for path in edits} == {403}
    assert predict(client, IMAGE).is_success


def test_a_request_cannot_name_a_file_to_open(client, support):
    path = str(support / "a" / "0.png")
    for refusal in (client.post("/predict", data={"images": path}), client.post("/predict")):
        assert refusal.status_code == 422 and "images=@" in refusal.json()["error"]
    assert "error" in predict(client, {path: b""}).json()[0]
    assert client.post("/examples/remove", json={"names": [path]}).status_code == 404


@pytest.mark.parametrize(
    ("limit", "value", "status"),
    [
        ("MAX_BODY_BYTES", 500, 413),
        ("MAX_IMAGES", 1, 413),
        ("MAX_REQUEST_PIXELS", 100, 413),
        ("MAX_QUEUED_BYTES", 500, 503),
        ("MAX_QUEUED_REQUESTS", 0, 503),
    ],
)
def test_a_request_past_a_limit_is_refused(client, monkeypatch, limit, value, status):
    images = {"x.png": drawing(0, 9), "y.png": drawing(1, 9)}
    request = client.build_request("POST", "/predict", files=as_form(images))
    body, kind = request.read(), {"Content-Type": request.headers["Content-Type"]}
    with monkeypatch.context() as patch:
        patch.setattr(limits, limit, value)
        for content in (body, iter([body])):  # With its length, and in chunks.
            refusal = client.post("/predict", content=content, headers=kind)
            assert refusal.status_code == status and refusal.json()["error"]
        assert client.get("/health").is_success
    # There is room for just this one, so the refused ones have given theirs back.
    monkeypatch.setattr(limits, "MAX_QUEUED_BYTES", len(body))
    assert predict(client, images).is_success


def test_an_image_with_too_many_pixels_costs_its_own_row(client):
    images = {"huge.pgm": b"P5 12000 12000 255 ", **IMAGE}
    for first, second in (predict(client, images).json(), add(client, "a", images).json()):
        assert "128,000,000 pixels" in first["error"] and second["label"] == "a"


def begun(client, text):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    connection.sendall(text.encode())
    return connection


SLOW = f"POST /undo?token={TOKEN} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{{"


@pytest.mark.parametrize(("sent", "answer"), [(SLOW, b"HTTP/1.1 408"), (SLOW[:30], b"")])
def test_a_request_that_stalls_is_ended(client, monkeypatch, sent, answer):
    monkeypatch.setattr(limits, "MAX_SENDING_SECONDS", 0.05)
    with begun(client, sent) as connection:
        assert connection.recv(12) == answer


def test_slow_uploads_keep_nobody_out(client):
    with ExitStack() as stack:
        for _ in range(limits.MAX_QUEUED_REQUESTS + 2):
            stack.enter_context(begun(client, SLOW))
        assert predict(client, IMAGE).is_success


def test_the_work_of_a_client_that_has_left_is_dropped(client, monkeypatch):
    import httpx

    seen, go_on, real = [], threading.Event(), Classifier.answer_each

    def answer_each(self, files, explain):
        go_on.wait(60)
        return real(self, (seen.append(file) or file for file in files), explain)

    monkeypatch.setattr(Classifier, "answer_each", answer_each)
    for _ in range(3):
        with pytest.raises(httpx.ReadTimeout):
            client.post("/predict", files=as_form(IMAGE), timeout=0.3)
    client.get("/classifier")  # By now the server has seen them leave.
    go_on.set()
    assert predict(client, IMAGE).is_success and len(seen) == 1
