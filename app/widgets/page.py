"""The base classes of every page."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from h2o_wave import Component, Dialog, FormCard, PlotCard, ui

from llm_studio.pairing.plan import PlannedPairs
from llm_studio.records.users import current_user
from llm_studio.studio import Studio
from llm_studio.studio.drafts import Drafts

from .form_state import FormState
from .html import joined, markup, notice, text_with_settings

T = TypeVar("T")
Cards = dict[str, FormCard | PlotCard | None]  # By key, in order. None leaves a card out.
FieldValue = str | bool | list[str] | None
WaveArgs = dict[str, FieldValue]  # Wave's `q.args`: the fields' values, and True for the button that was pressed.


def draft_name(location: str) -> str:
    return f"page {location or 'home'}"


def mapping_location(upload_id: str, dataset_id: int | None) -> str:
    return f"import/{upload_id}" + (f"/into/{dataset_id}" if dataset_id else "")


def run_in_background(work: Callable[[], T]) -> Future[T]:
    """Calls `work` in a daemon thread, as the current user. An executor's threads would hold up the server's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future


@dataclass(frozen=True)
class PageContext:
    studio: Studio
    base: str  # The sub-path that the studio is served under.
    origin: str  # The scheme and host by which this browser reaches it.


class BasePage:
    """A page, whose `render` returns its cards. A button named `NAME` or `NAME:ARGUMENT` calls the method `on_NAME`.

    A browser can call any such method, and a colleague's page inherits these. So none here may reach the studio.
    """

    title = "Start"
    poll_seconds: float | None = None  # The time between renders of a live page.
    renders_on_input = False  # Whether it renders again when the user pauses in typing.

    def __init__(self) -> None:
        self.state = FormState()
        self.state.transient.add("new_name")
        self.dialog: Callable[[], Dialog | None] = lambda: None
        self.toast = (0, "")  # The number of toasts so far, and the last one's message.
        self.redirect: str | None = None
        self.offset = 0
        self.field_to_focus = (0, "")  # The number of requests so far, and the last one's input.
        self.setting_for_next_page = ""  # The key of a setting that the page in `redirect` is to show.
        self._confirm_callback: Callable[[], None] | None = None

    def render(self) -> Cards:
        raise NotImplementedError

    def handle_change(self, name: str) -> None:
        """Is called when an input with `trigger` has changed."""

    def restore(self, drafts: Drafts, name: str) -> None:
        self.state.restore(drafts, name)
        self.sync_with_state()

    def sync_with_state(self) -> None:
        """Is called after the form state was restored or reset. What the state refers to may be gone by now."""

    def follow(self, previous: "BasePage") -> None:
        """Is called with the page that this one replaces in its tab."""
        if previous.setting_for_next_page:
            self.on_setting(previous.setting_for_next_page)

    def input_name(self, key: str) -> str:
        """Returns the name that the input of a setting has on this page."""
        return key

    def can_reveal(self, key: str) -> bool:
        """Returns whether `on_setting` leads to a setting whose input is not on the screen."""
        return False

    def on_setting(self, key: str) -> None:
        """Leads from a setting's label in a message to its input."""
        self.on_close()
        self.field_to_focus = (self.field_to_focus[0] + 1, self.input_name(key))

    def set_field(self, name: str, value: FieldValue) -> None:
        self.state[name] = value

    def unmount(self) -> None:
        """Is called when the user navigates away or closes the tab."""

    def find_handler(self, action: str) -> Callable[..., None] | None:
        return getattr(self, f"on_{action.partition(':')[0]}", None)

    def dispatch(self, submitted: str, args: WaveArgs) -> None:
        argument = submitted.partition(":")[2]
        if (handler := self.find_handler(submitted)) is None:
            self.handle_change(submitted)
        elif args.get(submitted) and argument:
            handler(argument)
        elif args.get(submitted):
            handler()

    def get_text(self, name: str) -> str:
        return str(self.state.get(name) or "")

    def show_toast(self, message: str) -> None:
        """Shows a brief message, wherever the page is scrolled to, for an action that has no other visible effect."""
        self.toast = (self.toast[0] + 1, message)

    def show_error(self, message: str) -> None:
        body = markup(text_with_settings(message), name="problem")
        self.open_dialog("That did not work", lambda: body, [ui.button("close", "Close", primary=True)])

    def confirm(self, question: str, body: str, button_label: str, callback: Callable[[], None]) -> None:
        self.prompt(question, lambda: markup(body), button_label, callback)

    def prompt(
        self, title: str, body: Callable[[], Component], button_label: str, callback: Callable[[], None]
    ) -> None:
        self._confirm_callback = callback
        self.open_dialog(title, body, [ui.button("close", "Cancel"), ui.button("confirm", button_label, primary=True)])

    def confirm_start(self, warnings: Sequence[str], start: Callable[[], None], note: str = "") -> None:
        """Calls `start` at once, or after a confirmation if there are warnings or a note."""
        if not (warnings or note):
            start()
            return
        body = joined([note, *(notice(warning, "warning") for warning in warnings)])
        self.confirm("Before you start", body, "Start anyway" if warnings else "Start", start)

    def prompt_for_name(self, subject: str, current: str, callback: Callable[[str], object]) -> None:
        def rename() -> None:
            callback(self.get_text("new_name"))

        self._confirm_callback, self.state["new_name"] = rename, current
        buttons = [ui.button("close", "Cancel"), ui.button("new_name_go", "Rename", primary=True)]
        self.open_dialog(f"Rename {subject}", lambda: self.textbox("new_name", "Name"), buttons)

    def on_confirm(self) -> None:
        callback = self._confirm_callback
        self.on_close()
        if callback:
            callback()

    on_new_name_go = on_confirm

    def on_close(self) -> None:
        self.dialog, self._confirm_callback = lambda: None, None

    def on_start_afresh(self) -> None:
        self.state.reset()
        self.sync_with_state()

    def on_page(self, offset: str) -> None:
        self.offset = max(0, int(offset))

    def on_search_go(self) -> None:
        self.offset = 0

    def paginate(self, items: Sequence[T], page_size: int) -> Sequence[T]:
        """Returns the current page of the items, or the last page if the list has become shorter."""
        self.offset = min(self.offset, max(0, len(items) - 1) // page_size * page_size)
        return items[self.offset : self.offset + page_size]

    def textbox(self, name: str, label: str | None = None, placeholder: str | None = None, **options: Any) -> Component:
        """Returns a `ui.textbox` that shows the form state's value."""
        if options.get("multiline"):
            self.state.free_text.add(name)
        return ui.textbox(name, label, placeholder, self.get_text(name), **options)

    def search_box(self, placeholder: str) -> Component:
        box = self.textbox("search", placeholder=placeholder, width="340px")
        return ui.inline([box, ui.button("search_go", "Search")])

    def open_dialog(self, title: str, body: Callable[[], Component], buttons: list[Component]) -> None:
        def dialog() -> Dialog:
            items = [body(), ui.buttons(buttons, justify="end")]
            return ui.dialog(title, items, width="560px", name="dialog", events=["dismissed"])

        self.dialog = dialog


class Page(BasePage):
    """A page for a user, which can reach the studio."""

    nav_item = "home"  # The navigation item to highlight.

    def __init__(self, context: PageContext) -> None:
        super().__init__()
        self.context, self.studio = context, context.studio

    def start_pairs(
        self, planned: PlannedPairs, before: Callable[[], None] = lambda: None, after: Callable[[], None] = lambda: None
    ) -> None:
        """Queues a pairs job. `before` is called once the user accepts the warnings, and `after` once it is queued."""

        def start() -> None:
            before()
            self.redirect = f"pairs/{self.studio.pairs.submit(planned)}"
            after()

        self.confirm_start(planned.warnings, start)

    def map_upload(self, upload_id: str, dataset_id: int | None = None) -> None:
        self.studio.uploads.mark_unfinished(upload_id, dataset_id)
        self.redirect = mapping_location(upload_id, dataset_id)

    def by(self, owner: str) -> str:
        """Returns who made something, for a caption. With one person there is nothing to say."""
        return f"by {owner}" if owner != current_user().name or self.studio.users.are_several() else ""

    def move_to(self, location: str) -> None:
        """Goes on with this form at another address, which names what was just chosen in it."""
        self.state.move(draft_name(location))
        self.redirect = location

    def on_theme(self, theme: str) -> None:
        self.studio.preferences.set_theme("dark" if theme == "dark" else "light")

    def on_dismiss_notice(self) -> None:
        self.studio.dismiss_notice()

    def download_button(self, label: str, route: str, name: str, *, primary: bool = False) -> Component:
        return ui.button(name, label, primary=primary, path=f"{self.context.base}api/v1/{route}")
