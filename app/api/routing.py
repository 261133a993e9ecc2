"""The router that all routes share, with its dependency on the studio, its check of roles and its limits."""

import json
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, params
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from llm_studio.errors import InputError
from llm_studio.studio import Studio

from ..access import authorize, route_rule

MAX_JSON_BYTES = 32 * 2**20
MAX_JSON_DEPTH = 64


def parse_json(text: str | bytes, subject: str) -> Any:
    """Parses JSON within the limits on depth and numbers. Malformed JSON raises what `json.loads` raises."""

    def parse_finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise InputError(f"{subject} holds {number[:20]}, which is not a finite number. Write null, or a number.")
        return value

    def parse_integer(number: str) -> int:
        parse_finite(number)
        return int(number)

    with suppress(RecursionError):
        value = json.loads(text, parse_constant=parse_finite, parse_float=parse_finite, parse_int=parse_integer)
        if not _is_too_deep(value):
            return value
    raise InputError(f"{subject} is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit.")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [node for node in level if isinstance(node, list | dict)]
        if not containers:
            return False
        level = [child for node in containers for child in (node.values() if isinstance(node, dict) else node)]
    return True


class GuardedRoute(APIRoute):
    """A route that checks the user's role before the body is read, and then the limits on a JSON body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        has_json = self.body_field is not None and not isinstance(self.body_field.field_info, params.Form)

        async def handle_within_limits(request: Request) -> Response:
            authorize(route_rule(request.method, self.path))
            if not has_json:
                return await handle(request)
            if int(request.headers.get("content-length", "0")) > MAX_JSON_BYTES:
                limit = f"The limit for a JSON request is {MAX_JSON_BYTES // 2**20} MiB."
                raise HTTPException(413, f"{limit} Upload a large table as a dataset.")
            with suppress(json.JSONDecodeError, UnicodeError):  # FastAPI reports where such a body is wrong.
                await run_in_threadpool(parse_json, await request.body(), "The request")
            return await handle(request)

        return handle_within_limits


def _get_studio(request: Request) -> Studio:
    return request.app.state.studio


StudioDep = Annotated[Studio, Depends(_get_studio)]
router = APIRouter(route_class=GuardedRoute)


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
