"""The endpoint's routes."""

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from llm_studio.errors import DiskFullError, InputError, NotFoundError
from llm_studio.records.traffic import TrafficFilter
from llm_studio.studio import Studio
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.single_flight import SingleFlight

from ..api.routing import parse_json
from ..authentication import Authenticator
from ..middleware import ENDPOINT_PREFIX
from .admission import MAX_BYTES, AdmissionMiddleware, too_large_error
from .bodies import FeedbackParams
from .errors import EndpointError
from .models import EndpointTarget, describe_model, find_target, list_models
from .protocol import CompletionParams

_BODY_SECONDS = 60  # A client that sends none would keep its place among the requests.
_ROUTES = "GET /v1/models, POST /v1/chat/completions and POST /v1/feedback"


def create_endpoint_app(studio: Studio, authenticator: Authenticator) -> ASGIApp:
    router, lookups = APIRouter(prefix=f"/{ENDPOINT_PREFIX}".rstrip("/")), SingleFlight()
    threads = ThreadPoolExecutor(2)  # Its own, so that a crowd here leaves the owner's free.
    feedback_thread = ThreadPoolExecutor(1)  # It waits for the disk, which answers must not.

    async def respond(build: Callable[[float], Response]) -> Response:
        """Calls `build` with the time of the request. Those that wait together share what is looked up after it."""
        return await asyncio.get_running_loop().run_in_executor(threads, build, time.monotonic())

    def find_model(request: Request, name: str, since: float) -> EndpointTarget:
        if (alias := request.state.alias) not in (None, name):
            raise EndpointError(403, f"This key may call only the model '{alias}'.", "model_not_allowed", "model")
        return lookups.call(name[:100], partial(find_target, studio, name), since=since)

    @router.get("/models")
    async def get_models(request: Request) -> Response:
        def build(since: float) -> Response:
            models = lookups.call(None, partial(list_models, studio), since=since)
            return JSONResponse(
                {"object": "list", "data": [m for m in models if request.state.alias in (None, m["id"])]}
            )

        return await respond(build)

    @router.get("/models/{name}")
    async def get_model(request: Request, name: str) -> Response:
        return await respond(
            lambda since: JSONResponse(describe_model(name, find_model(request, name, since).created_at))
        )

    def start_completion(request: Request, body: bytes, since: float) -> Response:
        from .completion import CompletionResponse  # Importing openai takes most of a second.

        params = CompletionParams.parse(_parse_body(body))
        return CompletionResponse(studio, params, find_model(request, params.model, since), since)

    @router.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        return await respond(partial(start_completion, request, await _read_body(request)))

    @router.post("/feedback")
    async def give_feedback(request: Request) -> Response:
        body = await _read_body(request)
        give = partial(_give_feedback, studio, request.state.alias, body)
        return await asyncio.get_running_loop().run_in_executor(feedback_thread, give)

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.include_router(router)
    app.add_middleware(AdmissionMiddleware, authenticator=authenticator, api_keys=studio.api_keys)
    for error_type in (EndpointError, HTTPException, Exception):
        app.add_exception_handler(error_type, _handle_error)
    # A page of any origin may call it, since a key travels in a header and no cookie counts here.
    return CORSMiddleware(app, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"])


def _give_feedback(studio: Studio, alias: str | None, body: bytes) -> Response:
    params = FeedbackParams.parse(_parse_body(body))
    where = TrafficFilter(model=alias, id=params.id, index=params.index)
    try:
        conversation = studio.traffic.give_feedback(where, params.good, params.better_answer)
    except NotFoundError as error:
        raise EndpointError(404, str(error), "completion_not_found", "id") from None
    except InputError as error:
        raise EndpointError(400, str(error), "invalid_value") from None
    except DiskFullError:
        raise EndpointError(507, "The disk is full, so the feedback was not stored.", "disk_full") from None
    # The better answer is not echoed, since it may be the owner's.
    return JSONResponse({"object": "feedback", "id": params.id, "index": params.index, "good": conversation.good})


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES:  # It declared no length.
                    raise too_large_error()
    except TimeoutError:
        raise EndpointError(408, f"The request did not arrive within {_BODY_SECONDS} seconds.", "timeout") from None
    return bytes(body)


def _parse_body(body: bytes) -> Any:
    try:
        return parse_json(body, "The request")
    except (json.JSONDecodeError, UnicodeError) as error:
        raise EndpointError(400, f"The request is not valid JSON: {error}.", "invalid_json") from None
    except InputError as error:
        raise EndpointError(400, str(error), "invalid_json") from None


def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}. This endpoint has {_ROUTES}."
        error = EndpointError(error.status_code, message, "unknown_url")
    return (error if isinstance(error, EndpointError) else EndpointError(500, explain_error(error))).to_response()
