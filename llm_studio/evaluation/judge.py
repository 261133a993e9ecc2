"""A model at an OpenAI-compatible endpoint judges the starting model's answers against the tuned model's."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from llm_studio.errors import InputError, RunError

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
    timeout: float = 60.0
    tries: int = 3
    pause: float = 1.0

    def tally(self, comparisons: Sequence[Comparison]) -> dict[str, int]:
        """Each is asked in both orders. A side wins only when it wins both, so a bias for a position gives a tie."""
        if not re.match(r"https?://\S+$", self.url) or not self.model:
            raise InputError("Give the judge's model, and an address that starts with http:// or https://.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError("The judge's key has characters that a key cannot have. Paste it again.")
        counts: Counter[str] = Counter()
        with httpx.Client(
            timeout=self.timeout, headers={"Authorization": f"Bearer {self.key}"} if self.key else {}
        ) as client:
            for prompt, start, tuned in comparisons:
                votes = (self._ask(client, prompt, start, tuned), self._ask(client, prompt, tuned, start))
                counts[
                    "unreadable" if "" in votes else {("a", "b"): "start", ("b", "a"): "tuned"}.get(votes, "tie")
                ] += 1
        return {name: counts[name] for name in ("tuned", "start", "tie", "unreadable")}

    def _ask(self, client: httpx.Client, prompt: str, first: str, second: str) -> str:
        question = _QUESTION.format(prompt=prompt, first=first, second=second)
        body = {"model": self.model, "messages": [{"role": "user", "content": question}]}
        address = self.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        for attempt in range(self.tries):
            time.sleep(self.pause * (2**attempt - 1))
            try:
                reply = client.post(address, json=body)
            except (httpx.TransportError, httpx.InvalidURL) as error:
                problem = "timed out" if isinstance(error, httpx.TimeoutException) else "could not be reached"
                continue
            if reply.is_success:
                return _vote(reply)
            problem = f"answered with status {reply.status_code}"  # Its body may quote the key.
            if reply.status_code < 500 and reply.status_code not in (408, 429):
                break
        raise RunError(f"The judge {problem}. Check its address, model and key.")


def _vote(reply: httpx.Response) -> str:
    try:
        text = str(reply.json()["choices"][0]["message"]["content"]).rpartition("</think>")[2].strip()
    except (ValueError, LookupError, TypeError):
        raise RunError("The judge's reply is not a chat completion. The address usually ends in /v1.") from None
    votes = {word.lower() for word in re.findall(r"\b(A|B|[Tt]ie|TIE)\b", text if len(text) > 2 else text.upper())}
    return votes.pop() if len(votes) == 1 else ""
