"""The harmed runs of the sentiment experiment at other strengths, through a studio."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import llm_studio
from benchmarks import sentiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--betas", default="0.05,0.1")
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the pairs and the workspace here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, scorer = Path(options.keep or scratch).resolve(), sentiment.SentimentScorer()
        sentiment.make_pairs(sentiment.SUBJECTS, folder / "pairs")
        sentiment.make_pairs(sentiment.NEW_SUBJECTS, folder / "held-out")
        studio = llm_studio.Studio(folder / "home")
        dataset = studio.datasets.add(
            folder / "pairs/pairs.jsonl", "Reviews", validation=folder / "held-out/pairs.jsonl"
        )
        print("| Beta | Strength | Positive | Win rate | KL | KL by plain peft | Conclusion |")
        print("|---" * 7 + "|")
        for beta in map(float, options.betas.split(",")):
            settings = sentiment.training_settings("dpo", beta) | {"judge": sentiment.JUDGE}
            source = studio.experiments.wait(studio.experiments.submit(settings, dataset).id)
            for experiment in studio.strengths.start(source.id):
                studio.experiments.wait(experiment.id)
            for result in studio.strengths.list(source.id):
                print(
                    f"| {beta:g} | {result['strength']:g} | {describe(studio, result['experiment_id'], scorer)} |",
                    flush=True,
                )


def describe(studio: "llm_studio.Studio", experiment_id: int, scorer: sentiment.SentimentScorer) -> str:
    report, answers = studio.results.report(experiment_id), studio.results.answers(experiment_id)
    assert report is not None
    prompts = [answer["prompt"][0]["content"] for answer in answers]
    texts = list(map(sentiment.full_text, prompts, (answer["tuned"] for answer in answers)))
    positive = fmean(reward > 0.5 for reward in scorer.rewards(texts))
    kl = scorer.kl(studio.experiments.get(experiment_id).folder / "adapter", list(zip(prompts, texts, strict=True)))
    conclusion = " ".join([report["conclusion"], *(harm["message"] for harm in report["harms"])])
    return f"{positive:.0%} | {report['answers']['win_rate']:.0%} | {report['kl']:.1f} | {kl:.1f} | {conclusion}"


if __name__ == "__main__":
    main()
