"""The HTML page that loads Wave."""

import secrets
from pathlib import Path

from fastapi.responses import HTMLResponse
from h2o_lightwave_web import web_directory

_ASSETS = Path(__file__).with_name("browser")
_STYLES = ("layout", "widgets", "answers", "marks", "narrow")  # A later one overrides an earlier one.
_SCRIPTS = ("events", "connection", "patching", "controls", "focus", "accessibility")


def index_response(base: str) -> HTMLResponse:
    """Returns Wave's page with our styles and scripts, under a policy that blocks other scripts and other hosts."""
    nonce = secrets.token_urlsafe(16)
    styles, script = _concatenate(_STYLES, "css"), _concatenate(_SCRIPTS, "js")
    page = Path(web_directory, "index.html").read_text(encoding="utf-8")
    page = page.replace("<script>", f'<script nonce="{nonce}">{script}')
    page = page.replace("<body>", f'<body data-base-url="{base}">')
    page = page.replace("</head>", f"<style>{styles}</style></head>")
    page = page.replace("<head>", f'<head><base href="{base}">').replace("<title>H2O Wave", "<title>Preference Studio")
    policy = (
        f"default-src 'self'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; font-src 'self' data:; base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
    )
    return HTMLResponse(page, headers={"Content-Security-Policy": policy, "Cache-Control": "no-store"})


def _concatenate(names: tuple[str, ...], extension: str) -> str:
    return "".join((_ASSETS / f"{name}.{extension}").read_text(encoding="utf-8") for name in names)
