"""The roles that a column can play, and the names that people give such columns."""

import re
from typing import NamedTuple


class Role(NamedTuple):
    title: str
    help: str
    names: str  # Likeliest first.


ROLES = {
    "prompt": Role(
        "Prompt",
        "What the user says, as text or messages. Several columns are joined by a blank line.",
        "prompt instruction question messages conversations conversation query input user user_message human "
        "context source problem request",
    ),
    "answer": Role(
        "Answer",
        "The better answer, or the only one.",
        "chosen chosen_response chosen_answer preferred_output preferred preferred_answer preferred_response "
        "response_chosen accepted good_answer good_response better good positive response_j answer completion "
        "response output assistant reply target",
    ),
    "rejected_answer": Role(
        "Rejected answer",
        "The worse answer.",
        "rejected rejected_answer rejected_response non_preferred_output non_preferred dispreferred "
        "response_rejected bad_answer bad_response worse bad negative response_k reject rejected_1",
    ),
    "system": Role("System", "Instructions that open the conversation.", "system system_prompt system_message"),
    "rejected_prompt": Role("Rejected prompt", "Replaces the last prompt on the rejected side.", "rejected_prompt"),
    "id": Role("Id", "Names a row, so that later rounds can follow it.", "id message_id msg_id row_id turn_id uid"),
    "parent_id": Role(
        "Parent id", "The id of the round before this one.", "parent_id parent parent_message_id parent_msg_id reply_to"
    ),
    "history": Role("History", "Earlier rounds, as [prompt, answer] pairs or messages.", "history chat_history"),
    "label": Role(
        "Label",
        "Whether the answer is good or bad.",
        "label kto_tag thumbs thumb is_good desirable feedback vote liked",
    ),
    "score": Role("Score", "The answer's score; higher is better.", "score rating reward stars helpfulness quality"),
    "rank": Role("Rank", "The answer's rank; lower is better.", "rank ranking"),
    "answer_a": Role(
        "Answer A",
        "The first of two answers.",
        "answer_a response_a output_a completion_a conversation_a option_a response_0 answer_0 answer_1 response_1 "
        "output_1 completion_1 a",
    ),
    "answer_b": Role(
        "Answer B",
        "The second of two answers.",
        "answer_b response_b output_b completion_b conversation_b option_b answer_1 response_1 answer_2 response_2 "
        "output_2 completion_2 b",
    ),
    "winner": Role(
        "Winner", "A, B or tie.", "winner preference choice better_response_id preferred better chosen best label"
    ),
    "answers": Role(
        "List of answers",
        "Several answers in one cell, best first unless they have scores.",
        "answers responses completions ranked_answers ranked_responses ranked candidates outputs generations",
    ),
    "scores": Role("List of scores", "A score for each answer in the list.", "scores ratings rewards"),
    "ranks": Role("List of ranks", "A rank for each answer in the list; lower is better.", "ranks ranking rankings"),
    "role": Role("Speaker", "Who wrote the message, when each row is one message.", "role speaker from sender author"),
    "text": Role("Message", "The message, when each row is one message.", "text content message value body"),
    "tools": Role("Tools", "Tool definitions, as JSON.", "tools functions"),
    "images": Role("Images", "Image files or embedded images.", "images image image_path image_file picture photo"),
}
_KNOWN = {name.replace("_", "") for role in ROLES.values() for name in role.names.split() if len(name) > 1}


def normal(header: str) -> str:
    """A column's name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", header.casefold())


def is_known_header(header: str) -> bool:
    return len(header) < 60 and normal(header) in _KNOWN
