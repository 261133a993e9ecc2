"""The Wave session of one browser tab. A page renders its cards, and the session sends only what changed."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, Protocol, TypeVar

from fastapi import WebSocket, WebSocketDisconnect
from h2o_lightwave import Q, expando_to_dict, wave_serve

from llm_studio.data.progress import watch_progress

from .card_diff import diff_card, find_inputs
from .widgets import layout
from .widgets.form_state import values_equal
from .widgets.page import BasePage, WaveArgs

PageT = TypeVar("PageT", bound=BasePage)
_AUTOSAVE_PREFIX = "~"  # Marks a message from browser/connection.js with a field's new value.
_TICK_SECONDS = 0.1
_DEBOUNCE_SECONDS = 0.4


class PageRouter(Protocol[PageT]):
    """Everything that a session can reach: the whole studio, or one colleague's page."""

    def is_signed_in(self) -> bool:
        """Returns whether the session's user, with their role, is still the one who opened it."""

    def open_page(self, location: str) -> PageT: ...

    def dispatch(self, page: PageT, submitted: str, args: WaveArgs) -> None: ...

    def error_page(self, message: str) -> PageT: ...

    def render(self, page: PageT) -> layout.RenderedCards: ...

    def get_theme(self) -> str: ...

    def describe_error(self, error: Exception) -> str: ...


async def serve_session(socket: WebSocket, router: PageRouter[Any]) -> None:
    await socket.accept()
    session = _WaveSession(socket, router)
    try:
        with suppress(WebSocketDisconnect, ValueError):
            await wave_serve(session.handle, session.send, session.receive)
    finally:
        await session.close()


class _WaveSession:
    def __init__(self, socket: WebSocket, router: PageRouter[Any]) -> None:
        self._socket, self._router = socket, router
        self._location = ""
        self._page: BasePage | None = None
        self._sent_cards: layout.RenderedCards = {}  # Every card, as the browser has it.
        self._lock = asyncio.Lock()
        self._ticker: asyncio.Task[None] | None = None
        self._render_at: float | None = None

    async def receive(self) -> str:
        while (message := await self._receive_if_signed_in()).startswith(_AUTOSAVE_PREFIX):
            async with self._lock:
                await asyncio.to_thread(self._autosave, dict(json.loads(message.removeprefix(_AUTOSAVE_PREFIX))))
        if message.startswith("+"):  # Wave drops the hash of its handshake, "+ PATH HASH".
            rest = "".join(message.split(" ", 2)[2:])
            self._location = (json.loads(rest).get("#", "") if rest.startswith("{") else rest).lstrip("#")
        return message

    async def send(self, message: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # The socket was closed; `receive` ends the session.
            await self._socket.send_text(message)

    async def handle(self, q: Q) -> None:
        args, is_dismissal = expando_to_dict(q.args), bool(expando_to_dict(q.events))
        await self._update(q, lambda: self._handle_event(args, is_dismissal=is_dismissal))
        await self.send("{}")  # Wave blocks the page until an event is answered.
        self._ticker = self._ticker or asyncio.create_task(self._tick(q))

    async def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()
        if self._page:
            await asyncio.to_thread(self._page.unmount)

    async def _receive_if_signed_in(self) -> str:
        """Ends the session of a user who was removed or has another role. The browser then connects again."""
        message = await self._socket.receive_text()
        if not self._router.is_signed_in():
            with suppress(RuntimeError):  # The ticker has just closed it.
                await self._socket.close()
            raise WebSocketDisconnect
        return message

    async def _tick(self, q: Q) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._render_at is not None and self._render_at <= time.monotonic():
                if not self._router.is_signed_in():
                    await self._socket.close()
                    return
                await self._update(q, lambda: None)

    async def _update(self, q: Q, change: Callable[[], None]) -> None:
        """Applies a change and renders. Pages block, so they run in a thread, where they stall no other session."""
        async with self._lock:
            progress: deque[tuple[str, float | None]] = deque(maxlen=1)
            with watch_progress(lambda stage, fraction: progress.append((stage, fraction))):
                task = asyncio.ensure_future(asyncio.to_thread(change))
            while not (await asyncio.wait([task], timeout=0.4))[0]:
                if progress:
                    meta = layout.render_busy_dialog(self._router.get_theme(), *progress[0])
                    self._send_patches(q, self._sent_cards | {"meta": meta})
                    await q.page.save()
            task.result()
            await asyncio.to_thread(self._render, q)
            await q.page.save()

    def _autosave(self, args: WaveArgs) -> None:
        """Autosaves fields. A choice with `trigger` waits for its event, so that no render comes before its handler."""
        if self._page is None:
            return
        inputs = find_inputs(self._sent_cards)
        deferred = {field["name"] for kind, field in inputs if kind != "textbox" and field.get("trigger")}
        self._store_input(self._page, {name: value for name, value in args.items() if name not in deferred})
        self._page.state.autosave()
        if self._page.renders_on_input:
            self._render_at = time.monotonic() + _DEBOUNCE_SECONDS

    def _store_input(self, page: BasePage, args: WaveArgs, submitted: str = "") -> None:
        """Stores the user's input. The browser already shows it, so it is recorded as sent, and is not sent back."""
        for kind, field in find_inputs(self._sent_cards):
            name, value_key = field["name"], "values" if "values" in field else "value"
            if name not in args or (name != submitted and values_equal(args[name], field.get(value_key))):
                continue
            if kind == "file_upload" or field.get("password"):
                page.state.transient.add(name)
            if value_key in field:
                field[value_key] = deepcopy(args[name])
            page.set_field(name, args[name])

    def _handle_event(self, args: WaveArgs, *, is_dismissal: bool) -> None:
        """Navigates, or calls the page's handler. The only Wave event that pages subscribe to dismisses a dialog."""
        submitted = str(args.pop("__wave_submission_name__", ""))
        location = str(args.pop("#", "" if self._page else self._location))
        if self._page is None or location != self._location:
            self._navigate(location)
            return
        try:
            self._store_input(self._page, args, submitted)
            if is_dismissal:
                submitted, args["close"] = "close", True
            self._router.dispatch(self._page, submitted, args)
        except Exception as error:
            self._page.show_error(self._router.describe_error(error))
        self._page.state.autosave()

    def _navigate(self, location: str) -> None:
        if previous := self._page:
            previous.unmount()
        self._location = location
        try:
            self._page = self._router.open_page(location)
            if previous:
                self._page.follow(previous)
        except Exception as error:
            self._page = self._router.error_page(self._router.describe_error(error))

    def _render(self, q: Q) -> None:
        assert self._page is not None
        self._render_at = None
        if redirect := self._page.redirect:
            q.page["meta"].redirect = f"#{redirect}"
            self._page.redirect = None
            return
        try:
            cards = self._router.render(self._page)
        except Exception as error:
            self._page = self._router.error_page(self._router.describe_error(error))
            cards = self._router.render(self._page)
        self._send_patches(q, cards)
        if self._page.poll_seconds:
            self._render_at = time.monotonic() + self._page.poll_seconds

    def _send_patches(self, q: Q, cards: layout.RenderedCards) -> None:
        cards = deepcopy(cards)  # A page may change its own lists in place.
        if not self._sent_cards:
            q.page.drop()  # After a lost connection, the browser still has the old cards.
        for key in self._sent_cards.keys() - cards.keys():
            del q.page[key]
        for key, card in cards.items():
            for path, value in diff_card(self._sent_cards.get(key), card):
                *parents, last = (key, *path)
                parent: Any = q.page
                for step in parents:
                    parent = parent[step]
                parent[last] = deepcopy(value)
        self._sent_cards = cards
