"""The Settings page's card of the webhook."""

from h2o_wave import FormCard, ui

from llm_studio.errors import InputError
from llm_studio.records.webhook import DEFAULT_MINUTES

from .html import action, card, heading, html, joined
from .page import Page

_HINT = "The end of each long job is posted to it as JSON. Slack's and Mattermost's incoming webhooks take that."


class WebhookMixin(Page):
    def webhook_card(self) -> FormCard:
        saved, status = self.studio.webhook.get(), None
        if saved:
            actions = joined([action("Send a test", "test_webhook"), action("Remove", "remove_webhook")])
            status = html(
                "<b>{}</b> hears of jobs of {:g} minutes or more. &nbsp; {}", saved["host"], saved["minutes"], actions
            )
        controls = [
            self.textbox("webhook", "Address", "https://…", password=True, width="420px"),
            self.textbox("webhook_minutes", "Shortest job (minutes)", f"{DEFAULT_MINUTES:g}", width="180px"),
            ui.button("webhook_go", "Save"),
        ]
        return card("top", heading("Webhook", _HINT), status, ui.inline(controls, align="end"))

    def on_webhook_go(self) -> None:
        try:
            minutes = float(self.get_text("webhook_minutes").strip() or DEFAULT_MINUTES)
        except ValueError:
            raise InputError("Give the shortest job as a number of minutes, such as 10.") from None
        self.studio.webhook.set(self.get_text("webhook"), minutes=minutes)
        self.state.reset("webhook", "webhook_minutes")
        self.show_toast("The webhook is saved.")

    def on_test_webhook(self) -> None:
        self.studio.webhook.test()
        self.show_toast("The webhook took the test message.")

    def on_remove_webhook(self) -> None:
        self.confirm("Remove the webhook?", "Jobs are no longer announced.", "Remove", self.studio.webhook.remove)
