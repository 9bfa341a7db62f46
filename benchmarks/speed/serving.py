"""`few-shot serve` under many clients and edits, beside `Classifier.predict` on the same images.

Each answer is checked against the state that its revision names. It talks only to the server
that it starts, on the loopback address.
"""

import argparse
import io
import json
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path

import numpy as np
import psutil

from few_shot.datasets import draw_glyph
from few_shot.predict import Classifier

WAYS, SHOTS, DISTINCT_QUERIES = 5, 3, 16
EXTRA = "extra"  # The class that the edits add and remove, so that every odd revision has it.
TOLERANCE, TOKEN = 1e-4, secrets.token_hex()


def drawing(character: int, hand: int) -> bytes:
    draw_glyph(character, hand).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def form(images: list[bytes], label: str = "") -> tuple[bytes, str]:
    """By hand, since the clients share the server's cores."""
    head = b"--edge\r\nContent-Disposition: form-data; name="
    parts = [head + b'"images"; filename="x.png"\r\n\r\n' + each + b"\r\n" for each in images]
    parts += [head + b'"label"\r\n\r\n' + label.encode() + b"\r\n"] * bool(label)
    return b"".join(parts) + b"--edge--\r\n", "multipart/form-data; boundary=edge"


def ask(
    connection: HTTPConnection, route: str, body: bytes | None = None, kind: str = ""
) -> tuple[HTTPMessage, bytes]:
    """The answer's headers and content. With a `body`, the request is a POST."""
    headers = {"Authorization": f"Bearer {TOKEN}"} | ({"Content-Type": kind} if body else {})
    connection.request("POST" if body else "GET", route, body, headers)
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return response.headers, content


@contextmanager
def served(classifier: Classifier) -> Iterator[tuple[psutil.Popen, int]]:
    """A server of a copy of the classifier, and its port."""
    with tempfile.TemporaryDirectory() as folder:
        classifier.copy().save(file := Path(folder, "served.classifier"))
        command = [sys.executable, "-m", "few_shot.serve", file, "--port", "0", "--token", TOKEN]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield server, int(re.search(r":(\d+) ", server.stdout.readline())[1])
            finally:
                server.terminate()


class Load:
    def __init__(self, port: int, queries: list[bytes], expected: list[np.ndarray]) -> None:
        self.port, self.queries, self.expected, self.edits = port, queries, expected, 0

    def client(self, first: int, requests: int, images: int) -> None:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        asked = [(first + place) % len(self.queries) for place in range(images)]
        request = form([self.queries[index] for index in asked])
        for _ in range(requests):
            headers, rows = ask(connection, "/predict", *request)
            revision = int(headers["Classifier-Revision"])
            found = [row["probability"] for row in json.loads(rows)]
            error = abs(self.expected[revision % 2][asked] - found).max()
            assert error < TOLERANCE, f"Revision {revision} is off by {error}."
        connection.close()

    def editor(self, done: threading.Event, pause: float) -> None:
        addition = "/examples", *form([self.queries[0]], EXTRA)
        removal = "/classes/remove", json.dumps({"label": EXTRA}).encode(), "application/json"
        while not done.is_set():
            connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
            ask(connection, *(removal if self.edits % 2 else addition))
            connection.close()
            self.edits += 1
            done.wait(pause)

    def run(self, clients: int, requests: int, images: int, pause: float) -> None:
        done = threading.Event()
        with ThreadPoolExecutor(clients + 1) as pool:
            editing = pool.submit(self.editor, done, pause)
            try:
                list(
                    pool.map(lambda x: self.client(x, requests // clients, images), range(clients))
                )
            finally:
                done.set()
            editing.result()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="photos")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=64, help="in each round")
    parser.add_argument("--images", type=int, default=1, help="in each request")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", type=float, default=2, help="seconds between edits")


def run(arguments: argparse.Namespace) -> None:
    queries = [drawing(index % WAYS, SHOTS + index) for index in range(DISTINCT_QUERIES)]
    examples = [io.BytesIO(drawing(index % WAYS, index // WAYS)) for index in range(WAYS * SHOTS)]
    plain = Classifier(arguments.model, cache=False).fit(examples, [*map(str, range(WAYS))] * SHOTS)
    states = plain, plain.copy().add_class(EXTRA, io.BytesIO(queries[0]))
    expected = [each.predict_proba(map(io.BytesIO, queries)).max(1) for each in states]
    assert abs(expected[0] - expected[1]).max() > 100 * TOLERANCE, "The states answer alike."
    requests = arguments.requests // arguments.clients * arguments.clients
    count = requests * arguments.images

    with served(plain) as (server, port):
        load = Load(port, queries, expected)
        load.run(2, 2, 1, arguments.pause)  # The first new name loads what reads names.
        print("| Requests | Edits | predict, images/s | serve, images/s ", end="")
        print("| Ratio | Ratio by CPU time | Server's memory, MB |\n" + "|---" * 7 + "|")
        for turn in range(1, arguments.rounds + 1):
            start, own = time.perf_counter(), time.process_time()
            plain.predict(io.BytesIO(queries[x % len(queries)]) for x in range(count))
            middle, own = time.perf_counter(), time.process_time() - own
            used = sum(server.cpu_times()[:2])
            load.run(arguments.clients, requests, arguments.images, arguments.pause)
            direct, answered = (
                count / (middle - start),
                count / (time.perf_counter() - middle),
            )
            used = sum(server.cpu_times()[:2]) - used
            print(
                f"| {turn * requests:,} | {load.edits} | {direct:.1f} | {answered:.1f} "
                f"| {answered / direct:.0%} | {own / used:.0%} "
                f"| {server.memory_info().rss / 1e6:.0f} |",
                flush=True,
            )
