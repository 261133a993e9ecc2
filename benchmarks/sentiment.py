"""The DPO paper's sentiment experiment in small (arXiv 2305.18290, section 6.1), through the public interface alone."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd
import torch
from matplotlib.figure import Figure
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

import llm_studio

MODEL = "distilbert/distilgpt2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
JUDGE = {"kind": "reward_model", "model": CLASSIFIER, "label": "POSITIVE"}
TARGET = 0.9
_SAMPLING = {"max_tokens": 20, "temperature": 1.0}
_RATE = 1e-3  # At the default, 75 steps leave DPO far from its optimum.
_HARDWARE = {"precision": "fp32"}
# Model-written parts of film reviews' openings.
SUBJECTS = (
    *("The plot", "The acting", "The ending", "The script", "The soundtrack", "The lead actor", "The dialogue"),
    *("The direction", "The first half", "The camera work", "This film", "This sequel", "The story", "The villain"),
    *("The pacing", "The final scene", "The cast", "The editing", "The humour", "This remake"),
)
NEW_SUBJECTS = (
    *("The opening scene", "The heroine", "This documentary", "The music", "The screenplay", "The second act"),
    *("This thriller", "The romance", "The narration", "The animation"),
)
_FORMS = (
    *("{} was", "{} is", "{} felt", "{} seemed", "{} left me", "{} turned out to be", "I thought {}"),
    *("To be honest, {}", "In the end, {} was", "My friends said {}"),
)


class FrontierPoint(NamedTuple):
    objective: str
    beta: float
    reward: float  # The classifier's mean probability that an answer is positive.
    positive: float
    kl: float  # From the start, in nats an answer.


def make_prompts(subjects: Sequence[str]) -> pd.DataFrame:
    pairs = itertools.product(subjects, _FORMS)
    texts = [form.format(name if form[0] == "{" else name[0].lower() + name[1:]) for name, form in pairs]
    return pd.DataFrame({"prompt": texts})


class SentimentScorer:
    """Computes the reward and the KL divergence from a run's files, as any other program would."""

    def __init__(self) -> None:
        self._classify = pipeline("text-classification", CLASSIFIER, top_k=None, batch_size=25)
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def rewards(self, texts: list[str]) -> list[float]:
        return [next(e["score"] for e in labels if e["label"] == "POSITIVE") for labels in self._classify(texts)]

    @torch.no_grad()
    def kl(self, adapter: Path, answers: Sequence[tuple[str, str]]) -> float:
        """Returns the mean KL of the tuned model's own answers: over the whole vocabulary, summed over each answer."""
        model, sums = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(MODEL), adapter).eval(), []
        for prompt, text in answers:
            ids = self._tokenizer(text, return_tensors="pt")["input_ids"]
            first = len(self._tokenizer(prompt)["input_ids"]) - 1
            positions = slice(first, first + int(_SAMPLING["max_tokens"]))  # With the end, if it came sooner.
            tuned = model(ids).logits[0, positions].log_softmax(-1)
            with model.disable_adapter():
                start = model(ids).logits[0, positions].log_softmax(-1)
            sums.append(float((tuned.exp() * (tuned - start)).sum()))
        return fmean(sums)


def full_text(prompt: str, answer: str) -> str:
    return prompt + ("" if answer[:1] in ".,;:!?)'’" else " ") + answer


def make_pairs(subjects: Sequence[str], folder: Path) -> dict[str, Any]:
    settings = {
        "model": {"chat_template": "continue"},
        "generation": _SAMPLING | {"answers": 4},
        "judge": JUDGE,
        "pairs": {"every_pair": True},
        "hardware": _HARDWARE,
    }
    return llm_studio.make_pairs(MODEL, make_prompts(subjects), folder, settings=settings, resume=True)


def training_settings(objective: str, beta: float) -> dict[str, Any]:
    return {
        "model": {"name": MODEL, "chat_template": "continue"},
        "objective": {"name": objective, "beta": beta},
        "training": {"batch_size": 16, "learning_rate": _RATE},
        "generation": _SAMPLING,
        "hardware": _HARDWARE,
    }


def measure(objective: str, beta: float, folder: Path, scorer: SentimentScorer) -> tuple[FrontierPoint, FrontierPoint]:
    """Trains and evaluates one run. Returns the starting model's point, and the tuned model's."""
    run = folder / f"{objective}-{beta}"
    data = {"train": str(folder / "pairs" / "pairs.jsonl"), "validation_fraction": 0}
    llm_studio.train(training_settings(objective, beta) | {"data": data}, run, resume=True)
    settings = {"generation": _SAMPLING, "hardware": _HARDWARE}
    evaluation = run.with_name(f"{run.name}-answers")
    report = llm_studio.evaluate(run, make_prompts(NEW_SUBJECTS), evaluation, settings=settings)
    assert report is not None
    lines = [json.loads(line) for line in (evaluation / "answers.jsonl").read_bytes().splitlines()]
    prompts = [line["prompt"][0]["content"] for line in lines]
    start, tuned = (list(map(full_text, prompts, (line[side] for line in lines))) for side in ("start", "tuned"))
    kl = scorer.kl(run / "adapter", list(zip(prompts, tuned, strict=True)))
    before, after = scorer.rewards(start), scorer.rewards(tuned)
    point = FrontierPoint(objective, beta, fmean(after), fmean(reward > 0.5 for reward in after), kl)
    harms = [harm["kind"] for harm in report["harms"]]
    print(f"{run.name}: {point.positive:.0%} positive; harms {harms}; {tuned[0]!r}", flush=True)
    return FrontierPoint("start", 0, fmean(before), fmean(reward > 0.5 for reward in before), 0), point


def plot(start: FrontierPoint, points: Sequence[FrontierPoint], path: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for objective, colour in (("dpo", "#6366f1"), ("cpo", "#f59e0b")):
        curve = sorted((point for point in points if point.objective == objective), key=lambda point: point.beta)
        axes.plot([p.kl for p in curve], [p.reward for p in curve], "o-", color=colour, label=objective.upper())
        for p in curve:
            axes.annotate(f"β {p.beta:g}", (p.kl, p.reward), (4, -12), textcoords="offset points", color=colour)
    axes.plot(start.kl, start.reward, "s", color="#8b90a0", label="The start")
    axes.set(xlabel="KL from the start, in nats an answer", ylabel="Reward: the chance of being positive")
    axes.set_ylim(0.3, 1.03)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--betas", default="0.05,0.1,1,5")
    parser.add_argument("--figure", default="sentiment.png")
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the pairs and the runs here. A second call goes on.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, scorer = Path(options.keep or scratch).resolve(), SentimentScorer()
        counts = make_pairs(SUBJECTS, folder / "pairs")
        pairs, set_aside = counts["pairs"], counts["set_aside"]
        print(f"{pairs:,} pairs from {counts['prompts']} openings. Discarded: {set_aside}", flush=True)
        betas = [float(beta) for beta in options.betas.split(",")]
        measured = [measure(objective, beta, folder, scorer) for objective in ("dpo", "cpo") for beta in betas]
    start, points = measured[0][0], [point for _, point in measured]
    print("| Objective | Beta | Positive | Reward | KL |\n|---|---|---|---|---|")
    for row in (start, *points):
        print(f"| {row.objective.upper()} | {row.beta:g} | {row.positive:.0%} | {row.reward:.2f} | {row.kl:.1f} |")
    plot(start, points, options.figure)
    if max(point.positive for point in points if point.objective == "dpo") < TARGET:
        raise SystemExit(f"No DPO run reached {TARGET:.0%} positive answers.")


if __name__ == "__main__":
    main()
