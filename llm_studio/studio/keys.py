"""The workspace's secrets."""

import os
import secrets
from contextlib import suppress

from llm_studio.errors import InputError
from llm_studio.settings.answers import validate_url
from llm_studio.studio.permissions import require_role
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.endpoint_keys import load_keys, save_key, url_origin


class Keys(StudioResource):
    def login_token(self) -> str:
        """Returns the token, which lasts across restarts, so that open tabs and bookmarks go on working."""
        if known := os.environ.get("LLM_STUDIO_TOKEN") or self._workspace.secret("login_token"):
            return known
        token = secrets.token_urlsafe(24)
        with suppress(OSError):  # On a full disk it lasts for this server alone, which must start all the same.
            self._workspace.set_secret("login_token", token)
        return token

    def endpoints(self) -> list[str]:
        """Returns the endpoints that have a saved key."""
        return sorted(load_keys(self._workspace.home))

    def set_endpoint_key(self, url: str, key: str | None) -> None:
        require_role("admin", "save or remove an endpoint's key")
        if key is not None and not key.strip():
            raise InputError("Paste the endpoint's key first.")
        save_key(self._workspace.home, validate_url(url), key)
        self._log(f"{'saved' if key else 'removed'} the key of {url_origin(url)}")

    def has_hub_token(self) -> bool:
        return bool(self._hub_token())

    def set_hub_token(self, token: str | None) -> None:
        if token is not None and not (token.isascii() and token.isprintable() and token and " " not in token):
            advice = "Paste one from huggingface.co/settings/tokens; it starts with hf_."
            raise InputError(f"That is not a Hub token. {advice}")
        self._workspace.set_secret("hub_token", token)
        self._log(f"{'saved' if token else 'removed'} the Hub token")
