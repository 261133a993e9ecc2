"""Posting to a webhook. Its address is a secret, so no error holds it."""

from html import escape

import httpx2

from llm_studio.errors import RunError
from llm_studio.utils.network import explain_network_error, get_timeout


def post_to_webhook(url: str, text: str, **fields: object) -> None:
    """Posts JSON whose `text` is a message in Slack's format, in which a user's words can mention nobody."""
    try:
        status = httpx2.post(
            url, json={"text": escape(text, quote=False), **fields}, timeout=get_timeout(10)
        ).status_code
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise RunError(f"The webhook {explain_network_error(error) or 'could not be called'}.") from None
    if not 200 <= status < 300:
        raise RunError(f"The webhook answered with status {status}. Check its address in Settings.")
