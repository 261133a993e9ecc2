"""Saved endpoints. Wherever a model is named, `NAME#MODEL` stands for a model at one of them."""

import builtins
import re
from typing import Any

from llm_studio.errors import InputError, NotFoundError
from llm_studio.inference.openai_models import list_models
from llm_studio.records.saved_endpoints import SavedEndpoint, SavedEndpoints
from llm_studio.settings.answers import validate_url
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.endpoint_keys import load_keys, url_origin


class Endpoints(StudioResource):
    def add(self, name: str, url: str, key: str | None = None) -> dict[str, Any]:
        """Saves an endpoint, and its key if one is given. Nothing is sent until it is tested or used."""
        if not re.fullmatch(r"\w[\w.-]{0,39}", name := name.strip()):
            raise InputError("Give the endpoint a name of up to 40 letters, digits, dots and dashes, with no space.")
        endpoint = SavedEndpoint(name=name, url=validate_url(url))
        with SavedEndpoints.editing(self._workspace.home) as saved:
            if (known := saved.find(name)) and known.url != endpoint.url:
                raise InputError(f"The name {known.name} is taken by {known.url}. Remove that one, or choose another.")
            sharing = [each.name for each in saved.endpoints if each != known and _is_same_host(each, endpoint)]
            if key and sharing and self._key(endpoint) not in ("", key.strip()):
                raise InputError(f"A host has one key, and {sharing[0]} has another for this one. Leave the key blank.")
            if key:
                self._studio.keys.set_endpoint_key(endpoint.url, key)
            if not known:
                saved.endpoints.append(endpoint)
        self._log(f"saved the endpoint {name}")
        return (known or endpoint).to_dict()

    def list(self) -> builtins.list[dict[str, Any]]:
        """Returns each one's `name`, `url` and `models`."""
        return [endpoint.to_dict() for endpoint in self.load()]

    def test(self, name: str) -> builtins.list[str]:
        """Asks the endpoint for its models, and keeps the list."""
        endpoint = self.get(name)
        models = list_models(endpoint.url, self._key(endpoint))
        with SavedEndpoints.editing(self._workspace.home) as saved:
            tested = endpoint.with_changes(models=models)
            saved.endpoints[:] = [tested if each == endpoint else each for each in saved.endpoints]
        return models

    def remove(self, name: str) -> None:
        """Removes an endpoint, with its key unless another is at the same host."""
        endpoint = self.get(name)
        with SavedEndpoints.editing(self._workspace.home) as saved:
            saved.endpoints[:] = [each for each in saved.endpoints if each.name != endpoint.name]
            if not any(_is_same_host(each, endpoint) for each in saved.endpoints):
                self._studio.keys.set_endpoint_key(endpoint.url, None)
        self._log(f"removed the endpoint {endpoint.name}")

    def get(self, name: str) -> SavedEndpoint:
        if (endpoint := SavedEndpoints.load(self._workspace.home).find(name)) is None:
            raise NotFoundError(f"No saved endpoint has the name '{name[:40]}'.")
        return endpoint

    def load(self) -> builtins.list[SavedEndpoint]:
        return SavedEndpoints.load(self._workspace.home).endpoints

    def _key(self, endpoint: SavedEndpoint) -> str:
        return load_keys(self._workspace.home).get(url_origin(endpoint.url), "")


def _is_same_host(one: SavedEndpoint, other: SavedEndpoint) -> bool:
    return url_origin(one.url) == url_origin(other.url)
