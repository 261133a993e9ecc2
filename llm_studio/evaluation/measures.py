"""A report's figures in words, for the experiment page, the command line and the model card."""

from typing import NamedTuple

from llm_studio.records.results import Accuracy, Change, Report

_REWARD = {
    "pairs": "How often training raised the chosen answer's likelihood more than the rejected one's.",
    "labelled": "How often training raised a good answer's likelihood more than a bad one's.",
    "answers": "How often training raised a held-out answer's likelihood.",
}


class Measure(NamedTuple):
    name: str
    value: str
    meaning: str


def accuracy_text(figures: Accuracy) -> str:
    low, high = figures.reward_accuracy_interval
    return f"{figures.reward_accuracy:.0%} ({low:.0%} to {high:.0%})"


def measures(report: Report) -> list[Measure]:
    found = [
        Measure("Reward accuracy", accuracy_text(report), f"{_REWARD[report.kind]} It shows the direction of training.")
    ]
    if ranking := report.ranking_accuracy:
        meaning = (
            "How often the model itself finds the better answer more likely per token, before and after. "
            "It can lag far behind reward accuracy: a push in the right direction need not overturn the ranking."
        )
        found.append(Measure("Model's own ranking", change_text(ranking, ".0%"), meaning))
    if lengths := report.by_length:
        for word, group in (("shorter", lengths.chosen_shorter), ("longer", lengths.chosen_longer)):
            if group and group.ranking_accuracy:
                own = change_text(group.ranking_accuracy, ".0%")
                meaning = f"Reward accuracy on these {group.examples:,} pairs. The model's own ranking: {own}."
                found.append(Measure(f"Chosen answer is {word}", accuracy_text(group), meaning))
        meaning = (
            "What always picking the longer answer would score. A model that learnt more wins in both groups above."
        )
        found.append(Measure("'Longer wins'", f"{lengths.longer_wins:.0%}", meaning))
    names = ("Chosen", "Rejected") if report.kind == "pairs" else ("Good", "Bad")
    for name, likelihood in zip(names, (report.chosen_likelihood, report.rejected_likelihood), strict=True):
        if likelihood:
            perplexity = f"{likelihood.perplexity_before:.3g} → {likelihood.perplexity_after:.3g}"
            meaning = f"Log-probability per token; higher is more likely. Perplexity: {perplexity}."
            found.append(Measure(f"{name} answers' likelihood", change_text(likelihood, ".2f"), meaning))
    if length := report.generated_length:
        cut = f"; {length.cut} of {2 * length.samples} reached the sample length" if length.cut else ""
        found.append(
            Measure("Generated length", change_text(length, ".0f"), f"Mean tokens over {length.samples} prompts{cut}.")
        )
    if report.picked_on_held_out:
        meaning = "The same held-out data also picked this checkpoint, so these figures are a little optimistic."
        found.append(Measure("Checkpoint", f"step {report.step}", meaning))
    return found


def change_text(figures: Change, style: str) -> str:
    return f"{figures.before:{style}} → {figures.after:{style}}"
