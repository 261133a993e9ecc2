"""Turns a pool into preference pairs. People's votes override all but a required rule."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from llm_studio.data.examples import Example, Message
from llm_studio.data.table import Table, from_records
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.pairing.candidates import are_equal
from llm_studio.pairing.pool import LabellingPool
from llm_studio.records.pairs import GIVEN, SPARE, CandidatePair, PairPrompt
from llm_studio.records.provenance import BY_MODEL, BY_PEOPLE, BY_RULES, BY_SOURCE, OWNER, LabelSource, Provenance
from llm_studio.records.votes import YOU, Vote
from llm_studio.rules.checker import Answer, RuleChecker
from llm_studio.settings.rules import Rule


@dataclass
class LabelledPairs:
    pairs: list[Example] = field(default_factory=list)
    validation: list[Example] = field(default_factory=list)
    set_aside: Counter[str] = field(default_factory=Counter)
    waiting: int = 0  # Pairs that wait for a vote.

    def version(self) -> DatasetVersion:
        if not self.pairs:
            raise InputError("There are no pairs yet. Let the work go on, or label some.")
        return DatasetVersion.from_tables(_table(self.pairs), _table(self.validation) if self.validation else None)


def resolve_labels(pool: LabellingPool) -> LabelledPairs:
    result = LabelledPairs(validation=pool.validation())
    for pair in sorted(pool.candidate_pairs, key=lambda each: pool.prompts[each.prompt].rows):
        prompt, votes = pool.prompts[pair.prompt], pool.counted_votes(pair)
        examples = result.validation if prompt.held_out else result.pairs
        if pair.discard_reason == "equal":
            result.set_aside["equal"] += 1
        elif corrections := [vote for vote in votes if vote.correction]:
            if _edit_keeps_rules(prompt, pair, corrections[-1], pool.rules):
                examples += _corrected_examples(prompt, pair, corrections[-1])
            else:
                result.set_aside["breaks_rule"] += 1
        elif (winner := majority(votes)) in pair.barred:
            result.set_aside["breaks_rule"] += 1
        elif winner in pair.answers:
            labellers = ", ".join(sorted(_labeller_name(vote) for vote in votes if vote.winner == winner))
            examples.append(_winning_example(prompt, pair, str(winner), labellers, BY_PEOPLE))
        elif votes:
            result.set_aside[winner or "disputed"] += 1
        elif pair.winner and pair.is_by_rules:
            examples.append(_winning_example(prompt, pair, pair.winner, "", BY_RULES))
        elif pair.winner:
            label = BY_MODEL if pair.judge else BY_SOURCE
            examples.append(_winning_example(prompt, pair, pair.winner, pair.judge or "", label))
        elif pair.discard_reason is None:
            result.waiting += 1
        elif pair.discard_reason != SPARE:
            result.set_aside[pair.discard_reason] += 1
    return result


def majority(votes: list[Vote]) -> str | None:
    """Returns the choice that has more than half of the votes."""
    counts = Counter(vote.winner for vote in votes)
    return next((winner for winner, count in counts.items() if 2 * count > len(votes)), None)


def _edit_keeps_rules(prompt: PairPrompt, pair: CandidatePair, vote: Vote, rules: Sequence[Rule]) -> bool:
    """No LLM reads an edit, so for a rule's question it goes by the answer that was edited."""
    edited, checker = Answer.without_reasoning(prompt.prompt, prompt.tools, str(vote.correction)), RuleChecker()
    required = (rule for rule in rules if rule.required)
    return all(vote.winner not in pair.barred if rule.ask else checker.passes(rule, edited) for rule in required)


def _winning_example(
    prompt: PairPrompt, pair: CandidatePair, winner: str, judged_by: str, label: LabelSource
) -> Example:
    (loser,) = pair.answers.keys() - {winner}
    writers = {"chosen_by": pair.writers[winner], "rejected_by": pair.writers[loser]}
    chosen, rejected = (_message(prompt, pair, side) for side in (winner, loser))
    return _example(pair.key, prompt, chosen, rejected, Provenance(**writers, judged_by=judged_by, label=label))


def _corrected_examples(prompt: PairPrompt, pair: CandidatePair, vote: Vote) -> list[Example]:
    """Returns the edited answer as chosen over each of the two generated ones."""
    chosen = {"role": "assistant", "content": vote.correction}
    writer = f"{pair.writers[vote.winner]}, edited by {_labeller_name(vote)}"
    return [
        _example(
            f"{pair.key}>{side}",
            prompt,
            chosen,
            _message(prompt, pair, side),
            Provenance(
                chosen_by=writer, rejected_by=pair.writers[side], judged_by=_labeller_name(vote), label=BY_PEOPLE
            ),
        )
        for side, text in pair.answers.items()
        if not are_equal(text, str(vote.correction))
    ]


def _message(prompt: PairPrompt, pair: CandidatePair, side: str) -> Message:
    """Returns a side as a message. The data's own answer keeps its tool calls and its reasoning."""
    return prompt.good if side == GIVEN and prompt.good else {"role": "assistant", "content": pair.answers[side]}


def _example(key: str, prompt: PairPrompt, chosen: Message, rejected: Message, provenance: Provenance) -> Example:
    return Example(
        key=key,
        rows=tuple(prompt.rows),
        prompt=tuple(prompt.prompt),
        answer=chosen,
        rejected=rejected,
        tools=tuple(prompt.tools),
        images=tuple(prompt.images),
        tree=prompt.tree,
        provenance=provenance,
        metadata=prompt.metadata,
    )


def _labeller_name(vote: Vote) -> str:
    return OWNER if vote.labeller == YOU else vote.labeller


def _table(examples: list[Example]) -> Table:
    return from_records(enumerate((each.to_stored_dict() for each in examples), 1), "those of the prompts' own table")
