"""Each objective's conclusion on its default settings, on one split of a table."""

import argparse
import tempfile
from pathlib import Path

import llm_studio
from llm_studio.records.run_folder import RunFolder
from llm_studio.reports.metric_rows import accuracy_text, change_text
from llm_studio.reports.sentences import percent_range
from llm_studio.settings.loading import load_config
from llm_studio.settings.objectives import OBJECTIVES

_HEADER = (
    *("Objective", "Rate", "Conclusion", "chrF win rate", "Characters"),
    *("Reward accuracy", "Smoke test", "Neutral loss"),
)


def format_row(run: RunFolder) -> list[str]:
    config, report = run.config(), run.report()
    assert report and report.answers and report.smoke_test
    harms = f" ({', '.join(harm.kind for harm in report.harms)})" if report.harms else ""
    return [
        config.objective.label,
        f"{config.learning_rate:.1e}".replace(".0e", "e").replace("e-0", "e-"),
        f"`{report.conclusion}`{harms}",
        percent_range(report.answers.win_rate, report.answers.win_rate_interval),
        change_text(report.answers.characters, ".0f"),
        accuracy_text(report),
        change_text(report.smoke_test.right, ".0f"),
        change_text(report.smoke_test.neutral_loss, ".2f"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--objectives", default=",".join(OBJECTIVES))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the runs here, to read their answers.")
    options = parser.parse_args()
    print(f"| {' | '.join(_HEADER)} |\n{'|---' * len(_HEADER)}|")
    for name in options.objectives.split(","):
        settings = {
            "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
            "data": {"train": options.file},
            "objective": name,
            "evaluation": {"every": 10**9, "samples": 0},
        }
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(Path(options.keep or scratch, name).resolve())
            llm_studio.train(load_config(settings, options.set), run.path)
            print(f"| {' | '.join(format_row(run))} |", flush=True)


if __name__ == "__main__":
    main()
