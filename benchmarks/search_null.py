"""Simulates searches whose trials are all equally good, and counts how often the winner is called better."""

import argparse
from collections import Counter

import numpy as np

from llm_studio.records.answers import AnswerLength, AnswerPair, Judgement
from llm_studio.records.results import Verdict
from llm_studio.records.search import MEASURES, Score, Trial
from llm_studio.reports.scores import PairedScores
from llm_studio.reports.win_rates import judge_result
from llm_studio.search.confirmation import compare_scores
from llm_studio.search.study import find_winner
from llm_studio.settings.answers import JudgeSettings

_JUDGE = JudgeSettings(kind="model", model="simulated")
_RULES = 3


def simulate(measure: str, searches: int, *, trials: int, prompts: int, lead: float = 0.0) -> Counter[str]:
    """Counts the searches that end in `better`: as `confirmed` on new prompts, and as `naive` on the trials' own.

    Prompts differ in how hard they are. With a `lead`, in standard deviations, the last trial is truly better.
    """
    random, counts = np.random.default_rng(0), Counter[str]()
    for _ in range(searches):
        quality = random.normal(size=(trials, 2, prompts)) + random.normal(size=(2, prompts))
        quality[-1] += lead
        scores = _to_scores(measure, quality, random)
        results = [Trial(number=n + 1, settings={}, result=Score(value=scores[n, 0].mean())) for n in range(trials)]
        winner = find_winner(results)
        assert winner is not None
        for part, name in enumerate(("naive", "confirmed") if winner.number > 1 else ()):
            best, default = winner.number - 1, 0
            if measure == "win_rate":
                verdict = _judge(quality[best, part] - quality[default, part], random)
            else:
                verdict = compare_scores(PairedScores(list(scores[default, part]), list(scores[best, part]))).verdict
            counts[name] += verdict == "better"
    return counts


def _to_scores(measure: str, quality: np.ndarray, random: np.random.Generator) -> np.ndarray:
    chance = 1 / (1 + np.exp(-quality))
    if measure == "pass_rate":
        return random.binomial(_RULES, chance) / _RULES
    return chance if measure == "chrf" else (quality > 0).astype(float)


def _judge(margins: np.ndarray, random: np.random.Generator) -> Verdict | None:
    """Returns the report's verdict for a judge that prefers the better answer, whatever its length."""
    pairs, judgements, length = [], {}, AnswerLength(tokens=1, cut=False)
    for index, margin in enumerate(margins):
        start, tuned = (letter * int(random.integers(20, 200)) for letter in "ab")
        prompt = [{"role": "user", "content": str(index)}]
        pair = AnswerPair(
            key=str(index),
            rows=[index],
            prompt=prompt,
            start=start,
            tuned=tuned,
            start_extent=length,
            tuned_extent=length,
        )
        pairs.append(pair)
        for order, preference in ((pair.comparison(), margin > 0), (pair.comparison().swapped(), margin <= 0)):
            judgements[order.key] = Judgement(comparison=order.key, preference=float(preference))
    result = judge_result(pairs, _JUDGE, judgements, length_is_wanted=False)
    return result.win_rate.verdict if result else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=30)
    options = parser.parse_args()
    print("| Measure | Prompts in each part | Called better | Without the confirmation | With one truly better trial |")
    print("|---|---|---|---|---|")
    for measure in MEASURES:
        for prompts in (20, 100):
            equal = simulate(measure, options.searches, trials=options.trials, prompts=prompts)
            unequal = simulate(measure, options.searches // 10, trials=options.trials, prompts=prompts, lead=0.7)
            shares = [equal["confirmed"], equal["naive"], 10 * unequal["confirmed"]]
            print(
                f"| {measure} | {prompts} | {' | '.join(f'{n / options.searches:.1%}' for n in shares)} |", flush=True
            )


if __name__ == "__main__":
    main()
