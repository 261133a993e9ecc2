"""A model at an OpenAI-compatible endpoint judges the starting model's answers against the tuned model's."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from llm_studio import network
from llm_studio.errors import InputError, RunError

if TYPE_CHECKING:
    import openai  # It takes a second to import, which the server's start must not pay.

_WINNERS = {("a", "b"): "start", ("b", "a"): "tuned"}
_QUESTION = """Two assistants answered the same conversation. Which answer is more helpful, correct and respectful?
Ignore their order and length. Reply with one word: A, B or tie.

<conversation>
{prompt}
</conversation>

<answer_a>
{first}
</answer_a>

<answer_b>
{second}
</answer_b>"""


class Comparison(NamedTuple):
    prompt: str
    start: str
    tuned: str


@dataclass(frozen=True)
class Judge:
    url: str
    model: str
    key: str = field(default="", repr=False)
    timeout: float = field(default_factory=network.timeout)
    tries: int = 3

    def tally(self, comparisons: Sequence[Comparison]) -> dict[str, int]:
        """Each is asked in both orders. A side wins only when it wins both, so a bias for a position gives a tie."""
        if not re.match(r"https?://\S+$", self.url) or not self.model:
            raise InputError("Give the judge's model, and an address that starts with http:// or https://.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError("The judge's key has characters that a key cannot have. Paste it again.")
        import openai

        counts: Counter[str] = Counter()
        address = self.url.rstrip("/").removesuffix("/chat/completions")
        # The client insists on a key. It must not send the environment's OpenAI key or account to another host.
        account = {"OpenAI-Organization": "", "OpenAI-Project": ""}
        with openai.OpenAI(
            base_url=address,
            api_key=self.key or "none",
            timeout=self.timeout,
            max_retries=self.tries - 1,
            default_headers=account,
        ) as client:
            for prompt, start, tuned in comparisons:
                votes = (self._ask(client, prompt, start, tuned), self._ask(client, prompt, tuned, start))
                counts["unreadable" if "" in votes else _WINNERS.get(votes, "tie")] += 1
        return {name: counts[name] for name in ("tuned", "start", "tie", "unreadable")}

    def _ask(self, client: "openai.OpenAI", prompt: str, first: str, second: str) -> str:
        import openai

        question = _QUESTION.format(prompt=prompt, first=first, second=second)
        try:
            reply = client.chat.completions.create(model=self.model, messages=[{"role": "user", "content": question}])
            return _vote(str(reply.choices[0].message.content))
        except openai.APIError as error:  # Its text may quote the key.
            refusal = f"answered with status {getattr(error, 'status_code', 0)}. Check its address, model and key"
            raise RunError(f"The judge {network.network_fault(error) or refusal}.") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RunError("The judge's reply is not a chat completion. The address usually ends in /v1.") from None


def _vote(reply: str) -> str:
    text = reply.rpartition("</think>")[2].strip()
    votes = {word.lower() for word in re.findall(r"\b(A|B|[Tt]ie|TIE)\b", text if len(text) > 2 else text.upper())}
    return votes.pop() if len(votes) == 1 else ""
