"""The app behind a colleague's link. It is separate from the owner's, and has none of its routes or pages."""

import logging
from dataclasses import dataclass

from fastapi import FastAPI, WebSocket
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from h2o_lightwave_web import web_directory

from llm_studio.errors import InputError
from llm_studio.studio import Studio
from llm_studio.studio.votes import Labeller, VoteError

from .middleware import SHARED_PREFIX
from .session import serve_session
from .wave_index import index_response
from .widgets import layout
from .widgets.html import card, empty_state
from .widgets.labelling_page import LabellingPage
from .widgets.page import BasePage, Cards, WaveArgs

_LINK_GONE = "This link does not work any more. Ask whoever sent it for a new one."
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'; sandbox"
log = logging.getLogger(__name__)


def create_guest_app(studio: Studio, base: str) -> FastAPI:
    app, root = FastAPI(openapi_url=None, redirect_slashes=False), f"/{SHARED_PREFIX}{{secret}}"

    @app.get(root)
    @app.get(f"{root}/")
    def page(secret: str) -> Response:
        if (link := studio.links.find(secret)) is None:
            return PlainTextResponse(_LINK_GONE, 404)
        if link.is_for_labelling:
            return index_response(f"{base}{SHARED_PREFIX}{secret}/")
        reports = studio.results if link.subject.kind == "experiment" else studio.evaluations
        try:
            report = reports.html(link.subject.id)
        except InputError:  # Its message may name the owner's folders.
            return PlainTextResponse(_LINK_GONE, 404)
        return HTMLResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY, "Cache-Control": "no-store"})

    @app.websocket(f"{root}/_s/")
    async def socket(websocket: WebSocket, secret: str) -> None:
        if (link := studio.links.find(secret)) and link.is_for_labelling:
            await serve_session(websocket, _GuestRouter(studio, secret))
        else:
            await websocket.close()

    app.mount(root, StaticFiles(directory=web_directory))  # Wave's own scripts and fonts, which are no secret.
    return app


class _GuestErrorPage(BasePage):
    title = "Not available"

    def __init__(self, message: str) -> None:
        super().__init__()
        self.message = message

    def render(self) -> Cards:
        return {"problem": card("top", empty_state("This page cannot be shown", self.message))}


@dataclass(frozen=True)
class _GuestRouter:
    studio: Studio
    secret: str

    def is_signed_in(self) -> bool:
        return True  # The page itself says so when the link is gone.

    def dispatch(self, page: BasePage, submitted: str, args: WaveArgs) -> None:
        page.dispatch(submitted, args)

    def open_page(self, location: str) -> BasePage:
        """Opens the labelling page, whatever the location."""
        page = LabellingPage()
        page.get_labeller = self._get_labeller
        page.restore(self.studio.drafts, f"link {self.secret}")
        return page

    def error_page(self, message: str) -> BasePage:
        return _GuestErrorPage(message)

    def render(self, page: BasePage) -> layout.RenderedCards:
        return layout.render_standalone(page, self.get_theme())

    def get_theme(self) -> str:
        return self.studio.preferences.theme()

    def describe_error(self, error: Exception) -> str:
        """Returns a message that is safe for a guest. Other errors' messages may name the owner's folders."""
        if isinstance(error, VoteError):
            return str(error)
        if isinstance(error, InputError):
            return _LINK_GONE
        log.error("A colleague's page failed", exc_info=error)
        return "That could not be done, and nothing was saved. Tell whoever sent you the link."

    def _get_labeller(self) -> Labeller:
        """Looks the link up again for every action, so that revoking it also ends an open session."""
        if (link := self.studio.links.find(self.secret)) is None:
            raise VoteError(_LINK_GONE)
        return Labeller(self.studio.votes, link.subject, link.name)
