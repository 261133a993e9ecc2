"""A report in plain sentences, for the pages, the command line, the shared report and the model card."""

from statistics import fmean

from llm_studio.data.split import MIN_PROMPTS
from llm_studio.records.results import (
    CHRF_JUDGE,
    CONCLUSIONS,
    SIGNIFICANT,
    AnswerMetrics,
    AnyReport,
    Report,
    RewardModelMetrics,
    WinRate,
)
from llm_studio.records.votes import YOU
from llm_studio.utils.wording import pluralize, truncate, upper_first

MIN_OF_EACH_LABEL = 5
_CLAIMS = {
    "pairs": "the reward accuracy is {} on {} pairs",
    "labelled": "the reward accuracy is {} on {} labelled answers",
    "answers": "{} of {} good answers became more likely",
}
_NOT_COMPARED = "Its answers have not been compared."
_SELF_INTEREST = {
    "judge": "The judge also made the training labels, so it is biased toward the model.",
    "teacher": "The judge also wrote the chosen answers for training, so it is biased toward the model.",
}
_RUBRIC_LENGTH = 160  # Characters in a summary.


def percent_range(share: float | None, interval: tuple[float, float] | None) -> str:
    return "" if share is None or interval is None else f"{share:.0%} ({interval[0]:.0%} to {interval[1]:.0%})"


def summary_text(report: AnyReport, *, with_rubric: bool = True) -> str:
    """Returns the conclusion, with its evidence."""
    return f"{CONCLUSIONS[report.conclusion]}: {evidence_text(report, with_rubric=with_rubric)}"


def evidence_text(report: AnyReport, *, with_rubric: bool) -> str:
    """Returns why the report has its conclusion. It begins in lower case."""
    if isinstance(report, Report) and report.reward_model and report.conclusion != "too_few_examples":
        doubt = " Length may explain that." if report.conclusion == "learnt" else ""
        return f"{_reward_accuracy_text(report)}, where chance is 50%.{doubt}"
    sentences = [_evidence(report)]
    judge = model_judge(report) if report.conclusion not in ("harmed", "too_few_examples") else None
    if _is_held_back_by_rules(report) and report.answers:
        sentences.append(
            f"A required rule keeps it from being better, although {_win_rate_text(report.answers, report)}."
        )
    elif report.conclusion in ("closer", "learnt", "no_evidence") or (judge and judge.verdict != report.conclusion):
        sentences.append(_why_not_better(report))
    sentences += _required_rule_texts(report)
    if judge and judge.changed and judge.prompts >= MIN_PROMPTS:
        sentences.append(self_interest_text(report))
        if judge.criterion and with_rubric:
            sentences.append(f"Its rubric: “{truncate(' '.join(judge.criterion.split()), _RUBRIC_LENGTH)}”")
    if report.smoke_test and report.smoke_test.is_gibberish and not report.harms:
        sentences.append("The model writes gibberish: it predicts ordinary text little better than a guess.")
    return " ".join(filter(None, sentences))


def model_judge(report: AnyReport) -> AnswerMetrics | None:
    """Returns the figures of the deciding judge, unless that is the user or there is none."""
    return report.answers if report.answers and report.answers.judge_id not in (None, CHRF_JUDGE, YOU) else None


def self_interest_text(report: AnyReport) -> str:
    role = report.answers and report.answers.made_labels_as
    return _SELF_INTEREST[role] if role else ""


def summary_by_question(report: AnyReport) -> dict[str, str]:
    if isinstance(report, Report) and (metrics := report.reward_model):
        return {
            "Did it learn?": _did_it_learn(report),
            "Is it calibrated?": _calibration_text(metrics),
            "Does it have a length bias?": _length_text(report, metrics),
        }
    return {
        "Did it learn?": _did_it_learn(report),
        "Did its answers change?": _did_answers_change(report),
        "Did it get worse at anything?": _did_it_get_worse(report),
    } | ({"Would a system prompt have done it?": baseline_text(report)} if report.baseline else {})


def baseline_text(report: AnyReport) -> str:
    """Returns how the tuned model compares with the start that has the baseline prompt."""
    if (baseline := report.baseline) is None:
        return ""
    sentences = []
    if (rate := baseline.win_rate) and rate.win_rate is not None:
        who = "by chrF" if rate.judge_id == CHRF_JUDGE else f"judged by {rate.judge}"
        share = f"{percent_range(rate.win_rate, rate.win_rate_interval)} on {pluralize(rate.judged, 'prompt')}"
        doubt = "" if rate.verdict in SIGNIFICANT else ", which may be chance"
        sentences.append(f"Against {report.names.start} with that prompt, the win rate is {share}, {who}{doubt}.")
    else:
        sentences.append("Ask a judge to compare their answers.")
    if baseline.tokens_saved is not None and baseline.tokens_saved >= 1:
        sentences.append(f"Tuning saves {baseline.tokens_saved:,.0f} prompt tokens on each request.")
    return " ".join(sentences)


def _is_held_back_by_rules(report: AnyReport) -> bool:
    is_preferred = report.answers and report.answers.judge_id != CHRF_JUDGE and report.answers.verdict == "better"
    return bool(is_preferred) and report.conclusion in ("closer", "learnt", "no_evidence")


def _required_rule_texts(report: AnyReport) -> list[str]:
    """Returns a sentence for each required rule that is not shown to hold, unless it is a harm, which has its own."""
    return [
        f"It breaks the required rule “{rule.name}” on {pluralize(rule.tuned_failures, 'prompt')}."
        if rule.tuned_failures
        else f"The required rule “{rule.name}” is unchecked on {pluralize(rule.unchecked, 'prompt')}."
        for rule in report.rules
        if rule.blocks and not rule.is_harm
    ]


def _evidence(report: AnyReport) -> str:
    answers, names = report.answers, report.names
    if report.harms:
        first, *others = (harm.message for harm in report.harms)
        return " ".join([first[0].lower() + first[1:], *others])
    if report.conclusion == "too_few_examples":
        return f"{_too_few_text(report)}."
    if answers and answers.judge_id != CHRF_JUDGE and answers.verdict == report.conclusion != "no_evidence":
        return f"{_win_rate_text(answers, report)}."
    if report.conclusion == "closer" and (rate := report.chrf_win_rate):
        return (
            f"{names.tuned} is closer to the chosen answer than {names.start} on "
            f"{percent_range(rate.win_rate, rate.win_rate_interval)} of {pluralize(rate.judged, 'prompt')}."
        )
    if answers and not answers.changed:
        moved = (
            f", although {_reward_accuracy_text(report)}"
            if isinstance(report, Report) and report.verdict != "no_evidence"
            else ""
        )
        return f"all {answers.prompts:,} answers are unchanged{moved}."
    if isinstance(report, Report):
        if answers and report.verdict == "better" and not _is_held_back_by_rules(report):
            return f"{_reward_accuracy_text(report)}, but its answers show no gain."
        return f"{_reward_accuracy_text(report)}."
    if _is_held_back_by_rules(report):
        return f"{names.tuned} is not shown to keep the rules."
    return "nothing shows that either model writes better."


def _why_not_better(report: AnyReport) -> str:
    if (answers := report.answers) is None:
        return _NOT_COMPARED
    if not answers.changed:
        return ""
    if answers.prompts < MIN_PROMPTS:
        return f"Only {pluralize(answers.prompts, 'prompt')} got answers, and judging them takes {MIN_PROMPTS}."
    if answers.judge_id in (None, CHRF_JUDGE):
        caveat = ", and a higher chrF need not mean a better answer" if report.conclusion == "closer" else ""
        if failed := [rate.judge for rate in report.win_rates if rate.failure]:
            return f"Too few verdicts came from {failed[-1]} to count{caveat}."
        return f"No judge has compared the answers yet{caveat}."
    if answers.verdict == "too_few_examples" or answers.win_rate_interval is None:
        return f"The judge gave a verdict on only {pluralize(answers.judged, 'prompt')}, and {MIN_PROMPTS} are needed."
    result = upper_first(_win_rate_text(answers, report))
    if answers.win_rate_interval[0] <= 0.5:
        return f"{result}. That is not significantly above 50%."
    fails_length_control = answers.length_controlled_interval and answers.length_controlled_interval[0] <= 0.5
    if answers.follows_length or (fails_length_control and not answers.length_is_wanted):
        return f"{result}. Length bias may explain that."
    return f"{result}. The prompts with no answer or no verdict may explain that."


def _win_rate_text(rate: WinRate, report: AnyReport) -> str:
    share, prompts = percent_range(rate.win_rate, rate.win_rate_interval), pluralize(rate.judged, "prompt")
    controlled = percent_range(rate.length_controlled_win_rate, rate.length_controlled_interval)
    is_wanted = report.answers and report.answers.length_is_wanted
    length = "without length control" if is_wanted else f"or {controlled} length-controlled"
    who = "you" if rate.judge_id == YOU else rate.judge
    return f"the win rate of {report.names.tuned} is {share} on {prompts}, {length}, as judged by {who}"


def _reward_accuracy_text(report: Report) -> str:
    share = percent_range(report.reward_accuracy, report.reward_accuracy_interval)
    if report.reward_model:
        return f"the reward model prefers the chosen answer in {share} of {report.examples:,} held-out pairs"
    return _CLAIMS[report.kind].format(share, f"{report.examples:,}")


def _calibration_text(metrics: RewardModelMetrics) -> str:
    pairs = [each.pairs for each in metrics.calibration]
    confidence = fmean((each.confidence for each in metrics.calibration), pairs)
    accuracy = fmean((each.accuracy for each in metrics.calibration), pairs)
    return (
        f"On average it is {confidence:.0%} sure of the answer that it prefers, and right in {accuracy:.0%} of pairs."
    )


def _length_text(report: Report, metrics: RewardModelMetrics) -> str:
    assert report.by_length is not None
    controlled = percent_range(metrics.length_controlled_accuracy, metrics.length_controlled_interval)
    return (
        f"It prefers the longer answer in {metrics.prefers_longer:.0%} of pairs, and your labels do in "
        f"{report.by_length.longer_wins:.0%}. Its length-controlled accuracy is {controlled}."
    )


def _too_few_text(report: AnyReport) -> str:
    answered = report.answers.prompts if report.answers else 0
    prompts = report.prompts if isinstance(report, Report) else answered
    if prompts < MIN_PROMPTS:
        return f"a conclusion needs {MIN_PROMPTS} prompts that were not trained on, and this has {prompts}"
    return f"a conclusion needs {MIN_OF_EACH_LABEL} answers of each label that were not trained on"


def _did_it_learn(report: AnyReport) -> str:
    if not isinstance(report, Report):
        return "That takes labelled answers, and two models on this machine that split them into the same tokens."
    if report.verdict == "too_few_examples":
        return f"It is too early to say: {_too_few_text(report)}."
    opening = {"better": "Yes", "worse": "It learnt the opposite", "no_evidence": "Not clearly"}[report.verdict]
    return f"{opening}: {_reward_accuracy_text(report)}, where chance is 50%."


def _did_answers_change(report: AnyReport) -> str:
    if (answers := report.answers) is None:
        return _NOT_COMPARED
    if not answers.changed:
        return f"No: all {answers.prompts:,} are the same, word for word."
    rate, lengths = report.chrf_win_rate, answers.characters
    directions = {"better": ", and closer to the chosen answers", "worse": ", and further from the chosen answers"}
    direction = directions.get(rate.verdict, ", but not clearly closer to the chosen answers") if rate else ""
    return (
        f"Yes: {answers.changed:,} of {answers.prompts:,} are different{direction}; "
        f"their mean length went from {lengths.before:,.0f} to {lengths.after:,.0f} characters."
    )


def _did_it_get_worse(report: AnyReport) -> str:
    if report.answers is None:
        return "Harms are looked for when the answers are compared."
    falls = [
        f"The pass rate of the rule “{rule.name}” fell from {rule.start:.0%} to {rule.tuned:.0%}."
        for rule in report.rules
        if rule.change == "fell" and not rule.is_harm
    ]
    if report.harms or falls:
        return " ".join(["Yes.", *(harm.message for harm in report.harms), *falls])
    found = "Nothing was found: no clear rise in repetition, empty answers or answers with no EOS"
    if (smoke := report.smoke_test) is None:
        return f"{found}; the smoke test cannot be run on these models."
    return (
        f"{found}, and it gets {smoke.right.after:.0f} of the smoke test's {smoke.tasks} tasks right, "
        f"against {smoke.right.before:.0f} for {report.names.start}."
    )
