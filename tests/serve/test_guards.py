import pytest

from few_shot.serve import limits
from tests.serve.samples import add, as_form, drawing, labels_in, labels_of, predict

IMAGE = {"x.png": drawing(0, 9)}
REMOVAL = {"names": ["a/0.png"]}


def test_other_sites_can_neither_edit_nor_read(client, fitted):
    own = str(client.base_url).rstrip("/")
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example"},
    ):
        assert client.post("/examples/remove", json=REMOVAL, headers=headers).status_code == 403
        assert client.get("/examples", headers=headers).status_code == 403
    assert labels_in(client) == labels_of(fitted)
    assert client.get("/examples", headers={"Host": "[::1]:8000"}).is_success
    assert client.post("/examples/remove", json=REMOVAL, headers={"Origin": own}).is_success
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def routes_of(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


def test_a_token_guards_every_route_but_health(serve):
    client = serve(token="the-secret", local_names_only=False)
    for method, path in routes_of(client):
        for headers in ({}, {"Authorization": "Bearer the-secre"}):
            status = client.request(method, path, headers=headers).status_code
            assert status == (200 if path == "/health" else 401), path
    client.headers.update({"Authorization": "Bearer the-secret", "Host": "gallery.example"})
    assert predict(client, IMAGE).is_success and add(client, "a", IMAGE).is_success


def test_a_read_only_server_only_answers(serve):
    client = serve(read_only=True)
    edits = [path for method, path in routes_of(client) if method != "get" and path != "/predict"]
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


def test_a_body_that_stalls_loses_its_place(client, monkeypatch):
    from http.client import HTTPConnection

    monkeypatch.setattr(limits, "MAX_SILENT_SECONDS", 0.05)
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("POST", "/undo", b"{", {"Content-Length": "99"})
    assert connection.getresponse().status == 408
    connection.close()
