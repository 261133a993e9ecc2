"""No result is measured on a prompt that any run of the lineage trained on."""

import shutil

import pandas as pd
import pytest

from llm_studio import evaluate
from llm_studio.data.run_history import load_run_data, model_history
from llm_studio.models.ref import ModelRef
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.settings.config import with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.training.preflight import with_learning_rate
from tests.support.engine import train
from tests.support.stand_ins import JudgeStandIn, preferring
from tests.support.tables import pairs, write_csv, write_jsonl

ROWS = pairs(60)
QUICK = {"generation.max_tokens": 4, "hardware.precision": "fp32"}


def twin(row):
    return row | {"prompt": row["prompt"].upper().replace(" ", "  ").replace("?", " ?")}


def numbers(run):
    return sorted(int(line.prompt[0]["content"].split()[1]) for line in run.answers())


@pytest.fixture(scope="module")
def lineage(config, tmp_path_factory):
    """Three runs, each from the one before. Each trains on ten rows, and is given the same 50 to evaluate on."""
    folder, runs = tmp_path_factory.mktemp("lineage"), []
    validation = write_csv(folder / "held.csv", [*map(twin, ROWS[:15]), *ROWS[15:50]])
    labelled = {"chosen_by": "large, with the style guide", "rejected_by": "small", "judged_by": "critic"}
    for n in range(3):
        extra = {"provenance": labelled | {"label": "model-labelled"}} if n == 0 else {}
        file = write_jsonl(folder / f"{n}.jsonl", [row | extra for row in ROWS[10 * n : 10 * n + 10]])
        changes = {"data": {"train": str(file), "validation": str(validation)}, "training.max_steps": 1}
        changes |= {"model.adapter": str(runs[-1].weights_folder())} if runs else {}
        runs.append(train(config(changes | ({} if n == 2 else {"evaluation.prompts": 0})), folder / f"run{n}"))
        file.unlink()
    return runs


def test_a_run_leaves_out_what_it_or_any_ancestor_trained_on_whatever_the_case_and_spacing(lineage):
    reports = [run.report() for run in lineage]
    assert [(report.trained_prompts, report.prompts) for report in reports] == [(10, 40), (20, 30), (30, 20)]
    assert all("They are left out" in report.cautions[0] for report in reports)
    assert numbers(lineage[2]) == list(range(30, 50))


def test_a_continued_run_is_checked_against_the_first_model_too(lineage, tmp_path):
    prompts = pd.DataFrame({"prompt": [line.prompt[0]["content"] for line in lineage[2].answers()]})
    settings = QUICK | {"generation.max_tokens": 8}
    first, last = ResultsFolder(tmp_path / "first"), ResultsFolder(tmp_path / "last")
    evaluate(lineage[0].path, prompts, first.path, settings=settings)
    evaluate(lineage[2].path, prompts, last.path, settings=settings)
    assert first.checks().first is None
    for folder in (lineage[2], last):
        assert folder.checks().first.smoke == first.checks().start.smoke != folder.checks().start.smoke
        assert [line.first.text for line in folder.answers()] == [line.start for line in first.answers()]


@pytest.mark.parametrize(
    ("judge", "words"), [("critic", "also made the training labels"), ("large", "wrote the chosen answers")]
)
def test_evaluate_knows_the_lineage_of_a_runs_adapter_and_who_made_its_labels(lineage, tmp_path, judge, words):
    prompts = pd.DataFrame({"prompt": [row["prompt"] for row in ROWS]})
    with JudgeStandIn(preferring(len)) as server:
        settings = QUICK | {"judge": server.settings(model=judge)}
        report = evaluate(lineage[2].weights_folder(), prompts, tmp_path, settings=settings)
    assert (report["trained_prompts"], report["answers"]["prompts"]) == (30, 30) and words in report["summary"]


def test_a_copied_adapter_carries_no_prompt_and_its_history_is_said_to_be_unknown(lineage, tiny, tmp_path):
    copy = shutil.copytree(lineage[2].weights_folder(), tmp_path / "copy")
    history = model_history(ModelRef(base=tiny(), adapter=str(copy)))
    assert (history.prompts, history.is_complete) == (frozenset(), False)


def test_twins_within_one_table_are_never_on_both_sides(train_config, tmp_path):
    file = write_csv(tmp_path / "twins.csv", [*ROWS, *map(twin, ROWS[:30])])
    run = train(train_config({"data.train": str(file)}), tmp_path / "run")
    split = load_run_data(run).split
    trained, held_out = ({e.prompt[0]["content"].split()[1] for e in side} for side in (split.train, split.validation))
    assert held_out and trained.isdisjoint(held_out) and run.report().trained_prompts > 0


def test_the_studio_says_so_first_and_remembers_a_parent_that_is_deleted(trained):
    values = with_overrides(trained.experiments.continuation(1), {"data.split_seed": 1, "evaluation.prompts": 0})
    planned = trained.submissions.plan(values, 1, {})
    assert "They are left out" in " ".join(planned.warnings)
    seen = {example.prompt_key for example in load_run_data(trained.run_folder(1)).split.train}
    for name in ("history.json", "start_history.json"):  # As in a run of an earlier release.
        (trained.run_folder(1).path / name).unlink()
    (child,) = trained.submissions.submit(planned)
    trained.experiments.delete(1)
    assert trained.experiments.wait(child, 200).status == "finished"
    held_out = {result.prompt for result in trained.run_folder(child).held_out()}
    assert held_out and held_out.isdisjoint(seen)
    assert trained.results.report(child)["trained_prompts"] == 24 - len(held_out) > 0


def test_a_run_that_began_with_trained_prompts_under_an_earlier_release_resumes_without_them(train_config, tmp_path):
    files = {"train": write_csv(tmp_path / "t.csv", ROWS[:20]), "validation": write_csv(tmp_path / "v.csv", ROWS[15:])}
    settings = train_config({"data": {name: str(path) for name, path in files.items()}, "evaluation.max_examples": 30})
    run = train(with_overrides(settings, {"evaluation.skip_trained": False}), tmp_path / "run")
    run.config_file.write_text(run.config_file.read_text().replace("  skip_trained: false\n", ""))
    assert run.report().trained_prompts == 0 and len(load_run_data(run).split.validation) == 40
    train(settings, run.path, resume=True)
    assert run.report().trained_prompts == 5 and min(result.rows[0] for result in run.held_out()) > 6


@pytest.mark.parametrize(("objective", "rates"), [("dpo", [2e-4, 2.5e-5]), ("cpo", [5e-4, 5e-4])])
def test_a_continued_run_with_no_nll_loss_takes_a_lower_default_rate(lineage, config, objective, rates):
    first = load_config(config({"objective": objective, "training.learning_rate": None}))
    continued = load_config(first, [f"model.adapter={lineage[0].weights_folder()}"])
    assert [with_learning_rate(each, 135e6).learning_rate for each in (first, continued)] == rates
