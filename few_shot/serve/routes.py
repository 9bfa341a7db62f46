"""The routes that only read. A route's docstring is its OpenAPI description."""

import asyncio
import base64
import io
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse

from few_shot.datasets.files import IMAGE_SUFFIXES
from few_shot.datasets.labels import Label
from few_shot.embed.embedding import Embedding
from few_shot.embed.encoder import Encoder
from few_shot.predict.answers import NEAREST
from few_shot.predict.defects.finding import Finding
from few_shot.predict.defects.inspector import Inspector
from few_shot.predict.holdout import leave_one_out, why_not_scorable
from few_shot.predict.rows import Columns, Row
from few_shot.serve import downloads, limits, schemas
from few_shot.serve.batching import Batcher
from few_shot.serve.edit_routes import Editor, refuse_unread, stamp
from few_shot.serve.guards import Access
from few_shot.serve.lanes import Lane
from few_shot.serve.limits import Refusal
from few_shot.serve.revision import Revision
from few_shot.serve.uploads import Upload, admit
from few_shot.text import as_text

_BINARY = "application/octet-stream"
_LARGE_SIDE, _SIDES = 1024, {"thumbnail": 128, "map": 640}


def reading_routes(editor: Editor, access: Access, plugins: Sequence[str]) -> APIRouter:
    routes, previews = APIRouter(), Lane("preview")
    batcher = Batcher(editor.service, Lane("predict"))
    scores = _Remembered("check", leave_one_out)
    files = _Remembered("file", downloads.classifier_file)
    graphs = _Remembered("export", partial(downloads.exported, plugins=plugins))
    embedding = Lane("embed")

    @routes.post("/predict", response_model=list[schemas.Prediction])
    async def predict(
        request: Request,
        images: list[UploadFile],
        top: Annotated[int | None, Query(ge=1, description="Give this many classes.")] = None,
        explain: Annotated[bool, Query(description="Name the nearest examples.")] = False,
        thumbnails: Annotated[bool, Query(description="Give a small copy of each.")] = False,
        maps: Annotated[bool, Query(description="For `defects`: give each heat map.")] = False,
    ) -> Response:
        """A row for each image, in order. One that cannot be read has an `error` in its row."""
        await refuse_unread(request, query=("top", "explain", "thumbnails", "maps"))
        uploads = await admit(images)
        await editor.current()
        revision, answers = await batcher.answer(uploads, NEAREST * explain)
        columns = Columns.of(revision.classifier, top, explain)
        rows = [
            Row(x.name, answer).to_json(columns) for x, answer in zip(uploads, answers, strict=True)
        ]
        for row in rows if explain else ():
            if "nearest" in row:
                row["nearest"] = _by_id(row["nearest"], revision)
        for name in ["thumbnail"] * thumbnails + ["map"] * (maps and columns.inspects):
            await previews.run(_add_pictures, name, revision, uploads, answers, rows)
        return JSONResponse(rows, headers=stamp(revision))

    @routes.post("/embed", response_model=list[schemas.Features])
    async def embed(
        request: Request,
        images: list[UploadFile],
        patches: Annotated[bool, Query(description="Give each patch's features too.")] = False,
    ) -> Response:
        """A row for each image, with what `few-shot embed` writes. It needs no examples."""
        await refuse_unread(request, query=("patches",))
        uploads, now = await admit(images), await editor.current()
        if patches and len(uploads) > limits.MAX_IMAGES_WITH_PATCHES:
            raise Refusal(
                413, f"With patches, send at most {limits.MAX_IMAGES_WITH_PATCHES} images."
            )
        return await embedding.run(
            lambda: JSONResponse([*_embedded(now.gallery.encoder, uploads, patches)])
        )

    @routes.get("/revision")
    async def follow() -> schemas.State:
        """What changes with every edit. It is cheap, so a page may ask often."""
        return _state(await editor.current(), editor)

    @routes.get("/classifier")
    async def describe() -> schemas.Description:
        """Its classes, its settings, and whether it can answer."""
        now = await editor.current()
        return await asyncio.to_thread(_description, now, editor, access)

    @routes.get("/examples", response_model=list[schemas.Example])
    async def list_examples(
        request: Request,
        label: str | None = None,
        class_id: str | None = None,
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=limits.MAX_LISTED)] = limits.MAX_LISTED,
    ) -> Response:
        """All of them or those of one class, by class and then by file name, a page at a time.

        The header Total-Count says how many there are, and Link gives the next page.
        """
        now, is_all = await editor.current(), label is None and class_id is None
        chosen = (
            now.gallery.examples
            if is_all
            else now.members[editor.service.label(label, class_id, known=True)]
        )
        rows = [
            {"id": x.id, "name": x.name, "label": x.label, "thumbnail": f"thumbnails/{x.id}"}
            for x in chosen[offset : offset + limit]
        ]
        headers = stamp(now) | {"Total-Count": str(len(chosen))}
        if offset + limit < len(chosen):
            following = request.url.remove_query_params("token").include_query_params(
                offset=offset + limit
            )
            headers["Link"] = f'<examples?{following.query}>; rel="next"'
        return JSONResponse(rows, headers=headers)

    @routes.get("/thumbnails/{key}", response_class=Response)
    async def thumbnail(key: str, large: bool = False, map: bool = False) -> Response:
        """An image as a JPEG of at most 128×128; or if `large`, from its file if it has one.

        For `defects`, `map` draws its heat map over it.
        """
        (example,) = (now := editor.service.now).examples(ids=[key])

        def enlarged() -> bytes:
            original = editor.service.original(example)
            return encoder.picture(io.BytesIO(original), _LARGE_SIDE) if original else picture

        def mapped() -> bytes:
            (answer,) = now.classifier.predictor().answers([example])
            return answer.over(picture) if isinstance(answer, Finding) else picture

        picture, encoder = example.thumbnail, now.gallery.encoder
        picture = await previews.run(enlarged) if large else picture
        picture = await previews.run(mapped) if map and not now.fault else picture
        return Response(picture, media_type="image/jpeg")

    @routes.get("/check", response_model=dict[str, Any])
    async def check() -> Response:
        """The result of `leave_one_out`: the score, the `mistakes` and the `misfiled` examples."""
        now = await editor.current()
        if fault := why_not_scorable(now.gallery):
            raise Refusal(409, fault, "too_few")
        return JSONResponse(_by_id(await scores.of(now), now), headers=stamp(now))

    @routes.get("/classifier/file", response_class=Response)
    async def download_file() -> Response:
        """The classifier file, which every command takes as MODEL."""
        now = await editor.current()
        return attachment(await files.of(now), "few-shot.classifier", now)

    @routes.get("/classifier/onnx", response_class=Response)
    async def download_graph() -> Response:
        """The graph of `few-shot export`. It needs the onnx extra."""
        now = await editor.current()
        now.require_ready()
        return attachment(await graphs.of(now), "few-shot.onnx", now)

    return routes


class _Remembered:
    """Slow work on a classifier, done once however many ask for it before the next edit."""

    def __init__(self, name: str, work: Callable[..., Any]) -> None:
        self._lane, self._work = Lane(name), lru_cache(1)(work)

    async def of(self, revision: Revision) -> Any:
        return await self._lane.run(self._work, revision.classifier)


def attachment(content: bytes, name: str, revision: Revision) -> Response:
    headers = stamp(revision) | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=_BINARY)


def _add_pictures(
    name: str, revision: Revision, uploads: list[Upload], answers: list[Any], rows: list[dict]
) -> None:
    """Browsers cannot show TIFF or HEIC, nor hold hundreds of whole photos."""
    for upload, answer, row in zip(uploads, answers, rows, strict=True):
        if "error" not in row:
            picture = revision.gallery.encoder.picture(upload.file, _SIDES[name])
            picture = answer.over(picture) if isinstance(answer, Finding) else picture
            row[name] = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"


def _embedded(encoder: Encoder, uploads: list[Upload], patches: bool) -> Iterator[dict[str, Any]]:
    results = encoder.each((each.file for each in uploads if not each.error), patches)
    for upload in uploads:
        if isinstance(found := upload.error or next(results), Embedding):
            (vector,) = encoder.vectors(found.features[None]).tolist()
            extra = {} if found.patches is None else {"patches": found.patches.tolist()}
            yield {"path": upload.name, "features": vector, **extra}
        else:
            yield {"path": upload.name, "features": None, "error": str(found)}


def _by_id(value: Any, now: Revision) -> Any:
    """With examples' ids, and without their paths, which are no client's concern."""
    if isinstance(value, dict):
        own = {"path": None, "id": now.by_name[value["name"]].id} if "path" in value else {}
        return {key: _by_id(x, now) for key, x in value.items()} | own
    return [_by_id(each, now) for each in value] if isinstance(value, list) else value


def _state(now: Revision, editor: Editor) -> schemas.State:
    service = editor.service
    own = {"warnings": list(service.warnings), "files_to_come": editor.files_to_come}
    return schemas.State(revision=now.number, instance=service.instance, **own)  # type: ignore[arg-type]


def _description(now: Revision, editor: Editor, access: Access) -> schemas.Description:
    classifier, gallery, model = now.classifier, now.gallery, now.classifier.model
    service, predictor = editor.service, None if now.fault else classifier.predictor()

    def entry(label: Label) -> schemas.ClassCount:
        count, key = gallery.counts[label], gallery.classes[label].id
        return schemas.ClassCount(label=label, examples=count, id=key, stamp=now.stamp_of(label))

    return schemas.Description(
        **_state(now, editor).model_dump(),
        method=model.method.name,
        backbone=model.card.backbone.part.name,
        classes=[*map(entry, gallery.labels)],
        empty_classes=[*map(entry, sorted(gallery.classes.keys() - {*gallery.labels}))],
        ready=not now.fault,
        reason=now.fault,
        pile=sum(each.in_pile for each in gallery.by_id.values()) + editor.files_to_come,
        inspects=model.inspects,
        good=predictor.good if isinstance(predictor, Inspector) else None,
        unknown=classifier.unknown,
        unknown_rate=classifier.unknown_rate,
        threshold=None if now.fault else classifier.threshold_,
        reject=classifier.reject,
        invert=classifier.invert,
        reads_names=model.learner.reads_names,
        read_only=access.read_only,
        saved_as=as_text(service.file.name) if service.file and not access.read_only else None,
        image_suffixes=sorted(IMAGE_SUFFIXES),
        max_body_bytes=limits.MAX_BODY_BYTES,
    )
