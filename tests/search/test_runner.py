"""The search's loop, run in this process so that a fault can be put at an exact point."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from llm_studio import RunError, Studio
from llm_studio.records.search import Trial
from llm_studio.records.specs import JOB_FILE
from llm_studio.store.layout import ENTRY_FILE
from llm_studio.studio import search_runner
from llm_studio.studio.search_runner import SearchRunner
from llm_studio.studio.trials import Trials

ONLY_THE_DEFAULT = {"training.max_steps": 3, "search": {"trials": 2, "space": {"training.max_steps": [3]}}}


def add_search(studio, settings):
    """Returns the id of a search that has no worker."""
    studio.jobs.cancel(search_id := studio.searches.start(settings).id)
    return search_id


def test_failures_in_a_row_are_tried_ever_later_and_ten_end_the_search(studio, config, held_queue, monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    def fail(*_):
        tried_at.append(clock.now)
        raise RunError("The Hub does not answer.")

    clock, tried_at = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=sleep), []
    monkeypatch.setattr(search_runner, "time", clock)
    monkeypatch.setattr(search_runner, "_POLL_SECONDS", 1)
    monkeypatch.setattr(Trials, "submit", fail)
    with pytest.raises(RunError, match="The first: The Hub does not answer"):
        SearchRunner(studio, add_search(studio, config({"search.trials": 50}))).run()
    assert tried_at == [0, 0, 1, 4, 11, 26, 57, 120, 240, 360]


def test_a_trial_that_a_user_stops_as_it_waits_to_go_on_stays_stopped(studio, config, held_queue, monkeypatch):
    def resume_and_stop(trials, experiment_id):
        assert not resumed, "the search resumed it again"
        resumed.append(experiment_id)
        studio.experiments.submit(config({"training.max_steps": 100_000}))  # The trial waits behind it.
        resume(trials, experiment_id)
        studio.experiments.stop(experiment_id)

    resume, resumed, search_id = Trials.resume, [], add_search(studio, config(ONLY_THE_DEFAULT))
    held_queue.release()
    monkeypatch.setattr(Trials, "resume", resume_and_stop)
    with pytest.raises(RunError, match="The first: A user stopped it"):
        SearchRunner(studio, search_id).run()
    assert studio.experiments.get(*resumed).status == "stopped"


def test_a_trial_whose_folder_was_written_just_before_a_kill_is_taken_up_by_its_search(studio, config, held_queue):
    search_id = add_search(studio, config(ONLY_THE_DEFAULT))
    plan = (folder := studio.searches.folder(search_id)).plan(studio.home)
    trial = Trial(number=1, settings=plan.space.default)
    folder.state().with_changes(trials=[trial]).write(folder.state_file)
    trial_id = studio.trials.submit(search_id, plan, studio.submissions.stored(plan.dataset_id), trial)
    for name in (ENTRY_FILE, JOB_FILE):
        (studio.run_folder(trial_id).path / name).unlink()
    with closing(sqlite3.connect(studio.home / "studio.db")) as database, database:
        database.execute("DELETE FROM jobs WHERE experiment_id = ?", [trial_id])
        database.execute("DELETE FROM experiments")
    held_queue.release()
    reopened = Studio(studio.home)
    assert list(reopened.trials.of_search(search_id)) == [trial_id] and not reopened.experiments.list()
    assert SearchRunner(reopened, search_id).run().status == "finished"
    assert [each.id for each in reopened.experiments.list(include_unlisted=True)] == [trial_id]
