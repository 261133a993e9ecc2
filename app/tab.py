"""One browser tab: the joint with Wave. A page says what to show; the tab sends only what changed."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from fastapi import WebSocket, WebSocketDisconnect
from h2o_lightwave import Q, expando_to_dict, wave_serve

from llm_studio.data.progress import watching

from .parts import frame
from .parts.page import BasePage

P = TypeVar("P", bound=BasePage)


class Site(Protocol[P]):
    """All that a tab can reach: the whole studio, or one colleague's page."""

    def open(self, location: str) -> P: ...

    def problem(self, message: str) -> P: ...

    def draw(self, page: P) -> frame.Drawn: ...

    def theme(self) -> str: ...

    def explain(self, error: Exception) -> str: ...


async def serve_tab(socket: WebSocket, site: Site[Any]) -> None:
    await socket.accept()
    tab = _Tab(socket, site)
    try:
        with suppress(WebSocketDisconnect, ValueError):
            await wave_serve(tab.handle, tab.send, tab.receive)
    finally:
        await tab.close()


class _Tab:
    def __init__(self, socket: WebSocket, site: Site[Any]) -> None:
        self._socket, self._site = socket, site
        self._location = ""
        self._page: BasePage | None = None
        self._shown: dict[str, dict[str, Any]] = {}  # Each card as the browser has it.
        self._turn = asyncio.Lock()
        self._ticker: asyncio.Task[None] | None = None

    async def receive(self) -> str:
        message = await self._socket.receive_text()
        if message.startswith("+"):  # Wave drops the hash of its handshake, "+ PATH HASH".
            rest = "".join(message.split(" ", 2)[2:])
            self._location = (json.loads(rest).get("#", "") if rest.startswith("{") else rest).lstrip("#")
        return message

    async def send(self, message: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # The tab was closed; `receive` ends the session.
            await self._socket.send_text(message)

    async def handle(self, q: Q) -> None:
        await self._update(q, lambda: self._react(expando_to_dict(q.args), expando_to_dict(q.events)))
        await self.send("{}")  # Wave blocks the page until an event is answered.
        self._ticker = self._ticker or asyncio.create_task(self._tick(q))

    async def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()
        if self._page:
            await asyncio.to_thread(self._page.leave)

    async def _tick(self, q: Q) -> None:
        while True:
            await asyncio.sleep((self._page and self._page.refresh) or 0.2)
            if self._page and self._page.refresh:
                await self._update(q, lambda: None)

    async def _update(self, q: Q, change: Callable[[], None]) -> None:
        """Pages are blocking code, so they run in a thread, where they stall no other tab."""
        async with self._turn:
            progress: deque[tuple[str, float | None]] = deque(maxlen=1)
            with watching(lambda stage, share: progress.append((stage, share))):
                work = asyncio.ensure_future(asyncio.to_thread(change))
            while not (await asyncio.wait([work], timeout=0.4))[0]:
                if progress:
                    self._send(q, self._shown | {"meta": frame.busy(self._site.theme(), *progress[0])})
                    await q.page.save()
            work.result()
            await asyncio.to_thread(self._draw, q)
            await q.page.save()

    def _react(self, arguments: dict[str, Any], events: dict[str, Any]) -> None:
        submitted = arguments.pop("__wave_submission_name__", "")
        location = arguments.pop("#", "" if self._page else self._location)
        if self._page is None or location != self._location:
            self._navigate(location)
            return
        for card in self._shown.values():
            _record_typing(card, arguments)
        try:
            self._page.react("close" if events else submitted, arguments | ({"close": True} if events else {}))
        except Exception as error:
            self._page.complain(self._site.explain(error))

    def _navigate(self, location: str) -> None:
        if self._page:
            self._page.leave()
        self._location = location
        try:
            self._page = self._site.open(location)
        except Exception as error:
            self._page = self._site.problem(self._site.explain(error))

    def _draw(self, q: Q) -> None:
        assert self._page is not None
        if destination := self._page.destination:
            q.page["meta"].redirect = f"#{destination}"
            self._page.destination, self._page.refresh = None, None
            return
        try:
            cards = self._site.draw(self._page)
        except Exception as error:
            self._page = self._site.problem(self._site.explain(error))
            cards = self._site.draw(self._page)
        self._send(q, cards)

    def _send(self, q: Q, cards: dict[str, dict[str, Any]]) -> None:
        if not self._shown:
            q.page.drop()  # After a lost connection, the browser still has the old cards.
        for key in self._shown.keys() - cards.keys():
            del q.page[key]
        for key, card in cards.items():
            old = self._shown.get(key, {})
            changed = [name for name in old | card if old.get(name) != card.get(name)]
            if old and (key == "meta" or changed == ["data"]):
                for name in changed:
                    q.page[key][name] = card.get(name)
            elif changed:
                q.page[key] = json.loads(json.dumps(card))
        self._shown = cards


def _record_typing(node: Any, arguments: dict[str, Any]) -> None:
    """The browser already shows what the user entered. Sending it back would take the focus from the box."""
    if isinstance(node, dict):
        for field in ("value", "values"):
            if field in node and node.get("name") in arguments and "primary" not in node:
                node[field] = arguments[node["name"]]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _record_typing(child, arguments)
