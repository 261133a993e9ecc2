"""Decides on a request from its headers alone, before its body is read and before any thread works for it."""

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from llm_studio.studio.api_keys import ApiKeys

from ..access import may_call_endpoint
from ..authentication import Authenticator, get_bearer_token
from .errors import EndpointError

MAX_REQUESTS = 64  # Being read, waiting or answered.
MAX_BYTES = 4 * 2**20


def too_large_error() -> EndpointError:
    return EndpointError(413, f"The limit for a request is {MAX_BYTES // 2**20} MiB.", "request_too_large")


class AdmissionMiddleware:
    """Lets in a user's token, or an API key that opens nothing else, within the limits.

    It notes the alias that the key is held to, if any, in the request's state.
    """

    def __init__(self, app: ASGIApp, authenticator: Authenticator, api_keys: ApiKeys) -> None:
        self.app, self.authenticator, self.api_keys = app, authenticator, api_keys
        self.num_running = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._find_refusal(HTTPConnection(scope)):
            await refusal.to_response()(scope, receive, send)
            return
        self.num_running += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.num_running -= 1

    def _find_refusal(self, request: HTTPConnection) -> EndpointError | None:
        key = get_bearer_token(request)
        stored = self.api_keys.find(key) if key else None
        request.state.alias = stored and stored.alias
        user = None if stored else self.authenticator.find_by_token(key)
        if user and not may_call_endpoint(user):
            return EndpointError(403, "A viewer's token calls no model. Ask an admin for a key.", "permission_denied")
        if not (stored or user):
            message = "The key is missing, wrong or revoked. Make one in the studio's Settings."
            return EndpointError(401, message, "invalid_api_key")
        if int(request.headers.get("content-length", "0")) > MAX_BYTES:
            return too_large_error()
        if self.num_running >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} requests are being answered or waiting, which is the limit. Try again shortly."
            return EndpointError(429, message, "rate_limit_exceeded")
        return None
