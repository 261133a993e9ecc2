"""Exports of chat apps are read along the branch that was kept."""

import json

import pytest

from tests.support.tables import assistant, finding_rows, read, records, system, user

KEPT = {"prompt": [user("Tea?")], "completion": [assistant("Green.")]}


def saved(tmp_path, value):
    (path := tmp_path / "chats.json").write_text(json.dumps(value))
    return path


def chatgpt(*later):
    def message(role, text, kind="text", **fields):
        return {"author": {"role": role}, "content": {"content_type": kind, "parts": [text]}, **fields}

    messages = [None, message("system", ""), message("user", "Tea?"), message("assistant", "4 s", "reasoning_recap")]
    messages += [message("assistant", "Green."), *(message(*each[:2], **each[2]) for each in later)]
    tree = {f"n{n}": {"parent": f"n{n - 1}" if n else None, "message": each} for n, each in enumerate(messages)}
    tree["other"] = {"parent": "n2", "message": message("assistant", "Black.")}
    return {"title": "Tea", "current_node": f"n{len(messages) - 1}", "mapping": tree}


def test_chatgpts_chats_end_before_what_the_export_does_not_hold(tmp_path):
    searched = [("user", "Price?", {}), ("assistant", "search", {"recipient": "web"}), ("assistant", "$2", {})]
    attached = [("user", "This?", {"metadata": {"attachments": [{"id": "f"}]}}), ("assistant", "A cup.", {})]
    path = saved(tmp_path, [chatgpt(), chatgpt(*searched), chatgpt(*attached), chatgpt() | {"current_node": "n2"}])
    assert (records(path), finding_rows(read(path))["empty"]) == ([KEPT] * 3, [4])
    assert "branch that was kept" in read(path).notes[0]


def librechat_message(key, parent, text, **fields):
    return {"messageId": key, "parentMessageId": parent, "isCreatedByUser": key[0] == "u", "text": text, **fields}


@pytest.mark.parametrize("recursive", [False, True])
def test_librechats_newest_branch_is_read_up_to_an_error(tmp_path, recursive):
    question, old = librechat_message("u1", "0", "Tea?"), librechat_message("a1", "u1", "Black.")
    new = librechat_message(
        "a2", "u1", "", content=[{"type": "think", "think": "Hm."}, {"type": "text", "text": "Green."}]
    )
    again, error = librechat_message("u2", "a2", "More?"), librechat_message("a3", "u2", "It failed.", error=True)
    tree = [question | {"children": [old, new | {"children": [again | {"children": [error]}]}]}]
    chat = {"conversationId": "c", "recursive": recursive, "options": {"promptPrefix": "Be brief."}}
    chat |= {"messagesTree": tree} if recursive else {"messages": [question, old, new, again, error]}
    answer = assistant("Green.") | {"thinking": "Hm."}
    assert records(saved(tmp_path, chat)) == [{"prompt": [system("Be brief."), user("Tea?")], "completion": [answer]}]


def test_a_long_nested_chat_is_not_refused_for_its_depth(tmp_path):
    tree = []
    for n in reversed(range(80)):
        tree = [librechat_message(f"{'ua'[n % 2]}{n}", f"{'au'[n % 2]}{n - 1}", f"Turn {n}", children=tree)]
    (record,) = records(saved(tmp_path, {"conversationId": "c", "messagesTree": tree}))
    assert (len(record["prompt"]), record["completion"]) == (79, [assistant("Turn 79")])


def test_open_webuis_chats_follow_their_current_message(tmp_path):
    tree = {
        "q": user("Tea?"),
        "a": assistant("Green.") | {"parentId": "q"},
        "b": assistant("Black.") | {"parentId": "q"},
    }
    assert records(saved(tmp_path, [{"chat": {"history": {"currentId": "a", "messages": tree}}}])) == [KEPT]
