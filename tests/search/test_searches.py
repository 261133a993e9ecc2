import json
from datetime import timedelta

import psutil
import pytest
import yaml

from llm_studio import InputError, Studio
from llm_studio.jobs.devices import choose_to_preempt
from llm_studio.models.hardware import Gpu
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.search import Score
from llm_studio.records.specs import ResourceRequest
from llm_studio.records.verification import load_verification
from llm_studio.settings.config import with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.utils.files import read_json
from tests.support.engine import losses
from tests.support.processes import cli, job_folder, until
from tests.support.stand_ins import StandIn

GPUS = [Gpu(index, name, "card", 2**34) for index, name in enumerate("abcd")]


class Listener(StandIn):
    """A webhook that fails its first call."""

    def __init__(self):
        self.messages = []

    def reply(self, method, path, headers, body):
        self.messages.append((path, json.loads(body)))
        return (200 if self.messages[1:] else 503), {}, {}


def test_a_search_outlasts_a_kill_and_a_failed_trial_frees_the_losers_and_confirms_its_winner(
    trained, config, tmp_path
):
    search = {"trials": 4, "space": {"training.learning_rate": [1e-8, 0.01, 1e30]}}
    values = config(
        {
            "name": "<!channel> night",
            "objective": "sft",
            "training.learning_rate": 1e-7,
            "data.validation_fraction": 0.5,
            "search": search,
        }
    )
    (file := tmp_path / "search.yaml").write_text(yaml.safe_dump(values))
    with Listener() as listener:
        trained.webhook.set(f"{listener.url}/hooks/secret-part", minutes=0)
        search_id = trained.searches.start(file).id
        until(lambda: trained.searches.result(search_id)["trials"][1:], pause=0.2)
        psutil.Process(job_folder(trained, search_id).pid()).kill()
        result = trained.searches.wait(search_id, 300)
        until(lambda: not trained.jobs.list())
    by_rate = {trial["settings"]["training.learning_rate"]: trial for trial in result["trials"]}
    assert result["status"] == "finished" and trained.jobs.get(search_id).restarts == 1
    assert {rate: trial["state"] for rate, trial in by_rate.items()} == {
        1e-7: "complete",
        1e-8: "pruned",
        0.01: "complete",
        1e30: "failed",
    }
    assert result["trials"][0] is by_rate[1e-7] and result["experiment_id"] == by_rate[0.01]["experiment_id"]
    runs = {rate: trained.run_folder(trial["experiment_id"]) for rate, trial in by_rate.items()}
    assert [rate for rate in sorted(runs) if runs[rate].weights_folder() or runs[rate].checkpoints.exists()] == [
        1e-7,
        0.01,
    ]
    assert [len(losses(runs[rate])) for rate in (1e-8, 0.01)] == [1, 3] and runs[
        0.01
    ].config().training.pause_at is None
    assert [each.id for each in trained.experiments.list()] == [result["experiment_id"], 1]
    confirmed = trained.evaluations.answers(result["evaluation_id"])
    assert len(confirmed) == result["confirmation"]["prompts"] == 20
    assert {each["key"] for each in confirmed}.isdisjoint(each.key for run in runs.values() for each in run.answers())
    assert result["confirmation"]["best"] > result["confirmation"]["default"]
    path, announced = next(each for each in listener.messages if each[1]["job"]["kind"] == "search")
    assert (
        announced["text"].startswith("&lt;!channel&gt; night (admin): finished. Trial") and path == "/hooks/secret-part"
    )
    assert sorted(message["job"]["kind"] for _, message in listener.messages) == ["evaluate", "evaluate", "search"]
    holders = [path.name for path in trained.home.rglob("*") if path.is_file() and b"secret-part" in path.read_bytes()]
    assert holders == ["webhook.secret"]
    trained.jobs.delete(search_id)
    assert len(trained.experiments.list(include_unlisted=True)) == 2
    trained.trash.restore(f"job-{search_id}")
    assert trained.searches.result(search_id) == result and len(trained.trials.of_search(search_id)) == 3


def test_the_command_leaves_the_result_and_the_winners_run_folder(studio, config, tmp_path):
    values = config(
        {"training.max_steps": 1, "rules": [{"name": "Calm", "never_matches": "Calm down"}], "evaluation.prompts": 2}
    )
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(values | {"search": {"hours": 1}}))
    assert "llm-studio search" in cli("train", file, status=2).stderr
    arguments = ("search", file, "--output", tmp_path / "out", "--set", "search.space.training.max_steps=[1]")
    printed = cli(*arguments)
    assert "No trial did better than the default" in printed.stdout and "a verdict needs 20" in printed.stderr
    result = read_json(tmp_path / "out/search.json")
    assert [(trial["settings"], trial["score"], trial["state"]) for trial in result["trials"]] == [
        ({"training.max_steps": 1}, 1, "complete")
    ]
    assert [result["confirmation"][key] for key in ("prompts", "best", "default")] == [4, 1, 1]
    best = RunFolder(tmp_path / "out" / result["best"])
    assert load_verification(best.require_weights()).passed and best.config().data.train.startswith(str(studio.home))
    assert "--resume" in cli(*arguments, status=2).stderr and cli(*arguments, "--resume").stdout == printed.stdout


def test_a_trial_gives_way_stops_with_its_search_and_is_ended_when_the_time_is_up(studio, config, train_config):
    def wait_for_step(least):
        return until(
            lambda: (step := studio.experiments.get(trial_id).progress.get("step", 0)) > least and step, pause=0.1
        )

    search_id = studio.searches.start(config({"training.max_steps": 100_000, "search.hours": 1})).id
    (trial_id,) = until(lambda: studio.trials.of_search(search_id))
    step = wait_for_step(1)
    colleagues = studio.experiments.wait(studio.experiments.submit(train_config({"training.max_steps": 1})).id, 200)
    assert colleagues.status == "finished"
    until(lambda: "Resuming after step" in studio.run_folder(trial_id).log_tail())
    wait_for_step(step)
    studio.jobs.cancel(search_id)
    assert studio.experiments.wait(trial_id, 200).status == "stopped" and studio.experiments.get(trial_id).restarts == 0
    folder = studio.searches.folder(search_id)
    started_at = studio.jobs.get(search_id).ended_at - timedelta(seconds=3598)
    folder.state().with_changes(started_at=started_at).write(folder.state_file)
    studio.searches.resume(search_id)
    result = studio.searches.wait(search_id, 200)
    assert result["message"].startswith("The time was up before any trial completed.") and not studio.jobs.list()


def test_only_the_trials_whose_gpus_are_needed_give_way():
    trials = [["a"], ["b"], ["c"]]
    assert choose_to_preempt([ResourceRequest()], ["d"], trials, GPUS) == [2]
    assert choose_to_preempt([ResourceRequest(gpus=[0])], ["d"], trials, GPUS) == [0]
    assert choose_to_preempt([ResourceRequest(processes=3)], [], trials, GPUS) == [1, 2]
    assert choose_to_preempt([ResourceRequest(processes=4)], ["d"], trials, GPUS) == []  # It must wait anyway.


def test_a_search_takes_every_gpu_and_refuses_what_would_spoil_its_measure(trained, config):
    on_gpus = [load_config(config({"hardware": {"processes": count}})) for count in (1, 2)]
    assert list(map(Studio(trained.home, gpus=lambda: GPUS).trials.count_slots, on_gpus)) == [4, 2]
    values = {key: value for key, value in config().items() if key != "data"}
    plan = trained.searches.plan(values, 1).plan
    assert plan.space.dimensions["objective.name"] == ["dpo", "ipo", "cpo", "simpo", "orpo"]
    assert (plan.settings["data"], plan.selection_prompts, plan.confirmation_prompts) == (
        {"validation_fraction": 0.3},
        12,
        12,
    )
    for key, value in (("evaluation.keep_best", True), ("objective", "reward"), ("data.validation_fraction", 0)):
        with pytest.raises(InputError, match=r"confirm|answers"):
            trained.searches.plan(with_overrides(values, {key: value}), 1)


def test_a_confirmation_that_waits_is_given_up_at_the_deadline_and_ends_with_its_search(trained, config, train_config):
    search_id = trained.searches.start(config({"training.max_steps": 100_000, "search.hours": 1})).id
    until(lambda: trained.trials.of_search(search_id))
    colleagues = trained.experiments.submit(train_config({"training.max_steps": 100_000}))
    trained.jobs.cancel(search_id)
    folder, won = trained.searches.folder(search_id), {"state": "complete", "result": Score(value=0.5)}
    trial = folder.state().trials[0].with_changes(experiment_id=1, **won)
    started_at = trained.jobs.get(search_id).ended_at - timedelta(seconds=3590)
    folder.state().with_changes(trials=[trial], best_trial=1, started_at=started_at).write(folder.state_file)
    trained.searches.resume(search_id)
    result = trained.searches.wait(search_id, 200)
    assert result["status"] == trained.jobs.get(result["evaluation_id"]).status == "stopped"
    assert "Resume the search to confirm it" in result["message"] and trained.experiments.get(colleagues.id).active
