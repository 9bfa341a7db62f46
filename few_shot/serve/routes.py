"""The HTTP interface. A route's docstring is its OpenAPI description."""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse

from few_shot.datasets.files import IMAGE_SUFFIXES
from few_shot.predict.holdout import leave_one_out, why_not_scorable
from few_shot.predict.names import as_text
from few_shot.predict.rows import NEAREST, Row
from few_shot.serve import downloads, limits, schemas
from few_shot.serve.batching import Batcher
from few_shot.serve.gallery import Gallery, Revision
from few_shot.serve.guards import Access
from few_shot.serve.lanes import Lane
from few_shot.serve.limits import Refusal
from few_shot.serve.uploads import Upload, admit

_BINARY = "application/octet-stream"


def reading_routes(gallery: Gallery, access: Access, plugins: Sequence[str]) -> APIRouter:
    routes, batcher, previews = APIRouter(), Batcher(gallery), Lane("preview")
    scores = _Remembered("check", leave_one_out)
    files = _Remembered("file", downloads.classifier_file)
    graphs = _Remembered("export", partial(downloads.onnx_graph, plugins=plugins))

    @routes.post("/predict", response_model=list[schemas.Prediction])
    async def predict(
        request: Request,
        images: list[UploadFile],
        top: Annotated[int | None, Query(ge=1, description="Give this many classes.")] = None,
        explain: Annotated[bool, Query(description="Name the nearest examples.")] = False,
        thumbnails: Annotated[bool, Query(description="Give a small copy of each.")] = False,
    ) -> Response:
        """A row for each image, in order. One that cannot be read has an `error` in its row."""
        await _refuse_unread(request, query=("top", "explain", "thumbnails"))
        uploads = await admit(images)
        revision, answers = await batcher.answer(uploads, NEAREST * explain)
        rows = [
            Row.from_answer(upload.name, answer, top or 1).to_json(bool(top))
            for upload, answer in zip(uploads, answers, strict=True)
        ]
        if thumbnails:
            await previews.run(_add_thumbnails, revision, uploads, rows)
        return JSONResponse(rows, headers=_stamp(revision))

    @routes.get("/classifier")
    async def describe() -> schemas.Description:
        """Its classes, its settings, and whether it can answer."""
        return _description(gallery, access)

    @routes.get("/examples", response_model=list[schemas.Example])
    async def list_examples(label: str | None = None) -> Response:
        """All of them or those of one class, by class and then by file name."""
        now = gallery.now
        wanted = None if label is None else now.known_label(label)
        rows = [
            {"name": x.name, "label": x.label, "thumbnail": f"thumbnails/{x.pixel_hash}"}
            for x in now.classifier.examples_
            if wanted in (None, x.label)
        ]
        return JSONResponse(rows, headers=_stamp(now))

    @routes.get("/thumbnails/{key}", response_class=Response)
    async def thumbnail(key: str) -> Response:
        """An example as a JPEG of at most 128×128."""
        if (picture := gallery.now.thumbnails.get(key)) is None:
            raise Refusal(404, "No example has that thumbnail. GET /examples lists them.")
        return Response(picture, media_type="image/jpeg")

    @routes.get("/check", response_model=dict[str, Any])
    async def check() -> Response:
        """The result of `leave_one_out`: the score, the `mistakes` and the `misfiled` examples."""
        now = gallery.now
        if fault := why_not_scorable(now.classifier._fitted()):
            raise Refusal(409, fault)
        return JSONResponse(await scores.of(now), headers=_stamp(now))

    @routes.get("/classifier/file", response_class=Response)
    async def download_file() -> Response:
        """The classifier file, which every command takes as MODEL."""
        now = gallery.now
        return _attachment(await files.of(now), "few-shot.classifier", now)

    @routes.get("/classifier/onnx", response_class=Response)
    async def download_graph() -> Response:
        """The graph of `few-shot export`. It needs the onnx extra."""
        now = gallery.now
        now.require_ready()
        return _attachment(await graphs.of(now), "few-shot.onnx", now)

    return routes


def editing_routes(gallery: Gallery) -> APIRouter:
    routes, lane = APIRouter(), Lane("edit")

    async def edit(change: Callable[..., Any], *arguments: Any) -> tuple[Any, Revision]:
        return await lane.run(lambda: (change(*arguments), gallery.now))

    async def acknowledged(change: Callable[..., str | None], *arguments: Any) -> Response:
        key, revision = await edit(change, *arguments)
        undo = {"undo": key} if key else {}
        return JSONResponse({"revision": revision.number, **undo}, headers=_stamp(revision))

    @routes.post("/examples", response_model=list[schemas.Addition])
    async def add_examples(
        request: Request, label: Annotated[str, Form()], images: list[UploadFile]
    ) -> Response:
        """Add images to a class, which may be new. Each gets a row, as in POST /predict."""
        await _refuse_unread(request, form=("label",))
        rows, revision = await edit(gallery.add, label, await admit(images))
        return JSONResponse(rows, headers=_stamp(revision))

    @routes.post("/examples/relabel", response_model=schemas.Edited)
    async def relabel_examples(body: schemas.Relabelling) -> Response:
        """Move examples to a class, which may be new."""
        return await acknowledged(gallery.relabel, body.names, body.label)

    @routes.post("/examples/remove", response_model=schemas.Removed)
    async def remove_examples(body: schemas.Names) -> Response:
        """A class goes with its last example."""
        return await acknowledged(gallery.remove, body.names)

    @routes.post("/classes", response_model=schemas.Edited)
    async def add_class(body: schemas.OneClass) -> Response:
        """A class with a name and no examples, for a model that reads names."""
        return await acknowledged(gallery.add_class, body.label)

    @routes.post("/classes/rename", response_model=schemas.Edited)
    async def rename_class(body: schemas.Renaming) -> Response:
        """If `new_label` is a class already, the two become one."""
        return await acknowledged(gallery.rename_class, body.label, body.new_label)

    @routes.post("/classes/remove", response_model=schemas.Removed)
    async def remove_class(body: schemas.OneClass) -> Response:
        """With all its examples."""
        return await acknowledged(gallery.remove_class, body.label)

    @routes.post("/undo", response_model=schemas.Edited)
    async def undo_removal(body: schemas.Undo) -> Response:
        """Put back what a removal took."""
        return await acknowledged(gallery.restore, body.undo)

    @routes.post("/settings", response_model=schemas.Edited)
    async def change_settings(body: schemas.Settings) -> Response:
        """When the answer is "unknown". Each setting means what its flag does."""
        return await acknowledged(gallery.configure, body.model_dump(exclude_unset=True))

    return routes


class _Remembered:
    """Slow work on a classifier, done once however many ask for it before the next edit."""

    def __init__(self, name: str, work: Callable[..., Any]) -> None:
        self._lane, self._work = Lane(name), lru_cache(1)(work)

    async def of(self, revision: Revision) -> Any:
        return await self._lane.run(self._work, revision.classifier)


async def _refuse_unread(
    request: Request, query: Sequence[str] = (), form: Sequence[str] = ()
) -> None:
    """FastAPI passes over a field that a route lacks, and keeps the last of a repeated one."""
    fields = await request.form()
    for place, given, known in [
        ("query", request.query_params, query),
        ("form", fields, ("images", *form)),
    ]:
        if unread := [name for name in given if name not in known]:
            is_setting = unread[0] in schemas.Settings.model_fields
            remedy = "POST /settings sets it" if is_setting else "/openapi.json has the routes"
            raise Refusal(422, f"This route takes no {unread[0]!r} in the {place}. {remedy}.")
    for name in form:
        if len(set(fields.getlist(name))) > 1:
            raise Refusal(422, f"A request has one {name}. Send a request for each.")


def _stamp(revision: Revision) -> dict[str, str]:
    return {"Classifier-Revision": str(revision.number)}


def _attachment(content: bytes, name: str, revision: Revision) -> Response:
    headers = _stamp(revision) | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=_BINARY)


def _add_thumbnails(revision: Revision, uploads: list[Upload], rows: list[dict[str, Any]]) -> None:
    """Browsers cannot show TIFF or HEIC, nor hold hundreds of whole photos."""
    for upload, row in zip(uploads, rows, strict=True):
        if "error" not in row:
            picture = base64.b64encode(revision.thumbnail(upload)).decode()
            row["thumbnail"] = f"data:image/jpeg;base64,{picture}"


def _description(gallery: Gallery, access: Access) -> schemas.Description:
    now = gallery.now
    classifier, model = now.classifier, now.classifier.model
    counts = Counter(example.label for example in classifier.examples_)
    return schemas.Description(
        revision=now.number,
        method=model.method.name,
        backbone=model.card.backbone.part.name,
        classes=[schemas.ClassCount(label=each, examples=counts[each]) for each in now.classes],
        ready=not now.fault,
        reason=now.fault,
        warnings=list(gallery.warnings),
        unknown=classifier.unknown,
        unknown_rate=classifier.unknown_rate,
        threshold=None if now.fault else classifier.threshold_,
        reject=classifier.reject,
        invert=classifier.invert,
        reads_names=model.learner.reads_names,
        read_only=access.read_only,
        saved_as=as_text(gallery.file.path.name) if gallery.file else None,
        image_suffixes=sorted(IMAGE_SUFFIXES),
        max_body_bytes=limits.MAX_BODY_BYTES,
    )
