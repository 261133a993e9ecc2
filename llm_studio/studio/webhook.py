"""The settings of the webhook."""

import re
from typing import Any
from urllib.parse import urlsplit

from llm_studio.errors import InputError
from llm_studio.records.webhook import DEFAULT_MINUTES, Webhook
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.webhooks import post_to_webhook


class WebhookSettings(StudioResource):
    def set(self, url: str, *, minutes: float = DEFAULT_MINUTES) -> None:
        """Has the end of every job that took at least `minutes` posted to this address."""
        if not re.fullmatch(
            r"https?://([^\s/@\[\]]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?([/?][!-~]*)?", url := url.strip()
        ):
            raise InputError("The webhook's address must start with https:// or http://, and have no space.")
        if not 0 <= minutes < 10**6:
            raise InputError("Give the shortest job to announce as a number of minutes, 0 or more.")
        Webhook(url=url, minutes=minutes).save(self._workspace.home)
        self._log("set the webhook")

    def get(self) -> dict[str, Any] | None:
        """Returns its `host` and `minutes`. The rest of its address is a secret."""
        webhook = Webhook.load(self._workspace.home)
        return {"host": urlsplit(webhook.url).hostname, "minutes": webhook.minutes} if webhook else None

    def test(self) -> None:
        if (webhook := Webhook.load(self._workspace.home)) is None:
            raise InputError("No webhook is set. Save its address first.")
        post_to_webhook(webhook.url, "Preference Studio will announce the end of long jobs here.", job=None)

    def remove(self) -> None:
        Webhook.remove(self._workspace.home)
        self._log("removed the webhook")
