"""The routes that edit. A route's docstring is its OpenAPI description."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import JSONResponse

from few_shot.datasets.readers.folders import places_of
from few_shot.errors import FewShotError
from few_shot.gallery import learning
from few_shot.gallery.gallery import Gallery
from few_shot.serve import schemas
from few_shot.serve.lanes import Lane
from few_shot.serve.limits import Refusal
from few_shot.serve.pile import unlearning
from few_shot.serve.revision import Revision
from few_shot.serve.service import Service
from few_shot.serve.uploads import admit

_MOST_REPLIES_KEPT = 1000


class Editor:
    """Makes the edits one at a time, each on the file as it then is."""

    def __init__(self, service: Service) -> None:
        self.service, self._lane = service, Lane("edit")
        self._replies: dict[str, tuple[Any, dict[str, str]]] = {}
        self.files_to_come = 0  # from the folder of --pile

    async def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await self._lane.run(work, *arguments)

    async def current(self) -> Revision:
        """With what other programs have saved. It does not wait for an edit that is under way."""
        if self.service.is_stale() and self._lane.is_idle:
            with suppress(
                FewShotError
            ):  # It goes on answering, and the next edit says what is wrong.
                await self._lane.run(self.service.follow_file)
        return self.service.now

    async def respond(
        self, request: Request, work: Callable[[], tuple[Any, str | None]]
    ) -> Response:
        """`work` gives the body, or None for the usual one, and the key that undoes it.

        A request that comes again with its Idempotency-Key gets the first answer again.
        """
        key = request.headers.get("Idempotency-Key", "")[:100]

        def once() -> tuple[Any, dict[str, str]]:
            if key in self._replies:
                return self._replies[key]
            self.service.follow_file()
            body, undo = work()
            if body is None:
                body = {"revision": self.service.now.number} | ({"undo": undo} if undo else {})
            reply = body, stamp(self.service.now) | ({"Classifier-Undo": undo} if undo else {})
            self._replies |= {key: reply} if key else {}
            if len(self._replies) > _MOST_REPLIES_KEPT:
                del self._replies[next(iter(self._replies))]
            return reply

        body, headers = await self._lane.run(once)
        return JSONResponse(body, headers=headers)

    async def acknowledge(self, request: Request, work: Callable[[], str | None]) -> Response:
        return await self.respond(request, lambda: (None, work()))


def editing_routes(editor: Editor) -> APIRouter:
    routes, service = APIRouter(), editor.service

    @routes.post("/examples", response_model=list[schemas.Addition])
    async def add_examples(
        request: Request,
        images: list[UploadFile],
        label: Annotated[str | None, Form()] = None,
        class_id: Annotated[str | None, Form()] = None,
        move: Annotated[bool, Form(description="Take each out of any other class.")] = False,
    ) -> Response:
        """Add images to a class, which may be new. Each gets a row, as in POST /predict."""
        await refuse_unread(request, form=("label", "class_id", "move"))
        if (label is None) == (class_id is None):
            raise Refusal(422, "Give the form a label, or else a class_id.")
        uploads = await admit(images)
        return await editor.respond(
            request, lambda: service.add(service.label(label, class_id), uploads, move)
        )

    @routes.post("/examples/relabel", response_model=schemas.Edited)
    async def relabel_examples(request: Request, body: schemas.Relabelling) -> Response:
        """Move examples, or images of the pile, to a class, which may be new."""

        def change(gallery: Gallery) -> Gallery:
            examples, label = (
                service.now.examples(body.names, body.ids),
                service.label(body.label, body.class_id),
            )
            theirs = {each.pixel_hash for each in service.now.members.get(label, ())}
            twins = {
                x for x in examples if x.label != label and x.pixel_hash in theirs and not x.in_pile
            }
            return learning.forgetting(gallery, [*twins]).relabel({*examples} - twins, label)

        return await editor.acknowledge(request, lambda: service.edit(change))

    @routes.post("/examples/remove", response_model=schemas.Edited)
    async def remove_examples(request: Request, body: schemas.Names) -> Response:
        """A class that loses its last example gets no more images, and is among `empty_classes`."""

        def change(gallery: Gallery) -> Gallery:
            return unlearning(gallery, service.now.examples(body.names, body.ids))

        return await editor.acknowledge(request, lambda: service.edit(change))

    @routes.post("/classes", response_model=schemas.NewClass)
    async def add_class(request: Request, body: schemas.Creating) -> Response:
        """A class that is known by its name, for a model that reads names; or an `empty` one."""

        def work() -> tuple[Any, str | None]:
            label, known = service.label(body.label, body.class_id), service.now.gallery.classes
            if body.empty:
                undo = service.edit(
                    lambda x: x if label in known else x.with_classes(x.new_classes({label: ""}))
                )
            else:
                undo = service.edit(lambda gallery: learning.with_named(gallery, [label]))
            now = service.now
            return {"revision": now.number, "id": now.gallery.classes[label].id, "undo": undo}, undo

        return await editor.respond(request, work)

    @routes.post("/classes/of-paths")
    def classes_of_paths(body: schemas.Paths) -> list[schemas.Place]:
        """For each path within some folder, the class that `few-shot fit` would give it."""
        return [schemas.Place(label=x, part=y) for x, y in places_of(body.paths)]

    @routes.post("/classes/rename", response_model=schemas.Edited)
    async def rename_class(request: Request, body: schemas.Renaming) -> Response:
        """If the new label is a class already, the two become one."""

        def work() -> str | None:
            new_label = service.label(body.new_label, body.new_class_id)
            return service.rename_class(
                service.label(body.label, body.class_id, known=True), new_label
            )

        return await editor.acknowledge(request, work)

    @routes.post("/classes/remove", response_model=schemas.Edited)
    async def remove_class(request: Request, body: schemas.Removing) -> Response:
        """With all its examples."""

        def work() -> str | None:
            return service.remove_class(
                service.label(body.label, body.class_id, known=True), body.stamp
            )

        return await editor.acknowledge(request, work)

    @routes.post("/undo", response_model=schemas.Edited)
    async def undo(request: Request, body: schemas.Undo) -> Response:
        """Take back one edit, and keep those that came after it."""
        return await editor.acknowledge(request, lambda: service.undo(body.undo))

    @routes.post("/settings", response_model=schemas.Edited)
    async def change_settings(request: Request, body: schemas.Settings) -> Response:
        """When the answer is "unknown", or "defect". Each setting means what its flag does."""
        return await editor.acknowledge(
            request, lambda: service.configure(body.model_dump(exclude_unset=True))
        )

    return routes


async def refuse_unread(
    request: Request, query: Sequence[str] = (), form: Sequence[str] = ()
) -> None:
    """FastAPI passes over a field that a route lacks, and keeps the last of a repeated one."""
    fields = await request.form()
    for place, given, known in [
        ("query", request.query_params, ("token", *query)),
        ("form", fields, ("images", *form)),
    ]:
        if unread := [name for name in given if name not in known]:
            is_setting = unread[0] in schemas.Settings.model_fields
            remedy = "POST /settings sets it" if is_setting else "/openapi.json has the routes"
            raise Refusal(422, f"This route takes no {unread[0]!r} in the {place}. {remedy}.")
    for name in form:
        if len(set(fields.getlist(name))) > 1:
            raise Refusal(422, f"A request has one {name}. Send a request for each.")


def stamp(revision: Revision) -> dict[str, str]:
    return {"Classifier-Revision": str(revision.number)}
