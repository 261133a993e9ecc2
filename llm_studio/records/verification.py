"""What an export is checked against, and what the check found."""

from pathlib import Path
from typing import Any

from llm_studio.errors import InputError
from llm_studio.records.record import Record, Value

VERIFICATION = "verification.json"


class Probe(Value):
    """A training example, with the token ids and the score that the studio gave it."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    images: list[str]
    inference_ids: list[int]
    prompt_ids: list[int]
    answer_ids: list[int]
    score: float
    date: str | None = None
    effect: float | None = None  # What the adapter added to the score. None: all weights, or an earlier release.


class Verification(Record):
    passed: bool
    same_token_ids: bool
    score_difference: float | None
    tolerance: float
    examples: int
    faults: list[str] = []  # Any besides the token ids and the scores.


def verification(folder: Path) -> Verification | None:
    return Verification.read(folder / VERIFICATION)


def describe_verification(result: Verification | None) -> str:
    if result is None:
        return "Not verified: the job ended before this export could be checked."
    ids = "the same" if result.same_token_ids else "different"
    difference = "an undefined amount" if result.score_difference is None else f"{result.score_difference:.2g}"
    return (
        f"{'Verified' if result.passed else 'Verification failed'}: reloaded with plain transformers and peft, it "
        f"gives {ids} token ids, and its scores differ from the studio's by {difference} per token "
        f"(tolerance {result.tolerance:g}).{''.join(f' {fault}' for fault in result.faults)}"
    )


def require_verified(folder: Path) -> Path:
    if not (result := verification(folder)) or not result.passed:
        raise InputError(f"{describe_verification(result)} The files are in {folder}.")
    return folder
