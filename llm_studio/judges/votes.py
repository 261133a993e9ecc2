"""The store of people's votes: on a pairs job's candidates, in a blind chat, and on a run's or evaluation's answers."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from llm_studio.data.examples import Message
from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.records.votes import UNDONE, YOU, Vote
from llm_studio.utils.files import fingerprint


class VoteStore:
    """An append-only file of votes, read once. A labeller's last vote on a pair counts, unless it is UNDONE."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def history(self) -> list[Vote]:
        return Vote.read_jsonl(self.path)

    @cached_property
    def current(self) -> dict[str, dict[str, Vote]]:
        return current_votes(self.history)

    def votes_by(self, labeller: str) -> list[Vote]:
        """Returns the labeller's votes that count, oldest first."""
        own = (vote for vote in self.history if vote.labeller == labeller)
        return [vote for vote in own if self.current[pair_key(vote)].get(labeller) is vote]

    def add(
        self,
        prompt: list[Message],
        answers: dict[str, str],
        winner: str,
        *,
        key: str | None = None,
        labeller: str = YOU,
        correction: str | None = None,
    ) -> None:
        """Appends a vote on the pair `key`, or on a new pair. It is on the disk when this returns."""
        now = datetime.now(UTC).replace(tzinfo=None)
        vote = Vote(
            prompt=prompt,
            answers=answers,
            winner=winner,
            at=now,
            labeller=labeller,
            user=current_user().name if labeller == YOU else FIRST_ADMIN,
            pair_key=key,
            correction=correction,
        )
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_name(".votes.lock")):
            Vote.append_jsonl(self.path, [vote])


def current_votes(history: Iterable[Vote]) -> dict[str, dict[str, Vote]]:
    """Returns the votes that count, by pair and then by labeller, oldest first."""
    current: dict[str, dict[str, Vote]] = defaultdict(dict)
    for vote in history:
        by_labeller = current[pair_key(vote)]
        by_labeller.pop(vote.labeller, None)
        if vote.winner != UNDONE:
            by_labeller[vote.labeller] = vote
    return current


def pair_key(vote: Vote) -> str:
    return vote.pair_key or fingerprint([vote.prompt, vote.answers, str(vote.at)])
