"""The authentication middleware. It is plain ASGI, because Starlette's HTTP middleware does not see WebSockets."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llm_studio.records.users import User, acting_as
from llm_studio.studio.users import session_cookie

from .authentication import Authenticator

SHARED_PREFIX, ENDPOINT_PREFIX = "shared/", "v1/"
_SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "X-Frame-Options": "DENY"}
_COOKIE_ATTRIBUTES = "Max-Age=2592000; HttpOnly; SameSite=Lax"
_LOGIN_HINT = "Open your link, or the one that `llm-studio serve` printed, or send 'Authorization: Bearer TOKEN'."
_OTHER_ORIGIN = "Another origin may not use the studio. A proxy must pass on the Host header."


class AuthMiddleware:
    def __init__(
        self, app: ASGIApp, mounts: Mapping[str, ASGIApp], authenticator: Authenticator, base: str, max_bytes: int
    ) -> None:
        """Each of the `mounts` gets every path under its prefix, and authenticates itself. `app` never sees those."""
        self.app, self.mounts, self.authenticator, self.base, self.max_bytes = (
            app,
            mounts,
            authenticator,
            base,
            max_bytes,
        )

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
                if query_token and self.authenticator.find_by_token(query_token):
                    is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
                    cookie = f"{self.authenticator.cookie_name}={session_cookie(query_token)}"
                    cookie += f"; Path={self.base}; {_COOKIE_ATTRIBUTES}"
                    headers.append("Set-Cookie", f"{cookie}; Secure" if is_https else cookie)
            await send(message)

        mounted = next((app for prefix, app in self.mounts.items() if scope["path"].startswith(f"/{prefix}")), None)
        user = None if mounted else self.authenticator.identify(request)
        app = mounted or self._intercept(request, user, query_token) or self.app
        with acting_as(user) if user else nullcontext(), suppress(ClientDisconnect):  # Then there is no one to tell.
            await app(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection, user: User | None, query_token: str | None) -> Response | None:
        """Returns the refusal or the redirect to send instead of calling the app, if there is one."""
        path, is_http = request.scope["path"], request.scope["type"] == "http"
        if path == "/healthz" and is_http:
            return None
        if user is None and (name := self.authenticator.read_proxy_name(request)):
            return PlainTextResponse(f"{name[:100]} is not a user of this studio. Ask an admin to add you.", 403)
        if user is None:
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
