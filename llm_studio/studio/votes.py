"""Labelling by people: the candidate pairs of a pairs job, and the answers of an experiment's blind chat."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from llm_studio.data.examples import Message
from llm_studio.errors import InputError
from llm_studio.judges.votes import VoteStore, pair_key
from llm_studio.pairing.candidates import are_equal
from llm_studio.pairing.labels import resolve_labels
from llm_studio.pairing.pool import LabellingPool
from llm_studio.records.pairs import CandidatePair
from llm_studio.records.record import FrozenStruct
from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.records.votes import BOTH_BAD, SKIP, TIE, UNDONE, YOU
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.studio.descriptions import Dataset, Experiment, describe_dataset
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint

MAX_CORRECTION = 50_000  # Characters.
_ON_SCREEN_SECONDS = 600


class VoteError(InputError):
    """An error whose message is safe to show to a colleague."""


class LinkTarget(FrozenStruct):
    """The thing to label or read. `id` is a job's for `pairs` and an `evaluation`, and otherwise an experiment's."""

    kind: Literal["pairs", "votes", "experiment", "evaluation"]
    id: int


def own_labeller() -> str:
    """Returns the name under which the current user's votes are stored."""
    return YOU if (name := current_user().name) == FIRST_ADMIN else name


class Votes(StudioResource):
    @cached_property
    def _last_shown(self) -> dict[tuple[LinkTarget, str], tuple[str, float]]:
        """The key of the pair that each labeller was last shown, and when."""
        return {}

    def pool(self, target: LinkTarget) -> LabellingPool:
        if target.kind == "pairs":
            return LabellingPool.from_job(self._studio.pairs.folder(target.id))
        return LabellingPool.from_chat(self._workspace.run(target.id))

    def describe_labeller(self, labeller: str) -> str:
        """Returns a labeller's name as the current user knows them."""
        if labeller == own_labeller():
            return YOU
        return FIRST_ADMIN if labeller == YOU else labeller

    def next_for(self, target: LinkTarget, labeller: str, pool: LabellingPool) -> CandidatePair | None:
        """Returns a labeller's next pair. Labellers who work at once get different pairs."""
        since = time.monotonic() - _ON_SCREEN_SECONDS
        others = [shown for (what, who), shown in list(self._last_shown.items()) if what == target and who != labeller]
        if pair := pool.next_for(labeller, {key for key, at in others if at > since}):
            self._last_shown[target, labeller] = pair.key, time.monotonic()
        return pair

    def add(self, experiment_id: int, prompt: list[Message], answers: dict[str, str], winner: str) -> None:
        """Adds the user's vote in the experiment's blind chat."""
        if are_equal(*answers.values()):
            raise InputError("The two answers are the same, so there is nothing to vote on.")
        VoteStore(self._workspace.run(experiment_id).votes_file).add(prompt, answers, winner, labeller=own_labeller())

    def experiments_with_votes(self) -> list[Experiment]:
        return [
            run
            for run in self._studio.experiments.list(include_unlisted=True)
            if self._workspace.run_folder(run.id).votes_file.exists()
        ]

    def tally(self, experiment_id: int) -> Counter[str]:
        """Counts the user's own votes in the experiment's blind chat, by winner."""
        votes = VoteStore(self._workspace.run(experiment_id).votes_file).votes_by(own_labeller())
        return Counter(vote.winner for vote in votes)

    def as_dataset(self, experiment_id: int) -> Dataset:
        version = resolve_labels(self.pool(LinkTarget(kind="votes", id=experiment_id))).version()
        name = f"Votes on {self._studio.experiments.get(experiment_id).name}"[:MAX_NAME_LENGTH]
        return describe_dataset(self._workspace, self._store.save(version, name, reuse=True))


@dataclass(frozen=True)
class Labeller:
    """All that one person can do with the votes on one set of pairs."""

    votes: Votes
    target: LinkTarget
    name: str

    def pool(self) -> LabellingPool:
        return self.votes.pool(self.target)

    def next(self, pool: LabellingPool) -> CandidatePair | None:
        return self.votes.next_for(self.target, self.name, pool)

    def sides(self, pair: CandidatePair) -> dict[str, str]:
        """Returns the names of the `left` and `right` answers: in a random order, which is the same on every visit."""
        names = list(pair.answers)
        is_swapped = int(fingerprint([pair.key, self.name]), 16) % 2
        return dict(zip(("left", "right"), names[::-1] if is_swapped else names, strict=True))

    def vote(self, pair: CandidatePair, choice: str, correction: str | None = None) -> None:
        """Records a vote. A correction that changes nothing is a plain vote for its side."""
        sides = self.sides(pair)
        if choice not in (*sides, TIE, BOTH_BAD, SKIP):
            raise VoteError("That is no vote.")
        if correction is not None:
            if not (correction := correction.strip()) or len(correction) > MAX_CORRECTION:
                raise VoteError(f"An answer needs 1 to {MAX_CORRECTION:,} characters.")
            if correction == pair.answers[sides[choice]].strip():
                correction = None
        self.pool().add_vote(pair, self.name, sides.get(choice, choice), correction)

    def undo(self) -> CandidatePair | None:
        """Takes back their last vote, and returns its pair."""
        pool = self.pool()
        shown = {pair.key: pair for pair in pool.to_label}
        if not (voted := [shown[pair_key(vote)] for vote in pool.votes.votes_by(self.name) if pair_key(vote) in shown]):
            return None
        pool.add_vote(voted[-1], self.name, UNDONE)
        return voted[-1]
