"""A search on the bundled example with SmolLM2, beside a grid that is given as much time."""

import argparse
import itertools
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from llm_studio import Studio
from llm_studio.data import example
from llm_studio.data.dataset_files import read_examples
from llm_studio.inference.prompts import PromptSet
from llm_studio.reports.scores import score_run
from llm_studio.search.confirmation import read_confirmation
from llm_studio.settings.config import with_overrides
from llm_studio.settings.objectives import OBJECTIVES

SETTINGS = {
    "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "generation": {"max_tokens": 64},
    "evaluation": {"samples": 0},
}
# What a careful user might sweep: each objective, at its own learning rate and at three times that, for 1 or 2 epochs.
_GRID = list(itertools.product(("dpo", "cpo", "simpo"), (1, 3), (1, 2)))


def run_grid(studio: Studio, search_id: int, seconds: float) -> tuple[int, int]:
    """Runs the grid's points in a random order until the time is used. Returns their number, and the best one's id."""
    plan, scores, started = studio.searches.folder(search_id).plan(studio.home), {}, time.monotonic()
    for name, factor, epochs in random.Random(0).sample(_GRID, len(_GRID)):
        if time.monotonic() - started >= seconds:
            break
        rate = factor * OBJECTIVES[name].default_learning_rate(lora=True)
        changes = {"objective": name, "training.learning_rate": rate, "training.epochs": epochs}
        experiment = studio.experiments.submit(with_overrides(plan.values(), changes), plan.dataset_id)
        run = studio.run_folder(studio.experiments.wait(experiment.id).id)
        scores[experiment.id] = score_run(run, run.config())
        print(f"Grid, {time.monotonic() - started:.0f} s: {changes}: {scores[experiment.id]}", flush=True)
    sound = {key: score.for_ranking for key, score in scores.items() if score and not score.is_harmed}
    return len(scores), max(sound, key=sound.__getitem__)


def compare(studio: Studio, search: dict[str, Any], search_id: int, other_id: int) -> str:
    """Evaluates the search's winner against another run, on the prompts that neither was chosen on."""
    prompts = PromptSet("unused prompts", read_examples(studio.searches.folder(search_id).confirmation_file))
    job = studio.evaluations.start(
        search["experiment_id"], prompts, against=other_id, settings={"generation": SETTINGS["generation"]}
    )
    folder = studio.evaluations.folder(studio.jobs.wait(job.id).id)
    return repr(read_confirmation(folder, studio.run_folder(other_id).config()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=12)
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the workspace here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, (studio := Studio(Path(options.keep or scratch))).supervising():
        dataset, started = studio.datasets.add(example.FILE), time.monotonic()
        search_id = studio.searches.start(SETTINGS | {"search": {"hours": options.minutes / 60}}, dataset).id
        result = studio.searches.wait(search_id)
        for trial in result["trials"]:
            print(f"Search, {trial['seconds']:.0f} s: {trial['settings']}: {trial['state']} {trial['score']}")
        print(f"{result['summary']} It took {time.monotonic() - started:.0f} s.", flush=True)
        count, best = run_grid(studio, search_id, time.monotonic() - started)
        print(f"The winner against the best of {count} grid runs, #{best}: {compare(studio, result, search_id, best)}")


if __name__ == "__main__":
    main()
