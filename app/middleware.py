"""The authentication middleware. It is plain ASGI, because Starlette's HTTP middleware does not see WebSockets."""

import hashlib
import hmac
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SHARED_PREFIX, ENDPOINT_PREFIX = "shared/", "v1/"
_SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "X-Frame-Options": "DENY"}
_COOKIE_ATTRIBUTES = "Max-Age=2592000; HttpOnly; SameSite=Lax"
_LOGIN_HINT = "Open the link that `llm-studio serve` printed, or send its token as 'Authorization: Bearer TOKEN'."
_OTHER_ORIGIN = "Another origin may not use the studio. A proxy must pass on the Host header."


class AuthMiddleware:
    def __init__(self, app: ASGIApp, mounts: Mapping[str, ASGIApp], token: str, base: str, max_bytes: int) -> None:
        """Each of the `mounts` gets every path under its prefix, and authenticates itself. `app` never sees those."""
        self.app, self.mounts, self.token, self.base, self.max_bytes = app, mounts, token, base, max_bytes
        # Browsers send a host's cookies to all its ports, so each studio's has a name of its own.
        self.cookie_name = f"studio_{hashlib.sha256(f'name {token}'.encode()).hexdigest()[:8]}"
        self.cookie_value = hashlib.sha256(f"session {token}".encode()).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        if scope["path"].startswith(self.base) or scope["path"] + "/" == self.base:  # A proxy may have stripped it.
            scope = {**scope, "path": scope["path"][len(self.base) - 1 :] or "/"}
        request = HTTPConnection(scope)
        query_token = request.query_params.get("token")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if query_token and secrets_match(query_token, self.token):
                    is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
                    cookie = f"{self.cookie_name}={self.cookie_value}; Path={self.base}; {_COOKIE_ATTRIBUTES}"
                    headers.append("Set-Cookie", f"{cookie}; Secure" if is_https else cookie)
            await send(message)

        mounted = next((app for prefix, app in self.mounts.items() if scope["path"].startswith(f"/{prefix}")), None)
        app = mounted or self._intercept(request, query_token) or self.app
        with suppress(ClientDisconnect):  # It left while it was sending, and there is no one to tell.
            await app(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection, query_token: str | None) -> Response | None:
        """Returns the refusal or the redirect to send instead of calling the app, if there is one."""
        path, is_http = request.scope["path"], request.scope["type"] == "http"
        if path == "/healthz" and is_http:
            return None
        has_token = secrets_match(query_token, self.token) or secrets_match(get_bearer_token(request), self.token)
        if not (has_token or secrets_match(request.cookies.get(self.cookie_name), self.cookie_value)):
            return PlainTextResponse(_LOGIN_HINT, 401, {"WWW-Authenticate": "Bearer"})
        origin = request.headers.get("origin")
        if origin is not None and urlsplit(origin).netloc.lower() != request.headers.get("host", "").lower():
            return PlainTextResponse(_OTHER_ORIGIN, 403)
        if "transfer-encoding" in request.headers and "content-length" not in request.headers:
            return PlainTextResponse("Send the request with a Content-Length.", 411)
        if int(request.headers.get("content-length", "0")) > self.max_bytes:
            message = f"The limit for an upload is {self.max_bytes // 2**20:,} MiB. Use a part of the data."
            return PlainTextResponse(message, 413)
        if query_token and is_http and path == "/":  # Take the token out of the address bar and the history.
            rest = urlencode([(name, value) for name, value in request.query_params.multi_items() if name != "token"])
            return RedirectResponse(self.base + (f"?{rest}" if rest else ""), 303)
        return None


def get_bearer_token(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def secrets_match(candidate: str | None, secret: str) -> bool:
    return candidate is not None and hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())
