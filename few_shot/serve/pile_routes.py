"""The routes of the pile. A route's docstring is its OpenAPI description."""

import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse, StreamingResponse

from few_shot.datasets.files import list_images
from few_shot.embed.encoder import file_hash_of
from few_shot.errors import FewShotError
from few_shot.gallery.example import Example
from few_shot.serve import pile, schemas
from few_shot.serve.edit_routes import Editor, refuse_unread, stamp
from few_shot.serve.lanes import Lane
from few_shot.serve.limits import Refusal
from few_shot.serve.service import Service
from few_shot.serve.uploads import Upload, admit
from few_shot.text import as_text

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 32


def pile_routes(editor: Editor) -> APIRouter:
    routes, service = APIRouter(prefix="/pile"), editor.service
    listing, asking, packing = map(Lane, ("pile", "questions", "folders"))

    def members(ids: Sequence[str]) -> list[Example]:
        examples = service.now.examples(ids=ids)
        if not all(each.in_pile for each in examples):
            raise Refusal(404, "That image is not in the pile. GET /pile lists them.", "gone")
        return examples

    @routes.get("", response_model=schemas.Pile)
    async def list_pile() -> Response:
        """Every image with its answer, the groups that have no label yet, and an estimate."""
        now = await editor.current()

        def respond() -> Response:
            body = {"images": pile.rows_of(now), "groups": pile.groups_of(now.gallery)}
            return JSONResponse(body | {"estimate": pile.estimate_of(now.gallery)}, 200, stamp(now))

        return await listing.run(respond)

    @routes.post("", response_model=list[schemas.Addition])
    async def add_to_pile(request: Request, images: list[UploadFile]) -> Response:
        """Add unlabelled images, whose files the classifier file then keeps."""
        await refuse_unread(request)
        return await editor.respond(request, partial(_add, service, await admit(images)))

    @routes.get("/questions")
    async def questions(
        skip: Annotated[list[str] | None, Query()] = None,
    ) -> list[schemas.Question]:
        """The next few images to label, but for those whose ids are given as `skip`."""
        rows = await asking.run(pile.questions_of, await editor.current(), {*(skip or ())})
        return [schemas.Question(**row) for row in rows]

    @routes.post("/label", response_model=schemas.Edited)
    async def label_images(request: Request, body: schemas.PileLabels) -> Response:
        """Make them examples of a class, which may be new. With no class, they belong to none."""

        def work() -> str | None:
            is_none = body.label is None and body.class_id is None
            label = None if is_none else service.label(body.label, body.class_id)
            images = members(body.ids)
            return service.edit(lambda _: pile.labelled(service.now, images, label, body.at_random))

        return await editor.acknowledge(request, work)

    @routes.post("/remove", response_model=schemas.Edited)
    async def remove_from_pile(request: Request, body: schemas.Ids) -> Response:
        """Those that have a label stay among the examples."""
        return await editor.acknowledge(
            request, lambda: service.edit(lambda x: pile.without_images(x, members(body.ids)))
        )

    @routes.get("/folders", response_class=Response)
    async def download_folders() -> Response:
        """A zip of the pile's files, in a folder for each class."""
        now, file = await editor.current(), tempfile.TemporaryFile()  # noqa: SIM115
        await packing.run(pile.write_folders, now, service.original, file)
        file.seek(0)

        def blocks() -> Any:
            with file:
                yield from iter(partial(file.read, 1 << 20), b"")

        headers = stamp(now) | {"Content-Disposition": 'attachment; filename="labelled.zip"'}
        return StreamingResponse(blocks(), 200, headers, "application/zip")

    return routes


def _add(service: Service, uploads: Sequence[Upload]) -> tuple[list[dict[str, Any]], str | None]:
    gallery, uploads, examples = service.embedded(uploads, None)
    gallery, fresh = pile.with_images(gallery, examples)
    pairs, rows, originals = iter(examples), [], {}
    for upload in uploads:
        if upload.error:
            rows.append({"path": upload.name, "added": False, "error": upload.error})
            continue
        rows.append({"path": upload.name, "added": (key := next(pairs).id) in fresh})
        if key in fresh and not isinstance(upload.file, Path):
            upload.file.seek(0)
            originals[key] = upload.file.read()
    return rows, service.edit(lambda _: gallery, originals) if fresh else None


async def fill_pile(editor: Editor, folder: Path) -> None:
    """With the files that it has never had, a few at a time, so that the page works meanwhile."""
    service, files = editor.service, list_images(folder)

    def add(some: Sequence[Path]) -> None:
        service.follow_file()
        gallery, uploads = service.now.gallery, []
        known = {(x.file_hash, pile.name_of(x)) for x in pile.images_of(gallery)}
        for file in some:
            name = as_text(file.relative_to(folder).as_posix())
            try:
                key = file_hash_of(file) or ""
            except FewShotError as error:
                log.error("%s", error)
                continue
            if (key, name) not in known and not pile.has_left(gallery, key):
                uploads.append(Upload(name, file))
        for row in _add(service, uploads)[0] if uploads else ():
            if "error" in row:
                log.error("%s", row["error"])

    try:
        for start in range(0, len(files), _FILES_AT_ONCE):
            editor.files_to_come = len(files) - start
            await editor.run(add, files[start : start + _FILES_AT_ONCE])
        log.info("The pile has all the images of %s.", folder)
    except FewShotError as error:
        log.error("The rest of %s is not in the pile. %s", folder, error)
    finally:
        editor.files_to_come = 0
