"""The summary of a pairs job: its counts, its audit, and the agreement between its judge and labellers."""

from collections import Counter
from typing import Any

from llm_studio.data.audit import longer_wins
from llm_studio.data.findings import Finding
from llm_studio.pairing.agreement import judge_agreement, labeller_agreement
from llm_studio.pairing.labels import LabelledPairs, resolve_labels
from llm_studio.pairing.pool import LabellingPool
from llm_studio.records.pairs import DISCARD_REASONS, GenerationCounts, RankedBy
from llm_studio.records.record import FrozenStruct
from llm_studio.records.results import Agreement

_ADVICE = {
    "cut": "Raise generation.max_tokens, or turn on pairs.keep_cut.",
    "equal": "Raise generation.temperature.",
    "flipped": "The judge has a position bias: choose a stronger one.",
    "breaks_rule": "Sample more answers, or let a teacher write them.",
}
_ADVICE_ON_TIES: dict[RankedBy | None, str] = {
    "llm": "Make the rubric more specific, or raise generation.answers.",
    "reward_model": "The reward model scores them alike. Raise generation.temperature or generation.answers.",
    "rules": "The rules do not tell them apart. Add a judge or a rule, or raise generation.answers.",
}


class LabellerAgreement(Agreement):
    labellers: tuple[str, str]


class PairsSummary(FrozenStruct):
    prompts: int  # The finished ones.
    all_prompts: int
    seconds_left: float | None  # For the other prompts, at the pace so far.
    answers: int
    pairs: int
    validation_pairs: int
    labels: dict[str, int]  # The pairs, by the label in their provenance.
    waiting: int  # Pairs that wait for a vote.
    set_aside: dict[str, int]
    notes: list[str]  # Which rows got no answer or no verdict, and which settings an endpoint refused.
    ranked_by: RankedBy | None
    longer_wins: float | None
    votes: dict[str, int]  # By labeller.
    judge_agreement: Agreement | None
    overlaps: list[LabellerAgreement]


class AuditedPairsSummary(PairsSummary):
    findings: list[dict[str, Any]]


def summarize(counts: GenerationCounts, pool: LabellingPool, labelled: LabelledPairs) -> PairsSummary:
    set_aside, left = Counter(counts.set_aside) + labelled.set_aside, counts.all_prompts - counts.prompts
    return PairsSummary(
        prompts=counts.prompts,
        all_prompts=counts.all_prompts,
        seconds_left=left * sum(counts.pace.values()) if counts.pace else None,
        answers=counts.answers,
        pairs=len(labelled.pairs),
        validation_pairs=len(labelled.validation),
        labels=Counter(str(pair.provenance.label) for pair in labelled.pairs if pair.provenance),
        waiting=labelled.waiting,
        set_aside={reason: set_aside[reason] for reason in DISCARD_REASONS if set_aside[reason]},
        notes=counts.notes,
        ranked_by=counts.ranked_by,
        longer_wins=longer_wins(labelled.pairs),
        votes=Counter(vote.labeller for pair in pool.candidate_pairs for vote in pool.counted_votes(pair)),
        judge_agreement=judge_agreement(pool),
        overlaps=[LabellerAgreement(labellers=names, **dict(each)) for names, each in labeller_agreement(pool).items()],
    )


def audit_findings(labelled: LabelledPairs) -> list[Finding]:
    return labelled.version().audit.findings if labelled.pairs else []


def summarize_with_findings(counts: GenerationCounts, pool: LabellingPool) -> AuditedPairsSummary:
    labelled = resolve_labels(pool)
    findings = [finding.to_dict() for finding in audit_findings(labelled)]
    return AuditedPairsSummary(**dict(summarize(counts, pool, labelled)), findings=findings)


def discard_text(result: GenerationCounts | PairsSummary) -> str:
    """Returns the counts by reason, with advice for the commonest if there is any."""
    counts = " ".join(f"{DISCARD_REASONS[reason]}: {count:,}." for reason, count in result.set_aside.items())
    commonest = max(result.set_aside, key=result.set_aside.__getitem__, default="")
    advice = _ADVICE | {"tie": _ADVICE_ON_TIES.get(result.ranked_by, "")}
    return f"{counts} {advice.get(commonest, '')}".strip()


def no_pairs_message(result: GenerationCounts | PairsSummary) -> str:
    return " ".join(["No pair could be made.", discard_text(result), *result.notes])
