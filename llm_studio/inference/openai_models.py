"""Asks an OpenAI-compatible endpoint for its models, which also tests its address and, at most servers, its key."""

import httpx2

from llm_studio.errors import InputError
from llm_studio.utils import network
from llm_studio.utils.endpoint_keys import url_origin

_TIMEOUT_SECONDS = 20


def list_models(url: str, key: str) -> list[str]:
    """An error quotes nothing of the reply, which may repeat the key."""
    name, headers = f"The endpoint {url_origin(url)}", {"Authorization": f"Bearer {key}"} if key else {}
    try:
        response = httpx2.get(f"{url}/models", headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True)
    except httpx2.RequestError as error:
        raise InputError(f"{name} {network.explain_network_error(error) or 'gave no reply'}.") from None
    if response.status_code in (401, 403):
        raise InputError(f"{name} {'refuses its key. Save another' if key else 'needs a key. Save one'}.")
    try:
        return sorted({str(model["id"]) for model in response.raise_for_status().json()["data"] or []})
    except (httpx2.HTTPStatusError, ValueError, LookupError, TypeError):
        problem = f"gave no list of models, with status {response.status_code}"
        raise InputError(f"{name} {problem}. Check its address, which usually ends in /v1.") from None
