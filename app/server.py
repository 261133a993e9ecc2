"""The ASGI app, on one port: authentication, the Wave pages and their socket, uploads, downloads and the APIs."""

import re
from functools import partial

from fastapi import FastAPI, Request, UploadFile, WebSocket
from fastapi.encoders import jsonable_encoder
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from h2o_lightwave_web import web_directory
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from llm_studio import __version__
from llm_studio.data.readers.options import MAX_BYTES
from llm_studio.errors import (
    ConfirmationNeededError,
    ForbiddenError,
    InputError,
    MissingFilesError,
    NotFoundError,
    RunError,
)
from llm_studio.studio import Studio
from llm_studio.utils.explanations import DISK_FULL, explain_error, is_disk_full

from . import api
from .api.routing import GuardedRoute
from .authentication import Authenticator, SignInProxy
from .endpoint.routes import create_endpoint_app
from .guest_app import create_guest_app
from .middleware import ENDPOINT_PREFIX, SHARED_PREFIX, AuthMiddleware
from .pages import UserRouter
from .session import serve_session
from .wave_index import index_response
from .widgets.html import html
from .widgets.page import PageContext

_UPLOAD_PATH = "/_f/"
_DOWNLOAD_ERROR_PAGE = """<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<title>No download · Preference Studio</title>
<body style="font: 15px/1.5 system-ui, sans-serif; max-width: 560px; margin: 15vh auto; overflow-wrap: anywhere">
<h1 style="font-size: 22px">That could not be downloaded</h1><p>{}</p><p><a href="{}">Back to the studio</a></p>"""
_STATUS_CODES = (
    (ForbiddenError, 403),
    (NotFoundError, 404),
    (MissingFilesError, 410),
    (ConfirmationNeededError, 409),
    (InputError, 400),
)


def normalize_base_path(path: str) -> str:
    if not re.fullmatch(r"[\w/-]*", path, re.ASCII):
        raise InputError("--base-path may hold letters, digits, dashes and slashes, such as /studio.")
    base = "/" + "".join(f"{part}/" for part in path.split("/") if part)
    if base == f"/{SHARED_PREFIX}":
        raise InputError(f"--base-path cannot be {base}, under which colleagues' links lie. Choose another.")
    return base


def create_app(studio: Studio, token: str, base: str = "/", proxy: SignInProxy | None = None) -> ASGIApp:
    # FastAPI's own documentation pages load scripts from outside, so only the OpenAPI schema is served.
    app = FastAPI(
        title="Preference Studio",
        version=__version__,
        description="Send your token as `Authorization: Bearer TOKEN`.",
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        servers=[{"url": base.rstrip("/") or "/"}],
    )
    app.state.studio, app.state.base = studio, base
    authenticator = Authenticator(studio.users, token, proxy)
    app.include_router(api.router, prefix="/api/v1")
    for error_type in (InputError, RunError, OSError, Exception):
        app.add_exception_handler(error_type, _handle_error)
    app.add_exception_handler(HTTPException, _handle_http_exception)
    app.add_exception_handler(RequestValidationError, _handle_validation_error)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    app.router.route_class = GuardedRoute  # All but the health check need a user.

    @app.get("/", include_in_schema=False)
    def index() -> HTMLResponse:
        return index_response(base)

    @app.post(_UPLOAD_PATH, include_in_schema=False)
    def upload(files: list[UploadFile]) -> dict[str, list[str]]:
        return {"files": [studio.uploads.receive(file.filename or "", file.file) for file in files]}

    @app.websocket("/_s/")
    async def socket(websocket: WebSocket) -> None:
        origin = websocket.headers.get("origin", "")
        await serve_session(
            websocket, UserRouter(PageContext(studio, base, origin), partial(authenticator.identify, websocket))
        )

    app.mount("/", StaticFiles(directory=web_directory))
    mounts: dict[str, ASGIApp] = {
        SHARED_PREFIX: create_guest_app(studio, base),
        ENDPOINT_PREFIX: create_endpoint_app(studio, authenticator),
    }
    return AuthMiddleware(app, mounts, authenticator, base, MAX_BYTES)


def _handle_error(request: Request, error: Exception) -> Response:
    if is_disk_full(error):
        status, message = 507, DISK_FULL
    else:
        status = next((code for error_type, code in _STATUS_CODES if isinstance(error, error_type)), 500)
        message = explain_error(error)
    if request.url.path == _UPLOAD_PATH:  # Wave shows the body as it is.
        return PlainTextResponse(message, status)
    if request.method == "GET" and request.headers.get("accept", "").startswith("text/html"):  # A download link.
        return HTMLResponse(html(_DOWNLOAD_ERROR_PAGE, message, request.app.state.base), status)
    return JSONResponse({"detail": message}, status)


def _handle_validation_error(_request: Request, error: Exception) -> Response:
    """Answers as FastAPI's own handler does, but echoes a value that was sent only if it is short."""
    assert isinstance(error, RequestValidationError)
    details = [
        detail | {"loc": list(map(_truncate_input, detail["loc"])), "input": _truncate_input(detail.get("input"))}
        for detail in error.errors()[:20]
    ]
    return JSONResponse({"detail": jsonable_encoder(details)}, 422)


def _truncate_input(value: object) -> object:
    if isinstance(value, str):
        return value[:100].encode(errors="replace").decode()
    return value if isinstance(value, int | float) else None


async def _handle_http_exception(request: Request, error: Exception) -> Response:
    """Reports a full disk as such. FastAPI calls it a bad body when an upload does not fit the temporary folder."""
    assert isinstance(error, HTTPException)
    return _handle_error(request, error) if is_disk_full(error) else await http_exception_handler(request, error)
