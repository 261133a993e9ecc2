"""The records of an export's verification: what it is checked against, and what the check found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from llm_studio.errors import InputError
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.utils.wording import format_rounded

VERIFICATION_FILE = "verification.json"


class VerificationProbe(FrozenStruct):
    """A training example, with the token ids and the summed log-probability that the studio gave it."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    images: list[str]
    inference_ids: list[int]
    prompt_ids: list[int]
    answer_ids: list[int]
    padding_ids: list[int] = []  # Pad tokens with which the template ends a conversation, for a reward model.
    score: float
    date: str | None = None
    effect: float | None = None  # What the adapter added to the score. None: not known, as for all weights.


class GgufVerification(FrozenStruct):
    """The findings from running a GGUF file, besides those that every verification holds."""

    name: str = ""  # For Ollama.
    file: str = ""
    weights_hash: str = ""  # Of the trained weights, which every size of one run shares.
    system_text: str | None = None  # The Modelfile's.
    size: str
    bytes: int
    checked_with: str
    is_weaker: bool  # It was read back with transformers, and never run in llama.cpp.
    tokens: int  # The positions at which scores were compared.
    same_likeliest: float  # The share of them at which it would pick the studio's token.
    difference_in_16_bits: float | None = None
    effect_of_training: float | None = None  # The same difference, from the untuned model. None: all weights.
    remarks: list[str] = []
    ollama_differences: list[str] = []

    def commands(self) -> dict[str, str]:
        """Returns the command that runs the file from its folder, for each program."""
        return {
            "Ollama": f"ollama create {self.name} -f Modelfile",
            "llama.cpp": f"llama-server --model {self.file} --jinja",
        }


class Verification(Record):
    passed: bool
    same_token_ids: bool
    score_difference: float | None
    tolerance: float
    examples: int
    faults: list[str] = []  # Any besides the token ids and the scores.
    unit: Literal["token", "answer"] = "token"  # What `score_difference` is a mean over.
    gguf: GgufVerification | None = None
    sha256: dict[str, str] = {}  # Of each file of weights that was checked, by its name.


def load_verification(folder: Path) -> Verification | None:
    return Verification.read(folder / VERIFICATION_FILE)


def describe_verification(result: Verification | None) -> str:
    if result is None:
        return "Not verified: the job ended before this export could be checked."
    ids = "the same" if result.same_token_ids else "different"
    difference = (
        "an undefined amount" if result.score_difference is None else format_rounded(result.score_difference, 2)
    )
    gguf = result.gguf
    method = "reloaded with plain transformers and peft"
    if gguf:
        method = "read back with transformers" if gguf.is_weaker else f"run in {gguf.checked_with}"
    sentences = [
        f"{'Verified' if result.passed else 'Verification failed'}: {method}, it gives {ids} token ids, and its scores "
        f"differ from the studio's by {difference} per {result.unit} "
        f"(tolerance {format_rounded(result.tolerance)}).",
        *result.faults,
        *(_describe_gguf(gguf) if gguf else ()),
    ]
    return " ".join(sentences)


def _describe_gguf(gguf: GgufVerification) -> Iterator[str]:
    yield f"It picks the studio's token at {gguf.same_likeliest:.0%} of {gguf.tokens:,} places."
    if gguf.size != "F16" and gguf.difference_in_16_bits is not None:
        unquantized = format_rounded(gguf.difference_in_16_bits, 2)
        yield f"The difference was {unquantized} in 16 bits: the rest is what quantizing cost."
        if gguf.effect_of_training is not None:
            yield f"Training moved the scores by {format_rounded(gguf.effect_of_training, 2)}."
    if gguf.is_weaker:
        yield "This is the weaker check: llama.cpp is not installed, so the file has not been run in it."


def require_verified(folder: Path) -> Path:
    if not (result := load_verification(folder)) or not result.passed:
        raise InputError(f"{describe_verification(result)} The files are in {folder}.")
    return folder
