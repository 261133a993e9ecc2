"""A client for OpenAI-compatible chat completions: several requests in flight, and what to do about each error."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool  # Its threads are daemons, so a server that hangs cannot hold up an exit.
from queue import Empty, SimpleQueue

import httpx2

from llm_studio.errors import RunError
from llm_studio.inference.backoff import Backoff
from llm_studio.inference.openai_parameters import STREAMING, RequestBody, refused_parameter, without_parameters
from llm_studio.inference.openai_reply import ErrorReply, NoCompletionError, read_reply
from llm_studio.inference.params import CompletionOutput, MissingAnswer
from llm_studio.records.answers import MissingAnswerKind
from llm_studio.records.job_log import log
from llm_studio.records.reporter import StopRequested
from llm_studio.utils import network
from llm_studio.utils.endpoint_keys import get_api_key, url_origin

_MAX_ATTEMPTS = 3  # For a request that meets a server's or the network's fault.
_MAX_PROMPTS_IN_A_ROW = 8  # When this many are skipped with no reply between them, the fault is not theirs.
_RATE_LIMIT_SECONDS = 600
_LAST_REQUESTS_SECONDS = 90  # A gateway can limit one prompt for good, which must not hold up a job that is done.
_SILENCE_SECONDS = 300  # Some models think in silence, and Ollama keeps a request waiting for those before it.
_MAX_MESSAGE = 300  # Characters.
_CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

_Reply = CompletionOutput | MissingAnswer | ErrorReply | NoCompletionError | httpx2.RequestError


@dataclass
class _Request:
    id: int
    body: RequestBody
    prompt_key: str
    is_retry: bool
    refused_parameters: set[str] = field(default_factory=set)  # Those that it was last sent without.
    sent_at: float = 0.0
    failures: int = 0
    was_rate_limited: bool = False


class OpenAIClient:
    """Only `_send` runs on other threads, so nothing here needs a lock."""

    def __init__(self, url: str, key_variable: str, concurrency: int) -> None:
        self.refused_parameters: set[str] = set()
        self._url, self._concurrency, self._name = url, concurrency, f"The endpoint {url_origin(url)}"
        self._key, self._key_variable = get_api_key(url, key_variable), key_variable
        self._waiting: deque[_Request] = deque()
        self._backoff = Backoff(concurrency)
        self._has_replied = False
        self._skipped_in_a_row: set[str] = set()

    def add_request(
        self, request_id: int, body: RequestBody, prompt_key: str, *, is_retry: bool = False, first: bool = False
    ) -> None:
        """Queues a request, also while `results` runs. `is_retry` says that it failed in an earlier try of the job."""
        request = _Request(request_id, {**body, **STREAMING}, prompt_key, is_retry)
        (self._waiting.appendleft if first else self._waiting.append)(request)

    def results(self, poll: Callable[[], None]) -> Iterator[tuple[int, CompletionOutput | MissingAnswer]]:
        """Yields each request's id and result as it arrives. It calls `poll` often, which may raise to end the work.

        An error or StopRequested is raised after the requests in flight have returned, since they are paid for.
        """
        replies: SimpleQueue[tuple[_Request, _Reply] | BaseException] = SimpleQueue()
        in_flight = 0
        errors: list[RunError | StopRequested] = []
        with self._http_client() as http, ThreadPool(self._concurrency) as pool:
            while in_flight or (self._waiting and not errors):
                try:
                    poll()
                except (RunError, StopRequested) as error:
                    errors.append(error)
                while self._waiting and not errors and self._backoff.allows_request(in_flight):
                    request = self._waiting.popleft()
                    request.refused_parameters |= self.refused_parameters
                    request.sent_at, in_flight = time.monotonic(), in_flight + 1
                    pool.apply_async(self._send, (http, request), callback=replies.put, error_callback=replies.put)
                try:
                    returned = replies.get(timeout=0.02)
                except Empty:
                    continue
                if isinstance(returned, BaseException):
                    raise returned
                in_flight -= 1
                try:
                    yield from self._handle(*returned)
                except RunError as error:
                    errors.append(error)
        if errors:
            raise errors[0] from None  # A cause may quote the key.

    def _http_client(self) -> httpx2.Client:
        authorization = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx2.Client(
            headers={"Content-Type": "application/json", **authorization},
            timeout=httpx2.Timeout(network.get_timeout(), read=network.get_timeout(_SILENCE_SECONDS)),
            limits=httpx2.Limits(max_connections=None),
            follow_redirects=True,
        )

    def _send(self, http: httpx2.Client, request: _Request) -> tuple[_Request, _Reply]:
        content = json.dumps(without_parameters(request.body, request.refused_parameters))
        try:
            with http.stream("POST", f"{self._url}/chat/completions", content=content) as response:
                return request, read_reply(response)
        except (NoCompletionError, httpx2.RequestError) as error:
            return request, error

    def _handle(self, request: _Request, reply: _Reply) -> Iterator[tuple[int, CompletionOutput | MissingAnswer]]:
        """Yields the request's result, or queues it again, or raises an error that ends the job."""
        if isinstance(reply, CompletionOutput | MissingAnswer):
            self._record_reply(request)
            if isinstance(reply, CompletionOutput):
                yield request.id, reply._replace(text=self._redact(reply.text))
            else:
                yield request.id, reply._replace(reason=f"{self._quote(reply.reason)}.")
            return
        if isinstance(reply, ErrorReply):
            missing = self._handle_error_reply(request, reply)
        else:
            missing = self._handle_network_error(request, reply)
        if missing:
            yield request.id, missing
            # Before any reply, these more likely mean a wrong address. The stored failure lets a resumed job get past.
            is_untried = not (self._has_replied or request.is_retry)
            if is_untried and isinstance(reply, httpx2.TimeoutException | NoCompletionError):
                raise RunError(f"{self._name} {_explain(reply)}")
            self._skipped_in_a_row |= set() if request.is_retry else {request.prompt_key}
            if len(self._skipped_in_a_row) >= _MAX_PROMPTS_IN_A_ROW:
                raise RunError(
                    f"{self._name} answered none of {_MAX_PROMPTS_IN_A_ROW} prompts in a row. {missing.reason}"
                )

    def _record_reply(self, request: _Request) -> None:
        """A parameter counts as refused only once a request has worked without it: a prompt can be at fault too."""
        for name in sorted(request.refused_parameters - self.refused_parameters):
            log.info("%s refuses %s, so requests go without it.", self._name, name)
        self.refused_parameters |= request.refused_parameters
        self._has_replied = True
        self._skipped_in_a_row.clear()
        self._backoff.record_success()

    def _handle_error_reply(self, request: _Request, reply: ErrorReply) -> MissingAnswer | None:
        status = reply.status
        details = f"(status {status}): {self._quote(reply.message)}." if reply.message else f"(status {status})."
        if status == 401:
            raise RunError(
                f"{self._name} refused the key (status 401). Save one for it in Settings, or set {self._key_variable}."
            )
        if status in (402, 403) or "insufficient_quota" in reply.body:
            raise RunError(f"{self._name} declines to answer {details}")
        if status in (400, 413, 422):
            return self._handle_refusal(request, reply, f"refused the request {details}")
        if status == 429:
            return self._handle_rate_limit(request, reply, f"limits how often it may be asked {details}")
        if status >= 500 or status in (408, 409):
            if self._retry(request, min(reply.retry_after, _LAST_REQUESTS_SECONDS)):
                return None
            return _missing("failed", f"has a fault of its own {details}")
        raise RunError(f"{self._name} answered with an error {details} Check its address and model.")

    def _handle_refusal(self, request: _Request, reply: ErrorReply, problem: str) -> MissingAnswer | None:
        sent = without_parameters(request.body, request.refused_parameters)
        if (name := refused_parameter(sent, reply.body, may_guess=not self._has_replied)) is None:
            return _missing("refused", problem)
        request.refused_parameters.add(name)
        self._waiting.appendleft(request)
        return None

    def _handle_rate_limit(self, request: _Request, reply: ErrorReply, problem: str) -> MissingAnswer | None:
        """Sends the request to the end of the queue, so that one which is limited for good holds up no other."""
        reason = f"{self._name} {problem}"
        if reply.retry_after > _RATE_LIMIT_SECONDS:
            raise RunError(f"{reason} It asks to wait {reply.retry_after / 60:,.0f} minutes. Resume then.")
        is_among_the_last = request.was_rate_limited and all(each.was_rate_limited for each in self._waiting)
        may_skip = is_among_the_last and (self._has_replied or request.is_retry)
        if may_skip and self._backoff.seconds_limited > _LAST_REQUESTS_SECONDS:
            return _missing("failed", problem)
        if self._backoff.seconds_limited > _RATE_LIMIT_SECONDS:
            raise RunError(f"{reason} It has done so for {_RATE_LIMIT_SECONDS / 60:.0f} minutes. Resume later.")
        delay = self._backoff.slow_down(request.sent_at, reply.retry_after)
        log.info("%s Waiting %.0f s, then sending %d at once.", reason, delay, self._backoff.concurrency)
        request.was_rate_limited = True
        self._waiting.append(request)
        return None

    def _handle_network_error(
        self, request: _Request, error: NoCompletionError | httpx2.RequestError
    ) -> MissingAnswer | None:
        if isinstance(error, httpx2.ReadTimeout):  # The request may have waited behind our others.
            self._backoff.slow_down(request.sent_at, 0)
        if self._retry(request, 0):
            return None
        if isinstance(error, _CONNECT_ERRORS):
            raise RunError(f"{self._name} {_explain(error)}")
        return _missing("failed", _explain(error))

    def _retry(self, request: _Request, delay: float) -> bool:
        """Queues a failed request again, and returns False if it has had all its attempts."""
        request.failures += 1
        if request.failures < _MAX_ATTEMPTS:
            self._backoff.pause(request.failures, delay)
            self._waiting.appendleft(request)
        return request.failures < _MAX_ATTEMPTS

    def _quote(self, message: str) -> str:
        return self._redact(message).encode(errors="replace").decode()[:_MAX_MESSAGE].rstrip(". ")

    def _redact(self, text: str) -> str:
        """Hides the key, unless it is short: that is a placeholder, and may be a word of the answer."""
        return text.replace(self._key, "***") if len(self._key) >= 8 else text


def _explain(error: Exception) -> str:
    return f"{network.explain_network_error(error) or error}."


def _missing(kind: MissingAnswerKind, problem: str) -> MissingAnswer:
    """The reason goes into reports, which are shared, so it holds no address."""
    return MissingAnswer(kind, f"The endpoint {problem}")
