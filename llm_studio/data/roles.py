"""The roles that a column can have, and the names that people give such columns."""

import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

Columns = dict[str, list[str]]  # Column names, by role.
RANKING_ROLES = ("scores", "ranks", "order", "winner")
TURN_ROLES = ("prompt", "rejected_prompt", "answer", "rejected_answer", "answer_a", "answer_b")


class ColumnRole(NamedTuple):
    title: str
    help: str
    names: str  # Usual column names, the likeliest first.
    plurals: str = ""  # Names that count only over a column of single texts, since they may also head one of lists.

    @property
    def aliases(self) -> list[str]:
        return [normalize_name(name) for name in self.names.split()]


ROLES = {
    "prompt": ColumnRole(
        "Prompt",
        "What the user says, as text or messages. Several columns are joined by a blank line.",
        "prompt instruction question messages conversations conversation query input user user_message human "
        "context source problem request",
        "prompts instructions questions queries inputs user_messages problems requests",
    ),
    "answer": ColumnRole(
        "Answer",
        "The better answer, or the only one.",
        "chosen chosen_response chosen_answer preferred_output preferred preferred_answer preferred_response "
        "response_chosen accepted good_answer good_response better good positive response_j answer completion "
        "response output assistant reply target",
        "chosen_responses chosen_answers preferred_answers preferred_responses good_answers good_responses answers "
        "completions responses outputs replies targets",
    ),
    "rejected_answer": ColumnRole(
        "Rejected answer",
        "The worse answer.",
        "rejected rejected_answer rejected_response non_preferred_output non_preferred dispreferred "
        "response_rejected bad_answer bad_response worse bad negative response_k reject rejected_1 "
        "rejected_messages",
        "rejected_answers rejected_responses bad_answers bad_responses",
    ),
    "chosen_score": ColumnRole(
        "Answer's score",
        "Shows pairs whose scores are equal, and lets you set a min score margin.",
        "score_chosen chosen_score chosen_rating rating_chosen chosen_reward reward_chosen",
    ),
    "rejected_score": ColumnRole(
        "Rejected answer's score",
        "The rejected answer's score.",
        "score_rejected rejected_score rejected_rating rating_rejected rejected_reward reward_rejected",
    ),
    "system": ColumnRole("System", "Instructions that open the conversation.", "system system_prompt system_message"),
    "rejected_prompt": ColumnRole(
        "Rejected prompt", "Replaces the last prompt on the rejected side.", "rejected_prompt"
    ),
    "id": ColumnRole(
        "Id", "Names a row, so that later rounds can follow it.", "id message_id msg_id row_id turn_id uid"
    ),
    "parent_id": ColumnRole(
        "Parent id", "The id of the round before this one.", "parent_id parent parent_message_id parent_msg_id reply_to"
    ),
    "history": ColumnRole("History", "Earlier rounds, as [prompt, answer] pairs or messages.", "history chat_history"),
    "label": ColumnRole(
        "Label",
        "Whether the answer is good or bad.",
        "label kto_tag thumbs thumb is_good desirable feedback vote liked",
    ),
    "score": ColumnRole(
        "Score", "The answer's score; higher is better.", "score rating reward stars helpfulness quality"
    ),
    "rank": ColumnRole("Rank", "The answer's rank; lower is better.", "rank ranking"),
    "answer_a": ColumnRole(
        "Answer A",
        "The first of two answers.",
        "answer_a response_a output_a completion_a conversation_a option_a response_0 answer_0 answer_1 response_1 "
        "output_1 completion_1 a",
    ),
    "answer_b": ColumnRole(
        "Answer B",
        "The second of two answers.",
        "answer_b response_b output_b completion_b conversation_b option_b answer_1 response_1 answer_2 response_2 "
        "output_2 completion_2 b",
    ),
    "winner": ColumnRole(
        "Winner",
        "Which answer is better; or one column for each outcome, with a 1 in the one that holds.",
        "winner preference overall_preference preference_strength choice better_response_id preferred better chosen "
        "best label labels verdict",
    ),
    "turn": ColumnRole("Judged round", "The round of the conversations that was judged, from 1.", "turn"),
    "answers": ColumnRole(
        "Answers",
        "A list in one cell, or a column for each. Best first, unless they are scored, ranked or have a winner.",
        "answers responses completions ranked_answers ranked_responses ranked candidates outputs generations summaries",
    ),
    "scores": ColumnRole(
        "Scores", "A list in one cell, or a column for each answer, in their order.", "scores ratings rewards"
    ),
    "ranks": ColumnRole("Ranks", "Each answer's rank, given like scores; lower is better.", "ranks ranking rankings"),
    "order": ColumnRole(
        "Order", "The answers' names or numbers, best first, as in [2, 1, 3] or B > A = C.", "order ranking rankings"
    ),
    "role": ColumnRole(
        "Speaker", "Who wrote the message, when each row is one message.", "role speaker from sender author"
    ),
    "text": ColumnRole("Message", "The message, when each row is one message.", "text content message value body"),
    "tools": ColumnRole("Tools", "Tool definitions, as JSON.", "tools functions"),
    "images": ColumnRole(
        "Images", "Image files or embedded images.", "images image image_path image_file picture photo"
    ),
}
MULTI_COLUMN_ROLES = ("prompt", "answers", "scores", "ranks", "winner")
_ALL_NAMES = " ".join(f"{role.names} {role.plurals}" for role in ROLES.values())
_KNOWN = {name.replace("_", "") for name in _ALL_NAMES.split() if len(name) > 1}


def normalize_name(header: str) -> str:
    """Returns a column's name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", header.casefold())


def name_words(path: str) -> str:
    """Returns the words and numbers of a column's or a field's own name, in lower case and with spaces between."""
    spaced = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", path.rpartition(".")[2]
    )
    return re.sub(r"[\W_]+", " ", spaced).casefold()


def used_columns(columns: Columns) -> list[str]:
    return [name for names in columns.values() for name in names]


def text_columns(columns: Columns) -> list[str]:
    """Returns the columns whose cells become the texts of messages."""
    roles = (*TURN_ROLES, "answers", "system", "history", "text")
    return list(dict.fromkeys(name for role in roles for name in columns.get(role, [])))


def is_known_header(header: str) -> bool:
    return len(header) < 60 and normalize_name(header) in _KNOWN


def column_suffixes(columns: Sequence[str]) -> list[str] | None:
    """Returns the numbers or letters that tell several columns apart, as in response_a and response_b."""
    names = [normalize_name(column) for column in columns]
    shapes = {re.sub(r"\d+", "#", name) for name in names}
    if len(set(names)) == len(names) > 1 and len(shapes) == 1 and shapes.pop().count("#") == 1:
        return [str(int(re.sub(r"\D", "", name)[:9])) for name in names]
    ends = [name[-1:] for name in names]
    is_lettered = len({name[:-1] for name in names}) == 1 and sorted(ends) == list(ascii_lowercase[: len(names)])
    return ends if is_lettered and len(names) > 1 else None
