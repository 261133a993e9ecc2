"""The `llm-studio serve` command."""

import socket
from ipaddress import ip_network
from typing import TYPE_CHECKING, Annotated

import typer

from llm_studio.errors import InputError

if TYPE_CHECKING:
    from ..authentication import SignInProxy


def serve(
    host: Annotated[str, typer.Option(help="0.0.0.0 also accepts other machines.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 10101,
    browser: Annotated[bool, typer.Option(help="Open the studio in a browser.")] = True,
    base_path: Annotated[str, typer.Option(help="The sub-path behind a reverse proxy, such as /studio.")] = "/",
    user_header: Annotated[
        str | None, typer.Option(metavar="NAME", help="The header in which a sign-in proxy names the user.")
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="That proxy's IP address or network.")
    ] = None,
) -> None:
    """Start the studio, and print the link that logs you in."""
    import threading
    import webbrowser
    from urllib.parse import quote

    import uvicorn

    from llm_studio.studio import Studio

    from ..server import create_app, normalize_base_path

    proxy = _parse_proxy(user_header, trusted_proxy or [])
    studio, base = Studio(), normalize_base_path(base_path)
    token = studio.keys.login_token()
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url_host = f"[{address}]" if ":" in address else address
    link = f"http://{url_host}:{listener.getsockname()[1]}{base}?token={quote(token, safe='')}"
    # No access log, and warnings only: the login link carries the token.
    # With `proxy_headers`, a client could claim the sign-in proxy's address in X-Forwarded-For.
    app = create_app(studio, token, base, proxy)
    config = uvicorn.Config(
        app, access_log=False, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2
    )
    print(f"Preference Studio is at {link}\nIts workspace is {studio.home}", flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
    with studio.supervising():
        uvicorn.Server(config).run([listener])


def _parse_proxy(header: str | None, addresses: list[str]) -> "SignInProxy | None":
    from ..authentication import SignInProxy

    if bool(header) != bool(addresses):
        raise InputError("--user-header and --trusted-proxy go together: the header counts only from that address.")
    try:
        networks = tuple(map(ip_network, addresses))
    except ValueError as error:
        raise InputError(f"--trusted-proxy takes an address such as 10.0.0.5, or 10.0.0.0/24: {error}.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise InputError("--trusted-proxy must not be every address, or anyone could name any user.")
    return SignInProxy(header, networks) if header else None
