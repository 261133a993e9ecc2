"""The confirmation. The best of many trials looks better than it is, so it is measured again on unused prompts."""

from collections.abc import Sequence
from statistics import fmean

from llm_studio.data.example_groups import group_related
from llm_studio.data.examples import Example
from llm_studio.data.split import MIN_PROMPTS
from llm_studio.errors import RunError
from llm_studio.records.results import Verdict
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.search import MEASURES, Confirmation, SearchState
from llm_studio.reports.intervals import clustered_proportion, verdict_against_chance, wins
from llm_studio.reports.scores import PairedScores, choose_measure, find_win_rate, score_prompts
from llm_studio.settings.config import Config
from llm_studio.utils.wording import pluralize


def split_held_out(examples: Sequence[Example], limit: int) -> tuple[int, list[Example]]:
    """Returns how many prompts the trials answer, and the examples that are kept for the confirmation.

    A run answers the first prompts in the order of their keys. One that is related to any of those is not kept.
    """
    keys = sorted({example.prompt_key for example in examples})
    selection = set(keys[: min(limit, len(keys) // 2)])
    groups = ([examples[index] for index in group] for group in group_related(examples))
    unrelated = [each for group in groups if selection.isdisjoint(e.prompt_key for e in group) for each in group]
    kept = set(sorted({example.prompt_key for example in unrelated})[: 2 * limit])
    return len(selection), [example for example in unrelated if example.prompt_key in kept]


def compare_scores(scores: PairedScores) -> Confirmation:
    """Tests whether the tuned side scores higher on more prompts than it scores lower. Its mean must be higher too."""
    outcomes = wins([tuned - start for start, tuned in zip(*scores, strict=True)])
    rate = clustered_proportion(outcomes, list(map(str, range(len(outcomes)))))
    verdict: Verdict = verdict_against_chance(rate) if len(outcomes) >= MIN_PROMPTS else "too_few_examples"
    best, default = fmean(scores.tuned), fmean(scores.start)
    return Confirmation(
        prompts=len(outcomes),
        best=best,
        default=default,
        verdict="no_evidence" if verdict == "better" and best <= default else verdict,
        win_rate=rate.value,
        win_rate_interval=(rate.low, rate.high),
    )


def read_confirmation(evaluation: ResultsFolder, config: Config) -> Confirmation:
    """Reads an evaluation of the winner against the default settings. A harm or a broken rule withdraws `better`."""
    if (report := evaluation.report()) is None:
        raise RunError("The evaluation of the winner has no report. Delete it, and resume the search.")
    if choose_measure(config) != "win_rate":
        result = compare_scores(score_prompts(evaluation.answers(), config))
    elif (rate := find_win_rate(report, config)) and rate.win_rate is not None:
        figures = rate.model_dump(include={"verdict", "win_rate", "win_rate_interval"})
        result = Confirmation(prompts=rate.judged, best=rate.win_rate, default=1 - rate.win_rate, **figures)
    else:
        raise RunError("The judge gave too few verdicts on the winner. Ask it again, and resume the search.")
    faults = [harm.message for harm in report.harms if harm.kind != "rule"]
    faults += [f"It is not shown to keep the required rule “{rule.name}”." for rule in report.rules if rule.blocks]
    is_withdrawn = faults and result.verdict == "better"
    return result.with_changes(faults=faults, verdict="no_evidence" if is_withdrawn else result.verdict)


def without_comparison(result: Confirmation, *, is_default: bool) -> Confirmation:
    """Returns the confirmation of a winner that was evaluated against its start, for lack of another default."""
    default = result.best if is_default else None
    return Confirmation(prompts=result.prompts, best=result.best, default=default, faults=result.faults)


def describe_result(state: SearchState) -> str:
    sentences = (
        _describe_winner(state, state.confirmation) if state.confirmation else ["Every complete trial is harmed."]
    )
    if state.harmed_trial:
        sentences.append(f"Trial {state.harmed_trial} scored highest, but is harmed. Try other strengths of it.")
    if failed := [trial for trial in state.trials if trial.state == "failed"]:
        sentences.append(f"{len(failed)} of {len(state.trials)} trials failed. The last: {failed[-1].message}")
    return " ".join(sentences)


def _describe_winner(state: SearchState, result: Confirmation) -> list[str]:
    winner, prompts = f"Trial {state.best_trial}", pluralize(result.prompts, "unused prompt")
    default = state.trials[0].result
    has_faulty_default = default is not None and (default.is_harmed or default.breaks_rules)
    if state.best_trial == 1:
        verdict = "No trial did better than the default settings."
    elif result.default is None:
        verdict = f"{winner} did best. The default settings did not complete, so it cannot be compared with them."
    elif result.verdict != "better" and has_faulty_default:
        verdict = (
            f"{winner} is not shown to score above the default settings, but those harm the model or break a rule."
        )
    else:
        verdict = {
            "better": f"{winner} is better than the default settings.",
            "worse": f"{winner} led the trials, but it is worse than the default settings. Keep those.",
            "no_evidence": f"{winner} led the trials, but there is no evidence that it beats the default settings.",
            "too_few_examples": f"{winner} led the trials, but too few prompts are left to say that it is better.",
        }[str(result.verdict)]
    against = f" against {result.default:.1%}" if result.verdict else ""
    return [verdict, f"{MEASURES[state.measure]} on {prompts}: {result.best:.1%}{against}.", *result.faults]
