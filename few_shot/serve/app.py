"""The routes, the page and the guards as one application, whose errors all have one form."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from few_shot import __version__
from few_shot.errors import DiskError, FewShotError
from few_shot.serve import limits, schemas
from few_shot.serve.edit_routes import Editor, editing_routes
from few_shot.serve.guards import Access, Gate, error_response
from few_shot.serve.limits import Refusal
from few_shot.serve.pile_routes import fill_pile, pile_routes
from few_shot.serve.routes import reading_routes
from few_shot.serve.service import Service
from few_shot.serve.small_routes import small_routes
from few_shot.serve.throttle import Load, Throttle

_PAGE = Path(__file__).with_name("page")
_FILES_REMEDY = "Send the files themselves, as in curl -F images=@photo.jpg"

MultiPartParser.spool_max_size = limits.MAX_BODY_BYTES  # An upload never reaches the disk.
mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text.


def make_app(
    service: Service, access: Access, plugins: Sequence[str] = (), pile: Path | None = None
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        filling = pile and asyncio.create_task(fill_pile(editor, pile))
        yield
        stop_distilling()
        if filling:
            filling.cancel()

    # FastAPI's own pages of documentation load their scripts from elsewhere.
    app = FastAPI(
        title="few-shot serve",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    index, load, editor = (_PAGE / "index.html").read_bytes(), Load(), Editor(service)

    small, stop_distilling = small_routes(editor, plugins)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(index)

    @app.get("/health")
    async def health() -> schemas.Health:
        """Answers once the model is loaded."""
        return schemas.Health(status="ok", ready=not (service.now.fault or load.is_full))

    for routes in (
        reading_routes(editor, access, plugins),
        editing_routes(editor),
        pile_routes(editor),
        small,
    ):
        app.include_router(
            routes,
            responses={"4XX": {"model": schemas.Error}, "5XX": {"model": schemas.Error}},
            # For the description alone: the Gate checks the token.
            dependencies=[Depends(HTTPBearer(auto_error=False))],
        )
    app.mount("/page", StaticFiles(directory=_PAGE))
    for kind in (FewShotError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Throttle, load=load)
    app.add_middleware(Gate, access=access)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return error_response(error.status, str(error), error.code)
    if isinstance(error, FewShotError):
        return error_response(507 if isinstance(error, DiskError) else 400, str(error))
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        where, *fields = (part for part in first["loc"] if isinstance(part, str))
        if fields[:1] == ["images"]:
            return error_response(422, f"The multipart field images needs files. {_FILES_REMEDY}")
        what = f"{fields[0]} in the {where}" if fields else f"The {where}"
        is_form = "json" not in request.headers.get("content-type", "")
        hint = " Send JSON with Content-Type: application/json." * (is_form and not fields)
        return error_response(422, f"{what}: {first['msg']}.{hint} /openapi.json has the routes.")
    return error_response(500, "The server failed on this request. Its log says why.")
