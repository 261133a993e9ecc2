"""The card of the endpoint's keys: all of them, or those that are held to one alias."""

from h2o_wave import FormCard, ui

from .html import action, card, heading, html, muted, notice, snippet, table
from .page import Page
from .serving import get_endpoint_url


class ApiKeysMixin(Page):
    new_key = ""  # A key's secret, which is shown only once.
    _alias: str | None = None

    def api_keys_card(self, alias: str | None = None) -> FormCard:
        self._alias, keys = alias, [key for key in self.studio.api_keys.load() if alias in (None, key.alias)]
        rows = (
            [
                key.name,
                key.alias or muted("Any"),
                f"{key.created_at.astimezone():%d %b %Y}",
                action("Revoke", f"revoke_key:{key.id}"),
            ]
            for key in keys
        )
        box, url = self.textbox("key_name", placeholder="What it is for", width="320px"), get_endpoint_url(self.context)
        hint = (
            f"A key lets a program call {alias or 'your tuned models'} at {url} and send feedback, and do nothing else."
        )
        new_key = self.new_key and html("Copy the key now. It is shown only once.{}", snippet(self.new_key))
        return card(
            "top",
            heading(f"Keys to {alias or 'your models'}", hint),
            table(["Key", "Model", "Made", ""], rows) if keys else None,
            new_key and notice(new_key),
            ui.inline([box, ui.button("key_name_go", "Make a key")]),
        )

    def on_key_name_go(self) -> None:
        self.new_key = self.studio.api_keys.add(self.get_text("key_name"), alias=self._alias)["key"]
        self.state["key_name"] = ""

    def on_revoke_key(self, key_id: str) -> None:
        def revoke() -> None:
            self.studio.api_keys.revoke(key_id)
            self.new_key = ""

        if key := next((each for each in self.studio.api_keys.load() if each.id == key_id), None):
            body = html("Programs that use <b>{}</b> are refused from now on. This cannot be undone.", key.name)
            self.confirm("Revoke this key?", body, "Revoke", revoke)
