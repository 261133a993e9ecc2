"""The response to one chat completion request, whole or streamed. Generation stops when the client disconnects."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from fastapi.responses import JSONResponse, Response, StreamingResponse
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage
from openai.types.chat.chat_completion import Choice
from openai.types.chat.chat_completion_chunk import Choice as ChunkChoice
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from starlette.types import Receive, Scope, Send

from llm_studio.serving.protocol import GenerationRequest, RequestOutput
from llm_studio.studio.serving import ServingClient

from .errors import EndpointError
from .protocol import CompletionParams


class CompletionResponse(Response):
    """A response that generates while it is sent."""

    def __init__(self, serving: ServingClient, params: CompletionParams, request: GenerationRequest) -> None:
        super().__init__()
        self._serving, self._params, self._request = serving, params, request
        self._id, self._created = f"chatcmpl-{uuid.uuid4().hex}", int(time.time())
        self._updated = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()

        def notify() -> None:
            with suppress(RuntimeError):  # The server has shut down.
                loop.call_soon_threadsafe(self._updated.set)

        self._pending = self._serving.generate(self._request, wait_for_device=False, on_output=notify)
        response, disconnect = asyncio.ensure_future(self._build_response()), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([response, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not disconnect.done():
                disconnect.cancel()
                await response.result()(scope, receive, send)
        finally:
            response.cancel()
            disconnect.cancel()
            self._pending.cancel()

    async def _build_response(self) -> Response:
        """Waits for the first token before a stream begins, so that an earlier error still gets its HTTP status."""
        output = await self._wait_for_update()
        while not (output.finished or (self._params.stream and output.prompt_tokens)):
            output = await self._wait_for_update()
        if output.error_type:
            return EndpointError.from_output(output).to_response()
        if self._params.stream:
            unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(self._stream(output), headers=unbuffered, media_type="text/event-stream")
        assert output.finish_reason
        message = ChatCompletionMessage(role="assistant", content=output.text, refusal=None)
        completion = ChatCompletion(
            id=self._id,
            created=self._created,
            model=self._params.model,
            object="chat.completion",
            choices=[Choice(index=0, message=message, logprobs=None, finish_reason=output.finish_reason)],
            usage=_get_usage(output),
        )
        return JSONResponse(completion.to_dict())

    async def _stream(self, output: RequestOutput) -> AsyncIterator[str]:
        yield self._delta_event(ChoiceDelta(role="assistant", content=""))
        sent = 0
        while not output.error_type:
            if len(output.text) > sent:
                yield self._delta_event(ChoiceDelta(content=output.text[sent:]))
                sent = len(output.text)
            if output.finish_reason:
                yield self._delta_event(ChoiceDelta(), output.finish_reason)
                if self._params.include_usage:
                    yield self._chunk_event([], _get_usage(output))
                yield "data: [DONE]\n\n"
                return
            output = await self._wait_for_update()
        yield f"data: {json.dumps(EndpointError.from_output(output).to_json())}\n\n"

    def _delta_event(self, delta: ChoiceDelta, finish_reason: Literal["stop", "length"] | None = None) -> str:
        return self._chunk_event([ChunkChoice(index=0, delta=delta, logprobs=None, finish_reason=finish_reason)])

    def _chunk_event(self, choices: list[ChunkChoice], usage: CompletionUsage | None = None) -> str:
        chunk = ChatCompletionChunk(
            id=self._id,
            created=self._created,
            model=self._params.model,
            object="chat.completion.chunk",
            choices=choices,
        )
        if self._params.include_usage:  # Otherwise the key is left out, and is not null.
            chunk.usage = usage
        return f"data: {json.dumps(chunk.to_dict())}\n\n"

    async def _wait_for_update(self) -> RequestOutput:
        await self._updated.wait()
        self._updated.clear()
        return self._pending.output


def _get_usage(output: RequestOutput) -> CompletionUsage:
    prompt, completion = output.prompt_tokens, output.completion_tokens
    return CompletionUsage(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion)
