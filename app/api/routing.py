"""What every route has: the studio, and limits on the JSON that it is sent."""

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
from llm_studio.studio import ServedStudio

MAX_JSON_BYTES = 32 * 2**20
MAX_JSON_DEPTH = 64


def checked_json(text: str | bytes, subject: str) -> Any:
    """It raises what `json.loads` does, where the text is no JSON at all."""

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise InputError(f"{subject} holds {number[:20]}, which is not a finite number. Write null, or a number.")
        return value

    def whole(number: str) -> int:
        finite(number)
        return int(number)

    with suppress(RecursionError):
        value = json.loads(text, parse_constant=finite, parse_float=finite, parse_int=whole)
        if not _is_too_deep(value):
            return value
    raise InputError(f"{subject} is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit.")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        holders = [each for each in level if isinstance(each, list | dict)]
        if not holders:
            return False
        level = [child for each in holders for child in (each.values() if isinstance(each, dict) else each)]
    return True


class _LimitedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None or isinstance(self.body_field.field_info, params.Form):
            return handle

        async def limited(request: Request) -> Response:
            if int(request.headers.get("content-length", "0")) > MAX_JSON_BYTES:
                limit = f"The limit for a JSON request is {MAX_JSON_BYTES // 2**20} MiB."
                raise HTTPException(413, f"{limit} Upload a large table as a dataset.")
            with suppress(json.JSONDecodeError, UnicodeError):  # FastAPI says where such a body goes wrong.
                await run_in_threadpool(checked_json, await request.body(), "The request")
            return await handle(request)

        return limited


def _studio(request: Request) -> ServedStudio:
    return request.app.state.studio


Studio = Annotated[ServedStudio, Depends(_studio)]
router = APIRouter(route_class=_LimitedRoute)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")
