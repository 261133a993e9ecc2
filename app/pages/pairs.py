"""The page of one set of pairs: the job's progress, the pairs so far, and the next step."""

from h2o_wave import FormCard, ui

from llm_studio.pairing.plan import endpoint_notices
from llm_studio.records.pairs import GenerationCounts
from llm_studio.studio.descriptions import Dataset, Job
from llm_studio.studio.votes import LinkTarget
from llm_studio.utils.wording import comma_list, pluralize

from ..formatting import KEPT_IN_TRASH, format_duration
from ..widgets.html import (
    action,
    banner,
    button_link,
    button_row,
    card,
    html,
    joined,
    link,
    markup,
    muted,
    notice,
    status_tag,
    title,
)
from ..widgets.jobs import JobActionsMixin, job_status, stop_button
from ..widgets.page import Cards, PageContext
from ..widgets.pair_pool_page import PairPoolPage


class PairsPage(PairPoolPage, JobActionsMixin):
    def __init__(self, context: PageContext, job_id: str) -> None:
        super().__init__(context)
        self.id, self.target = int(job_id), LinkTarget(kind="pairs", id=int(job_id))
        self.folder = self.studio.pairs.folder(self.id)
        self.plan = self.folder.plan()
        self.title = self.plan.title

    def render(self) -> Cards:
        job, counts = self.studio.jobs.get(self.id), self.folder.counts()
        self.poll_seconds = 0.5 if job.active else 2.0
        is_trial = job.status == "finished" and counts.prompts < counts.all_prompts and not self.plan.then
        status = joined([job_status(job), self._follow_up_status(job)])
        download = self.download_button("Download", f"pairs/{self.id}/download", "download")
        primary = not (job.active or is_trial or self.plan.then)
        return {
            "header": self._header(job, counts),
            "state": card("top", markup(status, name="status")) if status else None,
            "trial": self._trial_card(counts) if is_trial else None,
            **(self.pool_cards(counts, download, primary=primary) if counts.prompts else {}),
        }

    def save_dataset(self) -> Dataset:
        return self.studio.pairs.save(self.id)

    def on_resume(self) -> None:
        self.studio.pairs.resume(self.id)

    def can_reveal(self, key: str) -> bool:
        return bool(self.plan.dataset_id)

    def on_setting(self, key: str) -> None:
        self.redirect, self.setting_for_next_page = f"pairs/{self.id}/again", key

    def on_rest(self) -> None:
        counts = self.folder.counts()
        warnings = endpoint_notices(self.plan, counts.all_prompts - counts.prompts)
        self.confirm_start(warnings, self.on_resume)

    def on_delete(self) -> None:
        def delete() -> None:
            self.studio.jobs.delete(self.id)
            self.redirect = "pairs"

        warning = "Their answers, judgements, votes and links go with them. Datasets that were saved from them stay."
        self.confirm(f"Delete the pairs of job {self.id}?", f"{warning} {KEPT_IN_TRASH}", "Delete", delete)

    def _header(self, job: Job, counts: GenerationCounts) -> FormCard:
        judge = self.plan.config.judge
        subtitle = f"Written by {comma_list(writer.name for writer in self.plan.writers)}"
        subtitle += "." if judge.kind == "none" else f", and judged by {judge.title}."
        actions = [link("Log", f"job/{job.id}"), action("Delete", "delete")]
        buttons = []
        if job.active:
            buttons.append(stop_button(job))
        elif job.status != "finished":
            buttons.append(ui.button("resume", "Resume", primary=job.status == "stopped"))
        elif counts.has_retryable_requests and counts.prompts == counts.all_prompts and not self.plan.then:
            buttons.append(ui.button("resume", "Send the failed requests again"))
        if self.plan.dataset_id and not job.active:
            buttons.append(ui.button(f"#pairs/{job.id}/again", "Change the settings"))
        heading = html("{} {}", self.title, status_tag(job.status))
        return card("top", title(heading, html("{} &nbsp; {}", subtitle, joined(actions))), button_row(*buttons))

    def _trial_card(self, counts: GenerationCounts) -> FormCard:
        summary, trial = self.get_summary(counts)[0], f"This trial on {pluralize(counts.prompts, 'prompt')}"
        if not (summary.pairs or summary.waiting or summary.validation_pairs):
            change = button_link("Change the settings", f"pairs/{self.id}/again") if self.plan.dataset_id else ""
            return card("top", banner(f"{trial} made no pairs. The reasons are below.", change))
        estimate = f"will take about {format_duration(summary.seconds_left)}" if summary.seconds_left else "remain"
        message = f"{trial} is ready to read. The other {counts.all_prompts - counts.prompts:,} {estimate}."
        return card("top", banner(message, action("Make the rest", "rest", "button"), "info"))

    def _follow_up_status(self, job: Job) -> str:
        if not self.plan.then:
            return ""
        if experiment_id := self.studio.pairs.follow_up_experiment(self.id):
            experiment = link(f"experiment {experiment_id}", f"experiment/{experiment_id}")
            return notice(html("Training on these pairs is {}.", experiment))
        follow_up_id = self.studio.pairs.follow_up_job(self.id)
        follow_up = self.studio.jobs.get(follow_up_id) if follow_up_id else None
        if follow_up and follow_up.status in ("failed", "stopped"):
            return notice(f"Training could not be queued. {follow_up.message}", "error")
        is_coming = job.status != "finished" or (follow_up and follow_up.active)
        return muted("Training starts by itself once the pairs are made.") if is_coming else ""
