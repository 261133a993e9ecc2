"""The Settings page's card of saved endpoints and their keys."""

from h2o_wave import FormCard, ui

from llm_studio.utils.endpoint_keys import url_origin
from llm_studio.utils.wording import comma_list, pluralize

from .html import action, card, heading, html, joined, muted, table, with_caption
from .page import Page

_HINT = (
    "Hosted or local servers in OpenAI's protocol. Their models are offered wherever a model or a judge is chosen. "
    "A key is sent to its own host alone, and only you can read it."
)


class SavedEndpointsMixin(Page):
    def endpoints_card(self) -> FormCard:
        endpoints, origins = self.studio.endpoints.load(), self.studio.keys.endpoints()
        rows = [
            [
                with_caption(html("<b>{}</b>", each.name), each.url),
                "Saved" if url_origin(each.url) in origins else muted("None"),
                comma_list(each.models, 4) or muted("Test it to list them"),
                joined(
                    [action("Test", f"test_endpoint:{each.name}"), action("Remove", f"remove_endpoint:{each.name}")]
                ),
            ]
            for each in endpoints
        ]
        unnamed = (origin for origin in origins if all(url_origin(each.url) != origin for each in endpoints))
        rows += ([origin, "Saved", "", action("Remove", f"forget_key:{origin}")] for origin in unnamed)
        boxes = [
            self.textbox("endpoint_name", placeholder="A name", width="160px"),
            self.textbox("endpoint", placeholder="https://…/v1", width="300px"),
            self.textbox("endpoint_key", placeholder="Its key, if it needs one", password=True, width="240px"),
            ui.button("endpoint_key_go", "Save and test", primary=True),
        ]
        saved = table(["Endpoint", "Key", "Models", ""], rows) if rows else None
        return card("top", heading("Endpoints", _HINT), saved, ui.inline(boxes))

    def on_endpoint_key_go(self) -> None:
        name, url, key = (self.get_text(field).strip() for field in ("endpoint_name", "endpoint", "endpoint_key"))
        saved = self.studio.endpoints.add(name, url, key)
        self.state.reset("endpoint_name", "endpoint", "endpoint_key")
        self.on_test_endpoint(saved["name"])

    def on_test_endpoint(self, name: str) -> None:
        self.show_toast(f"{name} answers, and lists {pluralize(len(self.studio.endpoints.test(name)), 'model')}.")

    def on_remove_endpoint(self, name: str) -> None:
        body = html("<b>{}</b> goes, with its key unless another endpoint has the same host.", name)
        self.confirm("Remove this endpoint?", body, "Remove", lambda: self.studio.endpoints.remove(name))

    def on_forget_key(self, origin: str) -> None:
        body = html("Jobs that call <b>{}</b> fail until you save a key again.", origin)
        self.confirm("Remove this key?", body, "Remove", lambda: self.studio.keys.set_endpoint_key(origin, None))
