"""The response to one chat completion request, whole or streamed. Generation stops when the client disconnects."""

import asyncio
import json
import secrets
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fastapi.responses import JSONResponse, Response, StreamingResponse
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from starlette.types import Receive, Scope, Send

from llm_studio.data.examples import Message
from llm_studio.inference.params import split_begun_answer
from llm_studio.records.traffic import Conversation
from llm_studio.serving.protocol import RequestOutput
from llm_studio.studio import Studio

from .errors import EndpointError
from .models import EndpointTarget
from .protocol import CompletionParams


class CompletionResponse(Response):
    """A response that generates while it is sent."""

    def __init__(self, studio: Studio, params: CompletionParams, target: EndpointTarget, arrived_at: float) -> None:
        super().__init__()
        self._studio, self._params, self._target, self._arrived_at = studio, params, target, arrived_at
        self._requests, self._id = params.to_requests(target.model), f"chatcmpl-{uuid.uuid4().hex}"
        self._header = {"id": self._id, "created": int(time.time()), "model": params.model}
        self._updated = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()

        def notify() -> None:
            with suppress(RuntimeError):  # The server has shut down.
                loop.call_soon_threadsafe(self._updated.set)

        self._streams = [
            self._studio.serving.generate(request, wait_for_device=False, live=self._target.is_live, on_output=notify)
            for request in self._requests
        ]
        response, disconnect = asyncio.ensure_future(self._build_response()), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([response, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not disconnect.done():
                disconnect.cancel()
                await response.result()(scope, receive, send)
        finally:
            response.cancel()
            disconnect.cancel()
            for stream in self._streams:
                stream.cancel()

    async def _build_response(self) -> Response:
        """Waits for the first token before a stream begins, so that an earlier error still gets its HTTP status."""
        while not (error := _find_error(outputs := await self._wait_for_update())):
            if self._params.stream and any(output.prompt_tokens for output in outputs):
                unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                return StreamingResponse(self._stream(outputs), headers=unbuffered, media_type="text/event-stream")
            if all(output.finished for output in outputs):
                choices = [self._whole_choice(index, output) for index, output in enumerate(outputs)]
                body = {**self._header, "object": "chat.completion", "choices": choices, "usage": _get_usage(outputs)}
                return JSONResponse(ChatCompletion.model_validate(body).to_dict())
        return error.to_response()

    def _whole_choice(self, index: int, output: RequestOutput) -> dict[str, Any]:
        calls = self._finish(index, output)
        message: Message = {"role": "assistant", "content": output.text or (None if calls else ""), "refusal": None}
        message |= {"tool_calls": calls} if calls else {}
        return {"index": index, "message": message, "logprobs": None, "finish_reason": output.finish_reason}

    async def _stream(self, outputs: list[RequestOutput]) -> AsyncIterator[str]:
        sent = dict.fromkeys(range(len(outputs)), 0)  # The characters of each choice that has not ended.
        for index in sent:
            yield self._delta_event(index, {"role": "assistant", "content": ""})
        while not (error := _find_error(outputs)):
            for index in list(sent):
                if len((output := outputs[index]).text) > sent[index]:
                    yield self._delta_event(index, {"content": output.text[sent[index] :]})
                    sent[index] = len(output.text)
                if output.finish_reason:
                    for number, call in enumerate(self._finish(index, output)):
                        yield self._delta_event(index, {"tool_calls": [{"index": number, **call}]})
                    yield self._delta_event(index, {}, output.finish_reason)
                    del sent[index]
            if not sent:
                if self._params.include_usage:
                    yield self._chunk_event([], _get_usage(outputs))
                yield "data: [DONE]\n\n"
                return
            outputs = await self._wait_for_update()
        yield f"data: {json.dumps(error.to_json())}\n\n"

    def _finish(self, index: int, output: RequestOutput) -> list[dict[str, Any]]:
        """Keeps the conversation if it is to be kept, and returns its tool calls as OpenAI has them."""
        calls = [_to_tool_call(function) for function in output.tool_calls]
        if self._target.settings.keep_traffic if self._params.store is None else self._params.store:
            self._studio.traffic.keep(self._to_conversation(index, output, calls), self._target.settings)
        return [call | {"function": _with_json_arguments(call["function"])} for call in calls]

    def _to_conversation(self, index: int, output: RequestOutput, calls: list[dict[str, Any]]) -> Conversation:
        messages, begun = split_begun_answer(self._params.conversation)
        answer: Message = {"role": "assistant", "content": begun + output.text}
        answer |= {"tool_calls": calls} if calls else {}
        return Conversation(
            id=self._id,
            index=index,
            experiment_id=self._target.experiment_id,
            time=datetime.now(UTC),
            seconds=time.monotonic() - self._arrived_at,
            finish_reason=output.finish_reason,
            messages=messages,
            tools=self._params.options.tools,
            answer=answer,
            **self._params.model_dump(include={"model", "user", "metadata"}),
        )

    def _delta_event(self, index: int, delta: dict[str, Any], finish_reason: str | None = None) -> str:
        return self._chunk_event([{"index": index, "delta": delta, "logprobs": None, "finish_reason": finish_reason}])

    def _chunk_event(self, choices: list[dict[str, Any]], usage: CompletionUsage | None = None) -> str:
        chunk = ChatCompletionChunk.model_validate(
            {**self._header, "object": "chat.completion.chunk", "choices": choices}
        )
        if self._params.include_usage:  # Otherwise the key is left out, and is not null.
            chunk.usage = usage
        return f"data: {json.dumps(chunk.to_dict())}\n\n"

    async def _wait_for_update(self) -> list[RequestOutput]:
        await self._updated.wait()
        self._updated.clear()
        return [stream.output for stream in self._streams]


def _find_error(outputs: Sequence[RequestOutput]) -> EndpointError | None:
    return next((EndpointError.from_output(output) for output in outputs if output.error_type), None)


def _to_tool_call(function: dict[str, Any]) -> dict[str, Any]:
    """Gives the call an id of nine letters and digits, as Mistral's templates demand."""
    return {"id": secrets.token_hex(5)[:9], "type": "function", "function": function}


def _with_json_arguments(function: dict[str, Any]) -> dict[str, Any]:
    return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}


def _get_usage(outputs: Sequence[RequestOutput]) -> CompletionUsage:
    prompt, completion = outputs[0].prompt_tokens, sum(output.completion_tokens for output in outputs)
    return CompletionUsage(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion)
