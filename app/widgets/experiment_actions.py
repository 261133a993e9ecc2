"""The actions on an experiment, which its own page and the list of experiments both offer."""

from collections.abc import Callable
from functools import partial

from llm_studio.export.formats import FORMATS
from llm_studio.studio.submissions import PlannedExperiments

from ..formatting import KEPT_IN_TRASH
from .html import html, link
from .jobs import JobActionsMixin


class ExperimentActionsMixin(JobActionsMixin):
    nav_item = "experiments"

    def start_experiments(
        self, submission: PlannedExperiments, note: str = "", after: Callable[[], None] = lambda: None
    ) -> None:
        def queue() -> None:
            queued = self.studio.submissions.submit(submission)
            after()
            self.redirect = f"experiment/{queued[0]}/charts" if len(queued) == 1 else "experiments"

        self.confirm_start(submission.warnings, queue, note)

    def on_stop(self, experiment_id: str) -> None:
        self.studio.experiments.stop(int(experiment_id))

    def on_resume(self, experiment_id: str) -> None:
        resume = partial(self.studio.experiments.resume, int(experiment_id))
        run, jobs = self.studio.run_folder(int(experiment_id)), self.studio.jobs.list()
        has_jobs = any(
            job.experiment_id == int(experiment_id) and job.kind not in ("train", "strength") for job in jobs
        )
        if has_jobs or any(format.folder(run).is_dir() for format in FORMATS.values()):
            warning = "New weights replace its own, so its merged and GGUF models go, and its other jobs are ended."
            self.confirm(f"Resume experiment #{int(experiment_id)}?", warning, "Resume", resume)
        else:
            resume()

    def on_rename(self, experiment_id: str) -> None:
        experiment = self.studio.experiments.get(int(experiment_id))
        rename = partial(self.studio.experiments.rename, experiment.id)
        self.prompt_for_name(f"experiment #{experiment.id}", experiment.name, rename)

    def on_delete(self, experiment_id: str) -> None:
        experiment = self.studio.experiments.get(int(experiment_id))
        self.studio.aliases.require_unused(experiment.id, "deleted")
        outcome = "stopped and deleted" if experiment.active else "deleted"
        body = html("<b>{}</b> will be {}, with its weights and results. ", experiment.name, outcome)
        if lost := ", ".join(self.studio.experiments.describe_dependents(experiment.id)):
            body += html("Deleted with it: {}. ", lost)
        body += html("{}", KEPT_IN_TRASH)
        if "chat vote" in lost:
            body += html(
                " To keep the chat's votes, {} first.", link("save them as a dataset", f"votes/{experiment.id}")
            )
        self.confirm(f"Delete experiment #{experiment.id}?", body, "Delete", lambda: self.delete(experiment.id))

    def delete(self, experiment_id: int) -> None:
        self.studio.experiments.delete(experiment_id)
