"""The cautions that go with a conclusion: about cut answers, and about its judges."""

from collections.abc import Iterator, Sequence

from llm_studio.records.answers import AnswerPair, CheckResults
from llm_studio.records.results import CHRF_JUDGE, SIGNIFICANT, WinRate
from llm_studio.records.votes import YOU
from llm_studio.reports.sentences import percent_range
from llm_studio.reports.win_rates import JudgeResult, length_direction
from llm_studio.utils.wording import comma_list


def truncation_cautions(pairs: Sequence[AnswerPair], checks: CheckResults) -> Iterator[str]:
    cut = sum(pair.start_extent.cut + pair.tuned_extent.cut for pair in pairs)
    if cut > 0.2 * 2 * len(pairs):
        yield (
            f"{cut:,} of the {2 * len(pairs):,} answers were cut at {checks.max_tokens:,} tokens. "
            "If they are meant to be that long, raise generation.max_tokens."
        )


def judge_cautions(
    deciding: JudgeResult, win_rates: Sequence[WinRate], pairs: Sequence[AnswerPair], *, length_is_wanted: bool
) -> Iterator[str]:
    # Cautions go into the model card, so they leave out the cause: an endpoint's error may quote the user's data.
    yield from (
        f"{rate.judge} gave too few readable verdicts, so it does not count." for rate in win_rates if rate.failure
    )
    rate = deciding.win_rate
    if rate.judge_id in (None, CHRF_JUDGE):
        return
    if deciding.goes_by_position:
        yield "This judge has a strong position bias, so most of its verdicts cancel out to ties. Ask another."
    if rate.agreement and rate.agreement.interval[0] <= 0.5:
        agreement = percent_range(rate.agreement.share, rate.agreement.interval)
        yield (
            f"This judge agrees with {agreement} of your own labels, which is not significantly above chance. "
            f"Change the {'rubric or the ' if rate.rubric else ''}judge, or judge a blind round yourself."
        )
    judged = [pair for pair in pairs if pair.key in deciding.outcomes]
    if rows := sorted(pair.rows[0] for pair in judged if deciding.outcomes[pair.key].value is None):
        count = f"{len(rows):,} of {len(pairs):,} prompts"
        yield f"The judge gave no readable verdict on {count} (rows {comma_list(rows)})."
    if rate.judge_id != YOU and any(pair.images for pair in pairs):
        yield "The judge read the text alone, and saw no image."
    for other in win_rates:
        differs = other.verdict != rate.verdict and (rate.verdict in SIGNIFICANT or other.verdict == "worse")
        if other.judge_id != CHRF_JUDGE and other.win_rate is not None and differs:
            who = "Your own votes do" if other.judge_id == YOU else f"Another judge, {other.judge}, does"
            yield f"{who} not confirm this, with a win rate of {other.win_rate:.0%}."
    word = {1: "longer", -1: "shorter"}.get(length_direction(judged))
    if rate.follows_length:
        yield f"This judge picks the {word} answer even against your own labels, and the new answers are {word}."
    elif word and rate.verdict == "better" and not length_is_wanted:
        yield (
            f"The new answer is nearly always the {word} one, so length control has little to go on. "
            "A length bias of the judge would give the same result."
        )
