"""The page that loads Wave."""

import secrets
from pathlib import Path

from fastapi.responses import HTMLResponse
from h2o_lightwave_web import web_directory

_BROWSER = Path(__file__).with_name("browser")
_STYLES = ("frame", "parts", "answers", "narrow")  # A later one overrules.
_SCRIPTS = ("events", "connection", "redrawing", "controls", "attention")


def wave_index(base: str) -> HTMLResponse:
    """Wave's own page, with our styles, under a policy that lets no other script run and nothing outside load."""
    nonce = secrets.token_urlsafe(16)
    styles, script = _joined(_STYLES, "css"), _joined(_SCRIPTS, "js")
    page = Path(web_directory, "index.html").read_text(encoding="utf-8")
    page = page.replace("<script>", f'<script nonce="{nonce}">{script}')
    page = page.replace("<body>", f'<body data-base-url="{base}">').replace(
        "</head>", f"<style>{styles}</style></head>"
    )
    page = page.replace("<head>", f'<head><base href="{base}">').replace("<title>H2O Wave", "<title>Preference Studio")
    policy = (
        f"default-src 'self'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; font-src 'self' data:; base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
    )
    return HTMLResponse(page, headers={"Content-Security-Policy": policy, "Cache-Control": "no-store"})


def _joined(names: tuple[str, ...], kind: str) -> str:
    return "".join((_BROWSER / f"{name}.{kind}").read_text(encoding="utf-8") for name in names)
