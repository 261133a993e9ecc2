"""Runs a search: it keeps trials queued within the budget, prunes them, and has the winner confirmed.

It computes nothing, and may be killed at any point. search.json and the trials' own folders say where to go on.
"""

import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import TYPE_CHECKING

from llm_studio.data.dataset_files import read_examples
from llm_studio.errors import InputError, NotFoundError, RunError
from llm_studio.inference.prompts import PromptSet
from llm_studio.records.job_log import log
from llm_studio.records.progress import Outcome, Progress
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.search import Trial
from llm_studio.reports.scores import score_run
from llm_studio.search.confirmation import describe_result, read_confirmation, without_comparison
from llm_studio.search.study import find_harmed_leader, find_winner, should_prune, suggest_trial
from llm_studio.settings.config import with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.settings.search import MAX_TRIALS
from llm_studio.studio.descriptions import Experiment, Job

if TYPE_CHECKING:
    from llm_studio.studio import Studio

_POLL_SECONDS = 0.25
_MAX_FAILURES_IN_A_ROW = 10  # Then the cause is not in their settings.
_MAX_BACKOFF_SECONDS = 120
_OUT_OF_TIME, _PRUNED = "The time was up.", "It was in the worse half after a third of its steps."
_NOT_CONFIRMED = "Trial {} leads, but other work had the device until the time was up. Resume the search to confirm it."
_MODELS_IN_CONFIRMATION = 4  # The winner, the default, the starting model for the harms, and one to spare.


class SearchRunner:
    def __init__(self, studio: "Studio", search_id: int) -> None:
        self._studio, self._trials, self._id = studio, studio.trials, search_id
        self._folder = studio.searches.folder(search_id)
        self._plan, self._state = self._folder.plan(studio.home), self._folder.state()
        self._config = load_config(with_overrides(self._plan.values(), {"data.train": "any"}))
        self._data = studio.submissions.stored(self._plan.dataset_id)
        self._deadline = self._plan.search.deadline(self._state.started_at)
        self._slots = self._plan.search.parallel or self._trials.count_slots(self._config)
        # Those that were stopped with the search. Any that is stopped later was stopped by a user, and stays so.
        experiments = self._trials.of_search(search_id).values()
        self._to_resume = {each.id for each in experiments if each.status == "stopped" or each.progress.get("stopping")}
        self._freed: set[int] = set()
        self._failures, self._is_exhausted = 0, False
        self._next_start = 0.0  # After failures in a row it waits, in case their cause passes.

    def run(self) -> Outcome:
        while self._state.best_trial is None and self._advance():
            self._trials.keep_queue_running()
            time.sleep(_POLL_SECONDS)
        if not any(trial.state == "complete" for trial in self._state.trials):
            raise RunError(_explain_no_result(self._state.trials[0]))
        harmed = find_harmed_leader(self._list_with_weights())
        self._save(harmed_trial=harmed.number if harmed else None)
        if (winner := self._find_winner()) and not self._confirm(winner):
            return Outcome(status="stopped", message=_NOT_CONFIRMED.format(winner.number))
        self._save(summary=describe_result(self._state))
        self._free_losers()
        return Outcome(status="finished", message=self._state.summary)

    def _advance(self) -> bool:
        """Follows the running trials and starts new ones. Returns whether there is more to do."""
        for trial in self._list_running():
            self._follow(trial)
        self._free_losers()
        while len(self._list_running()) < self._slots and self._may_start() and time.monotonic() >= self._next_start:
            if new := suggest_trial(self._plan.space, self._state.trials, self._config.training.seed):
                self._update(new)
                self._follow(new)
            self._is_exhausted = new is None
        self._report_progress()
        return bool(self._list_running()) or self._may_start()

    def _follow(self, trial: Trial) -> None:
        try:
            experiment = self._studio.experiments.get(trial.experiment_id or self._submit(trial))
            trial = trial.with_changes(experiment_id=experiment.id)
            if self._is_out_of_time(trial) and experiment.active:
                self._trials.stop(experiment.id, _OUT_OF_TIME)
                self._end(trial, "pruned", _OUT_OF_TIME)
            elif not experiment.active:
                self._settle(trial, experiment)
        except (InputError, RunError) as error:  # Its settings do not go together, or a user has deleted it.
            self._end(self._state.trials[trial.number - 1], "failed", str(error))

    def _submit(self, trial: Trial) -> int:
        """Queues the trial's experiment, unless a kill came between that and its record."""
        unrecorded = self._trials.of_search(self._id).keys() - {each.experiment_id for each in self._state.trials}
        experiment_id = min(unrecorded, default=None) or self._trials.submit(self._id, self._plan, self._data, trial)
        self._update(trial.with_changes(experiment_id=experiment_id))
        log.info("Trial %d is experiment %d: %s", trial.number, experiment_id, trial.settings)
        return experiment_id

    def _settle(self, trial: Trial, experiment: Experiment) -> None:
        """Decides on a trial whose job has ended."""
        run, was_stopped_with_search = RunFolder(experiment.folder), experiment.id in self._to_resume
        self._to_resume.discard(experiment.id)
        if run.answers_file.exists() and run.metrics_file.exists():
            answering = run.answers_file.stat().st_mtime - run.metrics_file.stat().st_mtime
            trial = trial.with_changes(
                training_seconds=run.training_seconds() or 0, answering_seconds=max(0, answering)
            )
        if experiment.status == "failed":
            self._end(trial, "failed", experiment.message)
        elif experiment.status == "finished":
            self._trials.clear_pause(experiment.id)
            result = score_run(run, self._config)
            self._end(trial.with_changes(result=result), "complete" if result else "failed", experiment.message)
        elif self._is_out_of_time(trial):
            self._end(trial, "pruned", _OUT_OF_TIME)
        elif (outcome := run.outcome()) and outcome.is_paused and run.config().training.pause_at:
            self._update(trial := trial.with_changes(at_pause=score_run(run, self._config)))
            if should_prune(self._plan.space, self._state.trials, trial):
                self._end(trial, "pruned", _PRUNED)
            else:
                self._trials.clear_pause(experiment.id)
                self._trials.resume(experiment.id)
        elif was_stopped_with_search:
            self._trials.resume(experiment.id)
        else:
            self._end(trial, "pruned", "A user stopped it.")

    def _end(self, trial: Trial, state: str, message: str) -> None:
        seconds = (datetime.now(UTC) - self._state.started_at).total_seconds()
        self._update(trial.with_changes(state=state, message=message, seconds=seconds))
        self._failures = self._failures + 1 if state == "failed" else 0
        self._next_start = time.monotonic() + min(2 ** max(0, self._failures - 1) - 1, _MAX_BACKOFF_SECONDS)
        log.info("Trial %d: %s, with the score %s. %s", trial.number, state, trial.score, message)

    def _may_start(self) -> bool:
        trials, limit = self._state.trials, self._plan.search.trials or MAX_TRIALS
        if self._is_exhausted or len(trials) >= limit or self._failures >= _MAX_FAILURES_IN_A_ROW:
            return False
        if not (trials and self._deadline):
            return True
        shortest = min(
            (each.training_seconds + 2 * each.answering_seconds for each in trials if each.result), default=0
        )
        return datetime.now(UTC) + timedelta(seconds=shortest) + self._estimate_confirmation() < self._deadline

    def _is_out_of_time(self, trial: Trial) -> bool:
        """The default settings may use the time of the confirmation too, since that is of no use without them."""
        if self._deadline is None:
            return False
        return datetime.now(UTC) >= self._deadline - (
            self._estimate_confirmation() if trial.number > 1 else timedelta()
        )

    def _estimate_confirmation(self) -> timedelta:
        """Scales the usual time that a trial took from its last step to its result."""
        seconds = median([trial.answering_seconds for trial in self._state.trials if trial.answering_seconds] or [0])
        factor = _MODELS_IN_CONFIRMATION * max(1, self._plan.confirmation_prompts / self._plan.selection_prompts)
        return timedelta(seconds=seconds * factor)

    def _confirm(self, winner: Trial) -> bool:
        """Returns False if the time was up before the evaluation could start."""
        assert winner.experiment_id is not None
        run, default = self._studio.run_folder(winner.experiment_id), self._state.trials[0]
        self._save(best_trial=winner.number, best=os.path.relpath(run.path, self._folder.path))
        self._trials.make_listed(winner.experiment_id)
        self._folder.write_progress(Progress(phase="confirming"))
        against = default.experiment_id if winner.number > 1 and self._has_weights(default) else None
        job = self._start_evaluation(winner.experiment_id, against)
        deadline = self._deadline if self._deadline and datetime.now(UTC) < self._deadline else None
        while deadline and self._studio.jobs.get(job.id).status == "queued":
            if datetime.now(UTC) >= deadline:
                return False
            self._trials.keep_queue_running()
            time.sleep(_POLL_SECONDS)
        job = self._studio.jobs.wait(job.id)
        if job.status != "finished":
            raise RunError(f"The winner could not be confirmed. {job.message} Resume the search to try again.")
        result = read_confirmation(self._studio.evaluations.folder(job.id), self._config)
        self._save(confirmation=result if against else without_comparison(result, is_default=winner.number == 1))
        return True

    def _start_evaluation(self, winner_id: int, against: int | None) -> Job:
        with suppress(NotFoundError):
            if self._state.evaluation_id:
                if (job := self._studio.jobs.get(self._state.evaluation_id)).status in ("stopped", "failed"):
                    self._studio.evaluations.resume(job.id)
                return job
        settings = self._config.model_dump(include={"generation", "judge", "rules"})
        settings["evaluation"] = self._config.evaluation.model_dump(include={"length_is_wanted", "group_by"})
        settings["evaluation"]["prompts"] = self._plan.confirmation_prompts
        settings["hardware"] = self._studio.run_folder(winner_id).local_device().model_dump()
        prompts = PromptSet("prompts that no trial answered", read_examples(self._folder.confirmation_file))
        job = self._studio.evaluations.start(winner_id, prompts, against=against, settings=settings)
        self._save(evaluation_id=job.id)
        return job

    def _find_winner(self) -> Trial | None:
        return find_winner(self._list_with_weights())

    def _list_with_weights(self) -> list[Trial]:
        return [trial for trial in self._state.trials if self._has_weights(trial)]

    def _has_weights(self, trial: Trial) -> bool:
        """Returns whether the trial is complete, and neither freed nor deleted."""
        with suppress(InputError):
            if trial.result and trial.experiment_id and trial.experiment_id not in self._freed:
                return self._studio.run_folder(trial.experiment_id).weights_folder() is not None
        return False

    def _free_losers(self) -> None:
        """Keeps the weights of the default settings, of the leader, and of a harmed trial that scores above it."""
        trials = self._list_with_weights()
        kept = {1, *(trial.number for trial in (find_winner(trials), find_harmed_leader(trials)) if trial)}
        for trial in self._state.trials:
            is_loser = trial.state != "running" and trial.number not in kept
            if is_loser and (key := trial.experiment_id) and key not in self._freed and self._trials.free_weights(key):
                self._freed.add(key)

    def _report_progress(self) -> None:
        ended, limit = len(self._state.trials) - len(self._list_running()), self._plan.search.trials
        shares = [ended / limit if limit else 0]
        if self._deadline and self._deadline > (started_at := self._state.started_at):
            shares.append((datetime.now(UTC) - started_at) / (self._deadline - started_at))
        self._folder.write_progress(Progress(phase="searching", share=min(1, max(shares))))

    def _list_running(self) -> list[Trial]:
        return [trial for trial in self._state.trials if trial.state == "running"]

    def _update(self, trial: Trial) -> None:
        trials = self._state.trials
        self._save(trials=[*trials[: trial.number - 1], trial, *trials[trial.number :]])

    def _save(self, **changes: object) -> None:
        self._state = self._state.with_changes(**changes)
        self._state.write(self._folder.state_file)


def _explain_no_result(default: Trial) -> str:
    if default.message != _OUT_OF_TIME:
        return f"No trial completed. The first: {default.message}"
    return (
        f"The time was up before any trial completed. Search again with more time, or resume experiment "
        f"{default.experiment_id}, which has the default settings."
    )
