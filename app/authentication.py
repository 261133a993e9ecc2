"""Who is asking: by a token, by the header of a company's sign-in proxy, or by a browser's cookie."""

import hmac
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address

from starlette.requests import HTTPConnection

from llm_studio.records.users import FIRST_ADMIN_USER, User
from llm_studio.studio.users import Users, session_cookie
from llm_studio.utils.files import hash_secret


@dataclass(frozen=True)
class SignInProxy:
    header: str
    networks: tuple[IPv4Network | IPv6Network, ...]

    def read_name(self, request: HTTPConnection) -> str | None:
        """Returns the user that the proxy names. The peer is the socket's, and never one that a header claims."""
        if request.client is None or not any(ip_address(request.client.host) in each for each in self.networks):
            return None
        # If the proxy has added its header to one that the client sent, the two together name nobody.
        return ", ".join(request.headers.getlist(self.header)).strip() or None


class Authenticator:
    def __init__(self, users: Users, login_token: str, proxy: SignInProxy | None = None) -> None:
        self._users, self._proxy, self._first_admin_session = users, proxy, session_cookie(login_token)
        # Browsers send a host's cookies to all its ports, so each studio's has a name of its own.
        self.cookie_name = f"studio_{hash_secret(f'name {login_token}')[:8]}"

    def identify(self, request: HTTPConnection) -> User | None:
        """Looks the user up anew each time, so that a revoked link stops working at once."""
        if user := self.find_by_token(request.query_params.get("token")) or self.find_by_token(
            get_bearer_token(request)
        ):
            return user
        if name := self.read_proxy_name(request):
            return self._users.find_by_name(name)
        return self._find_by_session(request.cookies.get(self.cookie_name, ""))

    def read_proxy_name(self, request: HTTPConnection) -> str | None:
        return self._proxy.read_name(request) if self._proxy else None

    def find_by_token(self, token: str | None) -> User | None:
        return self._find_by_session(session_cookie(token)) if token else None

    def _find_by_session(self, cookie: str) -> User | None:
        if hmac.compare_digest(cookie.encode(errors="replace"), self._first_admin_session.encode()):
            return FIRST_ADMIN_USER
        return self._users.find_by_session(cookie) if cookie else None


def get_bearer_token(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
