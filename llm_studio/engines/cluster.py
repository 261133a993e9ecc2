"""The engine that trains on a cluster. It sends a bundle, submits it, mirrors the run and brings its results back.

Each step can be repeated, and `RemoteJob` says which comes next, so a new worker goes on where a killed one was.
"""

import re
import shutil
from functools import partial
from pathlib import Path

from filelock import FileLock
from huggingface_hub import get_token

from llm_studio.bundles.contents import CONFIG_FILE, JOB_SCRIPT, RUN_FOLDER, is_hub_judge, list_bundle
from llm_studio.bundles.results import LIVE_FILES, is_result, take_metadata, take_results
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.run_history import start_history
from llm_studio.engines.batch_job import BatchJob, BatchStatus, RefusedError
from llm_studio.engines.engine import Engine
from llm_studio.engines.shell import CommandError
from llm_studio.errors import GIVE_TOKEN, InputError, RunError
from llm_studio.evaluation.conclusion import conclude_run
from llm_studio.records.clusters import RemoteJob, SavedClusters
from llm_studio.records.job_log import log
from llm_studio.records.progress import PENDING, Outcome, Progress
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import Config, DeviceSettings
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.files import default_home
from llm_studio.utils.folders import remove_folder
from llm_studio.utils.wording import comma_list, truncate

_FIRST_CONTACT_TRIES = 4
_FILES_OF_ONE_START = ("progress.json", "outcome.json")
_CHECKPOINTS = f"{RUN_FOLDER}/checkpoints/step-*.pt"
_FETCH = f'IFS= read -r token; [ -z "$token" ] || export HF_TOKEN="$token"; llm-studio fetch {CONFIG_FILE} < /dev/null'
_TOKEN_REMEDY = "log in to the Hub on the cluster, or turn on Send my Hub token in its settings"
_NO_CACHE = (
    " The node may not see the login node's model cache: export HF_HOME as a shared folder in the set-up commands."
)


class ClusterEngine(Engine):
    def __init__(self, run: RunFolder, job_class: type[BatchJob]) -> None:
        super().__init__(run)
        self._config, self._home = run.config(), default_home()
        remote = RemoteJob.load(run) or RemoteJob(
            cluster=SavedClusters.load(self._home).get(str(self._config.hardware.cluster)).settings
        )
        self._job = job_class(remote, run)
        self._job.use_latest_settings()
        self._hardware = self._job.remote.cluster.resolve_device(self._config.hardware)
        self._copy = RunFolder(run.path / ".cluster" / "live")  # Of the files that are not shown as they are.

    def train(self) -> Outcome:
        if self._job.remote.state == "idle":
            self._prepare()
            self._record(state="submitted", attempt=self._job.remote.attempt + 1)
        if self._job.remote.state == "submitted":
            try:
                outcome = self._run_attempt()
            except (OSError, InputError, RunError) as error:
                remedy = "Its job on the cluster was not ended: Resume looks for it again, and Delete cancels it."
                raise RunError(f"{explain_error(error)} {remedy}") from None
            if outcome.is_paused and (concluded := self._conclude()).status == "stopped":
                outcome = concluded
            if outcome.status != "finished":
                self.run.finish(outcome)  # First, so that no crash can start another attempt unasked.
                self._record(state="idle")
                return outcome
            self._record(state="finished", message=outcome.message)
        return self._conclude()

    def _record(self, **changes: object) -> None:
        self._job.remote = self._job.remote.with_changes(**changes).save(self.run)

    def _prepare(self) -> None:
        job, cluster = self._job, self._job.remote.cluster
        job.report(phase="copying")
        needs_torchrun = ["torchrun"] if self._hardware.world_size > 1 else []
        if missing := job.retrying(partial(job.find_missing_programs, *needs_torchrun), tries=_FIRST_CONTACT_TRIES):
            raise InputError(
                f"{cluster.name} has no {comma_list(missing)} after its set-up commands. Correct those in Settings, "
                "test the cluster, and resume."
            )
        job.retrying(job.status, tries=_FIRST_CONTACT_TRIES)
        if self.run.metadata().trained_steps and not job.retrying(partial(job.folder.has, _CHECKPOINTS)):
            raise InputError(
                f"Its checkpoints are not in {job.remote.path} on {cluster.name}. If they are lost, clone it."
            )
        self._record()
        config = self._remote_config()
        dataset = DatasetFolder(Path(config.data.train).parent)
        files = list_bundle(config, dataset, start_history(self.run), get_token())
        files[JOB_SCRIPT] = job.training_script(cluster, self._hardware, job.remote.name)
        token = (get_token() or "") if cluster.send_hub_token else ""
        fetch = partial(job.folder.run, _FETCH, with_setup=True, write_input=lambda to: to.write(f"{token}\n".encode()))
        # A sweep's runs take turns, so that a model is copied or downloaded once.
        with FileLock(self._home / f"cluster-{cluster.name}.lock"):
            log.info("Copying to %s on %s", job.remote.path, cluster.name)
            try:
                job.retrying(partial(job.folder.upload, files))
                job.report(phase="fetching")
                job.retrying(fetch)
            except CommandError as error:
                raise RunError(f"On the login node of {cluster.name}: {_explain_login_error(str(error))}") from None

    def _remote_config(self) -> Config:
        """Returns the config without a judge that needs this machine's keys or files. `_conclude` asks that one."""
        config = self._config
        revision = self.run.metadata().revision or config.model.revision
        own = {"model": config.model.model_copy(update={"revision": revision}), "hardware": self._hardware}
        judge = config.judge if is_hub_judge(config.judge) else JudgeSettings()
        return config.model_copy(update=own | {"judge": judge, "rules": self.run.latest_rules()})

    def _run_attempt(self) -> Outcome:
        job = self._job
        if not job.retrying(job.folder.has):  # It may be out of sight only, so the job is neither ended nor forgotten.
            raise RunError(f"Its folder, {job.remote.path}, was not found on {job.remote.cluster.name}.")
        try:
            job.retrying(partial(job.submit, self._hardware, gives_way=bool(self.run.metadata().search_id)))
        except RefusedError as error:
            log.info("%s", error)
            return Outcome(status="failed", message=f"{error} Correct the cluster in Settings, and resume.")
        status = job.follow(self._poll)
        job.retrying(self._mirror)
        job.local.write_progress(self._copy.progress().with_changes(phase="collecting", seconds_left=None))
        results = RunFolder(self._copy.path.with_name("results"))
        job.retrying(partial(job.folder.download, RUN_FOLDER, results.path, _comes_back))
        if results.metadata().data_hash:
            take_results(results, self.run)
            if (trackers := results.path / "trackers").is_dir():
                shutil.copytree(trackers, self.run.path / trackers.name, dirs_exist_ok=True)
        outcome = self._decide_outcome(results.outcome(), status)
        remove_folder(results.path)
        return outcome

    def _poll(self, status: BatchStatus) -> bool:
        """Shows where the run is, and passes Stop on. A fault of the cluster's file system must end neither."""
        description, is_stopping = status.description, self.run.stop_requested()
        try:
            self._mirror()
            if is_stopping:  # It is said each time, since a run that is starting clears its own request.
                self._job.folder.run(f"touch stop; touch {RUN_FOLDER}/stop 2> /dev/null || true")
        except CommandError as error:
            description += f". Its folder cannot be used: {error}"
        progress = self._copy.progress()
        if not status.is_running:  # What is left of an earlier start does not say what it does now.
            progress = Progress(phase=PENDING, step=progress.step, steps=progress.steps)
        self.run.write_progress(progress.with_changes(cluster_status=description))
        if is_stopping and self._has_nothing_to_save(progress):
            self._job.cancel()
        return is_stopping or self._copy.outcome_file.exists()

    def _has_nothing_to_save(self, progress: Progress) -> bool:
        if self.run.must_stop_at_once() or progress.phase in ("", "loading"):
            return True
        return progress.phase == PENDING and not self._job.status().is_running  # It may have started since.

    def _mirror(self) -> None:
        copies = {name: self._copy.path / name for name in ("run.json", "log.txt", *_FILES_OF_ONE_START)}
        copies |= {name: self.run.path / name for name in LIVE_FILES}
        changes = self._job.folder.mirror({f"{RUN_FOLDER}/{name}": path for name, path in copies.items()})
        for name in _FILES_OF_ONE_START:
            if changes.get(f"{RUN_FOLDER}/{name}", b"") is None:
                copies[name].unlink(missing_ok=True)
        if changes.get(f"{RUN_FOLDER}/run.json"):
            take_metadata(self._copy, self.run)
        with self.run.log.open("ab") as file:
            file.write(changes.get(f"{RUN_FOLDER}/log.txt") or b"")

    def _decide_outcome(self, own: Outcome | None, status: BatchStatus) -> Outcome:
        """Returns how the attempt ended. The run's own outcome is the truth, unless the scheduler cut it short."""
        if own and (own.status == "finished" or own.is_paused):
            return own
        if self.run.stop_requested():
            unsaved = Outcome(status="stopped", message=self.run.describe_resume_point())
            return own if own and own.status == "stopped" else unsaved
        output = self._job.retrying(self._job.read_log)
        log.info("The job's output on the cluster ends:\n%s", output[-6000:])
        if own and own.status == "failed" and not status.was_killed:
            message = own.message
        else:
            errors = [*re.findall("^Error: .*", output, re.MULTILINE), *self._job.find_own_errors(output)]
            lines = list(dict.fromkeys(errors))[:4] or output.splitlines()[1:][-3:]
            message = f"{status.description}. {truncate(' '.join(lines), 900)}"
        return Outcome(status="failed", message=message.strip() + (_NO_CACHE if "HF_HUB_OFFLINE" in message else ""))

    def _conclude(self) -> Outcome:
        """Draws the conclusion again here, with the user's own rules and votes, and the judge that stayed here."""
        config, message = self._config, self._job.remote.message
        if not ((report := self.run.report()) and report.answers):
            return Outcome(status="finished", message=message)
        self._job.report(phase="judging", share=0.0)
        if is_hub_judge(config.judge):
            config = config.model_copy(update={"judge": JudgeSettings()})
        outcome = conclude_run(self.run, config, DeviceSettings(device="cpu"))  # The queue gave this job no GPU.
        return outcome.with_changes(message=f"{message} {outcome.message}".strip())


def _comes_back(name: str) -> bool:
    return is_result(name) or bool(re.fullmatch(r"trackers(/\w[\w.-]*)+", name))


def _explain_login_error(words: str) -> str:
    if "No such command 'fetch'" in words or "Unknown setting" in words:
        return f"Its llm-studio is of another version. Install this one there. It said: {words}"
    return words.replace(GIVE_TOKEN, _TOKEN_REMEDY).rpartition("Error: ")[2]
