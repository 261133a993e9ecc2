"""Exports of chat apps. A chat is a tree of edited and regenerated messages, of which one branch was kept."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any

from llm_studio.data.field_paths import get_path
from llm_studio.data.table import Row, as_text, list_objects

CHAT_EXPORT_NOTE = (
    "This is a chat app's export. Each chat is read along the branch that was kept, up to its last answer before any "
    "error, attachment or use of a tool."
)
_REASONING = re.compile(r'\s*<details type="reasoning"[^>]*>\s*(?:<summary>.*?</summary>)?(.*?)</details>\s*', re.S)
_CHATGPT_ASIDES = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")

_Branch = Iterator[Row | None]  # None stands for a message that the export does not hold whole.


def is_chat_export(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    is_librechat = "conversationId" in record and ("messagesTree" in record or "recursive" in record)
    is_open_webui = isinstance(get_path(record, "chat.history.messages"), dict)
    return is_librechat or is_open_webui or record.keys() >= {"mapping", "current_node"}


def read_chat(record: Any) -> Row:
    """Returns one chat of ChatGPT, LibreChat or Open WebUI as a row with `messages`."""
    if not is_chat_export(record):
        return {"messages": []}
    if "mapping" in record:
        branch = _chatgpt_branch(record)
    elif "conversationId" in record:
        branch = _librechat_branch(record)
    else:
        branch = iter(open_webui_branch(record["chat"], as_text(get_path(record, "chat.history.currentId"))))
    messages = list(filter(None, takewhile(bool, branch)))
    while messages and not (messages[-1]["role"] == "assistant" and messages[-1]["content"]):
        messages.pop()
    return {"title": record.get("title") or "Untitled", "messages": messages}


def open_webui_branch(chat: Any, message_id: str) -> list[Row]:
    """Returns the messages up to this one. The chat's own list is only the branch that was last shown."""
    if not isinstance(tree := get_path(chat, "history.messages"), dict) or message_id not in tree:
        shown = list_objects(get_path(chat, "messages"))
        parents = [None, *(message.get("id") for message in shown)]
        tree = {as_text(m.get("id")): m | {"parentId": parent} for m, parent in zip(shown, parents, strict=False)}
    path = _path_to(tree, message_id, "parentId")
    return [*_system_messages(path and get_path(chat, "params.system")), *map(_open_webui_message, path)]


def _open_webui_message(message: Row) -> Row:
    role, content = message.get("role"), message.get("content")
    if isinstance(content, str) and (reasoning := _REASONING.match(content)):
        thinking = re.sub(r"^(>|&gt;) ?", "", reasoning[1], flags=re.MULTILINE).strip()
        return {"role": role, "content": content[reasoning.end() :], "thinking": thinking}
    files = list_objects(message.get("files"))
    images = [{"type": "image", "url": file.get("url")} for file in files if file.get("type") == "image"]
    return {"role": role, "content": [*images, {"type": "text", "text": content}] if images else content}


def _chatgpt_branch(chat: Row) -> _Branch:
    tree = chat["mapping"] if isinstance(chat["mapping"], dict) else {}
    for message in list_objects([node.get("message") for node in _path_to(tree, chat["current_node"], "parent")]):
        role, kind, parts = (get_path(message, key) for key in ("author.role", "content.content_type", "content.parts"))
        is_hidden = get_path(message, "metadata.is_visually_hidden_from_conversation")
        if kind in _CHATGPT_ASIDES or (role != "tool" and (is_hidden or parts == [""])):
            continue
        is_text = kind == "text" and isinstance(parts, list) and not get_path(message, "metadata.attachments")
        is_chat = role != "tool" and message.get("recipient") in (None, "all")
        is_finished = get_path(message, "metadata.finish_details.type") not in ("interrupted", "max_tokens")
        is_whole = is_text and is_chat and is_finished and message.get("status") != "in_progress"
        yield {"role": role, "content": "\n".join(map(as_text, parts))} if is_whole else None


def _librechat_branch(chat: Row) -> _Branch:
    """Follows the newest of each message's replies, which is the one that LibreChat shows."""
    messages = list(_flatten_tree(list_objects(chat.get("messagesTree") or chat.get("messages"))))
    tree = {as_text(message.get("messageId")): message for message in messages}
    yield from _system_messages(get_path(chat, "options.promptPrefix") or get_path(chat, "options.system"))
    for message in _path_to(tree, next(reversed(tree), None), "parentMessageId"):
        parts = list_objects(message.get("content"))
        is_text = all(part.get("type") in ("text", "think") for part in parts) and not message.get("files")
        is_whole = is_text and not (message.get("error") or message.get("unfinished"))
        role = "user" if message.get("isCreatedByUser") else "assistant"
        yield {"role": role, "content": parts or message.get("text")} if is_whole else None


def _flatten_tree(roots: Iterable[Row]) -> Iterator[Row]:
    """Yields each message before its replies, as LibreChat's flat export has them."""
    stack = list(roots)[::-1]
    while stack:
        yield (message := stack.pop())
        stack += list_objects(message.get("children"))[::-1]


def _path_to(tree: Mapping[str, Any], last: Any, parent_key: str) -> list[Row]:
    path: dict[str, Row] = {}
    key = as_text(last)
    while key and key not in path and isinstance(tree.get(key), dict):
        path[key] = tree[key]
        key = as_text(tree[key].get(parent_key))
    return list(reversed(path.values()))


def _system_messages(text: Any) -> list[Row]:
    return [{"role": "system", "content": text}] if text else []
