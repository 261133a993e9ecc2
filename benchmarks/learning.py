"""Held-out results of each objective on its default settings, on one split of a table."""

import argparse
import tempfile
from pathlib import Path

import llm_studio
from llm_studio.evaluation.measures import accuracy_text, change_text
from llm_studio.files import read_lines
from llm_studio.records.results import Report
from llm_studio.settings.config import OBJECTIVES
from llm_studio.settings.loading import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--objectives", default=",".join(OBJECTIVES))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| Objective | Verdict | Reward accuracy | Own ranking | Chosen perplexity | Held-out loss | Seconds |")
    print("|---|---|---|---|---|---|---|")
    for name in options.objectives.split(","):
        settings = {
            "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
            "data": {"train": options.file},
            "objective": name,
            "evaluation": {"every": 10**9, "samples": 0},
        }
        with tempfile.TemporaryDirectory() as folder:
            report = Report.model_validate(llm_studio.train(load_config(settings, options.set), folder))
            lines = read_lines(Path(folder, "metrics.jsonl"))
        likelihood = report.chosen_likelihood
        assert likelihood is not None
        cells = [
            OBJECTIVES[name].label,
            report.verdict,
            accuracy_text(report),
            change_text(report.ranking_accuracy, ".0%") if report.ranking_accuracy else "",
            f"{likelihood.perplexity_before:.2f} → {likelihood.perplexity_after:.2f}",
            f"{lines[0]['loss']:.3f} → {lines[-1]['loss']:.3f}",
            f"{lines[-1]['elapsed']:.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
