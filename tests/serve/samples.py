"""Drawings as uploads, and the requests that most tests make."""

import io

from few_shot.datasets import draw_glyph

MODEL = "proto-omniglot"
CLASSES = {"a": 0, "b": 1, "c": 2}
SHOTS = 3
TOKEN = "the-secret"


def drawing(character, hand):
    draw_glyph(character, hand).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def as_form(images):
    """From names and contents."""
    return [("images", each) for each in images.items()]


def add(client, label, images):
    return client.post("/examples", data={"label": label}, files=as_form(images))


def predict(client, images, **query):
    return client.post("/predict", params=query, files=as_form(images))


def labels_in(client):
    return {each["name"]: each["label"] for each in client.get("/examples").json()}


def labels_of(classifier):
    return {each.name: each.label for each in classifier.examples_}
