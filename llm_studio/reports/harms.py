"""Regressions against the starting model and the first one: degenerate answers, mode collapse and lost knowledge."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from scipy.special import bdtr

from llm_studio.data.reasoning import split_tags
from llm_studio.records.answers import AnswerLength, AnswerPair, CheckResults
from llm_studio.records.results import BeforeAfter, Harm, SmokeTestMetrics
from llm_studio.reports.chrf import chrf

_ALPHA = 0.005  # The significance level of each test.
_MIN_RISE = 0.1  # A smaller rise is no harm, however significant it is.
_MAX_LOSS_RISE = math.log(2)  # Each token of neutral text has become half as likely.
_NGRAM = 20  # Characters.
_PREFIX = 400  # Characters.
_UNRELATED_CHRF = 25  # Under this, a text has little but its language in common with the chosen answer.
DEFECTS = {
    "loops": "repeat themselves",
    "empty": "are empty",
    "never_ends": "have no EOS",
    "stock": "are near-copies of answers to other prompts (mode collapse)",
}


def is_repetitive(text: str) -> bool:
    """Returns whether most of its character n-grams are repeats. That works in any script."""
    size = min(_NGRAM, len(text) // 4)
    ngrams = _ngrams(text, size)
    return size >= 3 and len(set(ngrams)) < len(ngrams) / 2


def _ngrams(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]


def _shares_prefix(texts: Iterable[str]) -> list[bool]:
    """Detects mode collapse: returns for each text whether most n-grams of its prefix are in another text too."""
    prefixes = [set(_ngrams(split_tags(text)[1][:_PREFIX], _NGRAM)) for text in texts]
    counts = Counter(ngram for prefix in prefixes for ngram in prefix)
    return [sum(counts[ngram] > 1 for ngram in prefix) > len(prefix) / 2 for prefix in prefixes]


def answer_defects(pairs: Sequence[AnswerPair], max_tokens: int) -> list[tuple[set[str], set[str]]]:
    """Returns the defects of each start's and each tuned answer, without those that the chosen answer has too."""

    def defects(pair: AnswerPair, text: str, length: AnswerLength, other: AnswerLength, collapsed: bool) -> set[str]:
        found = set()
        if is_repetitive(text) and not is_repetitive(pair.chosen or ""):
            found.add("loops")
        if not text.strip():
            found.add("empty")
        # Reaching max_tokens is no defect when the chosen answer, or else the other model's, is long as well.
        if length.cut and (other.tokens if pair.chosen_tokens is None else pair.chosen_tokens) <= max_tokens / 2:
            found.add("never_ends")
        if collapsed and pair.chosen is not None and chrf(text, pair.chosen) < _UNRELATED_CHRF:
            found.add("stock")
        return found

    shared = (_shares_prefix(getattr(pair, side) or "" for pair in pairs) for side in ("start", "tuned", "chosen"))
    return [
        (
            defects(pair, pair.start, pair.start_extent, pair.tuned_extent, start and not chosen),
            defects(pair, pair.tuned, pair.tuned_extent, pair.start_extent, tuned and not chosen),
        )
        for pair, start, tuned, chosen in zip(pairs, *shared, strict=True)
    ]


def has_risen(before: Sequence[bool], after: Sequence[bool]) -> bool:
    """Returns whether a paired rate rose by enough to matter, and significantly by an exact one-sided sign test."""
    worsened = sum(now and not was for was, now in zip(before, after, strict=True))
    improved = sum(was and not now for was, now in zip(before, after, strict=True))
    return worsened - improved >= max(1, _MIN_RISE * len(before)) and bdtr(improved, worsened + improved, 0.5) <= _ALPHA


def find_harms(pairs: Sequence[AnswerPair], checks: CheckResults) -> list[Harm]:
    """Returns the harms against the start, and those that show only against the first model, having added up."""
    harms = [*_harms_against_start(pairs, checks), *_missing_answer_harms(len(pairs), checks)]
    if checks.first is None:
        return harms
    kinds = {harm.kind for harm in harms}
    drift = _harms_against_start(_with_first_as_start(pairs), checks.with_changes(start=checks.first))
    return harms + [harm.with_changes(against="first") for harm in drift if harm.kind not in kinds]


def new_defects(pairs: Sequence[AnswerPair], checks: CheckResults) -> list[set[str]]:
    """Returns the defects of each tuned answer that the start's answer, or the first model's, does not have."""
    baselines = (pairs, _with_first_as_start(pairs)) if checks.first else (pairs,)
    by_baseline = (answer_defects(each, checks.max_tokens) for each in baselines)
    return [set().union(*(after - before for before, after in found)) for found in zip(*by_baseline, strict=True)]


def _with_first_as_start(pairs: Sequence[AnswerPair]) -> list[AnswerPair]:
    return [pair.with_changes(start=pair.first.text, start_extent=pair.first) if pair.first else pair for pair in pairs]


def _missing_answer_harms(answered: int, checks: CheckResults) -> list[Harm]:
    """A failed request says nothing of the model, so it does not count."""
    before = [prompt.start not in (None, "failed") for prompt in checks.unanswered] + [False] * answered
    after = [prompt.tuned not in (None, "failed") for prompt in checks.unanswered] + [False] * answered
    message = (
        f"{sum(after):,} of {len(after):,} prompts got no answer, against {sum(before):,} for {checks.start.name}."
    )
    return [Harm(kind="no_answer", message=message)] if has_risen(before, after) else []


def _harms_against_start(pairs: Sequence[AnswerPair], checks: CheckResults) -> list[Harm]:
    smoke = smoke_test_metrics(pairs, checks)
    harms, found, other = [], answer_defects(pairs, checks.max_tokens), checks.start.name
    for kind, words in DEFECTS.items():
        before, after = [kind in start for start, _ in found], [kind in tuned for _, tuned in found]
        if has_risen(before, after):
            limit = f" within {checks.max_tokens:,} tokens" if kind == "never_ends" else ""
            message = f"{sum(after):,} of {len(pairs):,} answers {words}{limit}, against {sum(before):,} for {other}."
            harms.append(Harm(kind=kind, message=message))
    if not (smoke and checks.start.smoke and checks.tuned.smoke):
        return harms
    if (rise := smoke.neutral_loss.after - smoke.neutral_loss.before) > _MAX_LOSS_RISE:
        factor = "over 1,000" if rise > math.log(1000) else f"{math.exp(rise):.1f}"
        message = f"Each token of ordinary text is {factor} times less likely than for {other}."
        harms.append(Harm(kind="neutral_text", message=message))
    if has_risen(*([not right for right in side.right] for side in (checks.start.smoke, checks.tuned.smoke))):
        message = (
            f"It gets {smoke.right.after:.0f} of the smoke test's {smoke.tasks} sums, facts and formats right, "
            f"against {smoke.right.before:.0f} for {other}."
        )
        harms.append(Harm(kind="smoke_test", message=message))
    return harms


def smoke_test_metrics(pairs: Sequence[AnswerPair], checks: CheckResults) -> SmokeTestMetrics | None:
    start, tuned = checks.start.smoke, checks.tuned.smoke
    if not (start and tuned):
        return None
    # A uniform guess has a loss of ln(vocabulary). Such a model may still have memorised its data.
    is_guessing = tuned.neutral_loss / tuned.neutral_tokens > 0.8 * math.log(tuned.vocabulary)
    scores = [chrf(pair.tuned, pair.chosen) for pair in pairs if pair.chosen is not None]
    tokens = start.neutral_tokens  # For both, so that two tokenizers compare fairly.
    return SmokeTestMetrics(
        tasks=len(start.right),
        right=BeforeAfter(before=sum(start.right), after=sum(tuned.right)),
        neutral_loss=BeforeAfter(before=start.neutral_loss / tokens, after=tuned.neutral_loss / tokens),
        is_gibberish=is_guessing and fmean(scores or [0]) < _UNRELATED_CHRF,
    )
