"""The candidate pairs that people can label, with their votes, and the order in which each labeller gets them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from llm_studio.data.dataset_files import read_examples
from llm_studio.data.examples import Example
from llm_studio.judges.votes import VoteStore, pair_key
from llm_studio.models.ref import public_name
from llm_studio.pairing.candidates import are_equal
from llm_studio.records.pairs import SPARE, CandidatePair, PairPrompt
from llm_studio.records.pairs_folder import PairsFolder
from llm_studio.records.record import FrozenStruct
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.votes import SKIP, Vote
from llm_studio.settings.rules import Rule

_OVERLAP = 5  # Every fifth pair is one that a colleague has labelled, so that their agreement can be measured.


@dataclass(frozen=True)
class LabellingPool:
    """A snapshot of a pairs job or of a run's blind chat. Load it again to see later votes."""

    prompts: dict[str, PairPrompt]
    candidate_pairs: list[CandidatePair]
    votes: VoteStore
    validation_file: Path | None = None
    rules: Sequence[Rule] = ()

    @classmethod
    def from_job(cls, folder: PairsFolder) -> Self:
        prompts = {prompt.key: prompt for prompt in _read_cached(PairPrompt, folder.prompts_file)}
        pairs = _read_cached(CandidatePair, folder.candidate_pairs_file)
        return cls(prompts, pairs, VoteStore(folder.votes_file), folder.validation_file, folder.plan().config.rules)

    @classmethod
    def from_chat(cls, run: RunFolder) -> Self:
        start, tuned = public_name(run.config().model.name), run.name() or "the tuned model"
        names = {"start": f"the start of {tuned}" if run.config().model.adapter else start, "tuned": tuned}
        pool = cls({}, [], VoteStore(run.votes_file))
        for vote in pool.votes.history:
            if vote.pair_key is None:
                key, reason = pair_key(vote), "equal" if are_equal(*vote.answers.values()) else None
                pool.prompts[key] = PairPrompt(key=key, rows=[len(pool.prompts) + 1], prompt=vote.prompt)
                pair = CandidatePair(key=key, prompt=key, answers=vote.answers, writers=names, discard_reason=reason)
                pool.candidate_pairs.append(pair)
        return pool

    @cached_property
    def to_label(self) -> list[CandidatePair]:
        """The pairs that the judge is least sure of come first. Otherwise each prompt has one before any has two."""
        pairs = [
            pair
            for pair in self.candidate_pairs
            if pair.discard_reason not in (SPARE, "equal") and not pair.is_wholly_barred
        ]
        seen: Counter[str] = Counter()
        priority = {}
        for pair in pairs:
            confidence = (
                0.0 if pair.preference is None or pair.discard_reason == "flipped" else abs(pair.preference - 0.5)
            )
            priority[pair.key] = confidence, seen[pair.prompt]
            seen[pair.prompt] += 1
        return sorted(pairs, key=lambda pair: priority[pair.key])

    def validation(self) -> list[Example]:
        return read_examples(self.validation_file) if self.validation_file else []

    def counted_votes(self, pair: CandidatePair) -> list[Vote]:
        """Returns the current votes on the pair, without skips, oldest first."""
        return [vote for vote in self.votes.current[pair.key].values() if vote.winner != SKIP]

    def unseen_by(self, labeller: str) -> list[CandidatePair]:
        return [pair for pair in self.to_label if labeller not in self.votes.current[pair.key]]

    def next_for(self, labeller: str, shown_to_others: Collection[str] = ()) -> CandidatePair | None:
        unseen = self.unseen_by(labeller)
        fresh = [pair for pair in unseen if not self.counted_votes(pair) and pair.key not in shown_to_others]
        labelled = sorted(filter(self.counted_votes, unseen), key=lambda pair: len(self.counted_votes(pair)))
        overlaps = (len(self.votes.votes_by(labeller)) + 1) % _OVERLAP == 0
        return next(iter([*labelled, *fresh, *unseen] if overlaps else [*fresh, *labelled, *unseen]), None)

    def add_vote(self, pair: CandidatePair, labeller: str, winner: str, correction: str | None = None) -> None:
        prompt = self.prompts[pair.prompt].prompt
        self.votes.add(prompt, pair.answers, winner, key=pair.key, labeller=labeller, correction=correction)


def _read_cached(kind: type[FrozenStruct], path: Path) -> list[Any]:
    """Returns the lines of a file that is only ever replaced whole, from memory until it changes."""
    return _read_version(kind, path, path.stat().st_mtime_ns) if path.exists() else []


@lru_cache(maxsize=8)
def _read_version(kind: type[FrozenStruct], path: Path, _mtime_ns: int) -> list[Any]:
    return kind.read_jsonl(path)
