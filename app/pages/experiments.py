"""The page that lists the experiments."""

from h2o_wave import FormCard, ui

from llm_studio.errors import InputError
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.descriptions import Experiment, Job
from llm_studio.studio.permissions import may_change
from llm_studio.utils.wording import truncate

from ..formatting import display_status, format_conclusion, format_status, progress_fraction
from ..widgets.dataset_page import filter_trainable, get_next_step
from ..widgets.experiment_actions import ExperimentActionsMixin
from ..widgets.html import (
    action,
    card,
    checkbox,
    chip,
    details,
    empty_state,
    html,
    joined,
    link,
    list_table,
    muted,
    nowrap,
    pager,
    progress_bar,
    small,
    status_tag,
    tag,
    timestamp,
    title,
    with_caption,
)
from ..widgets.jobs import job_status_cell
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards, PageContext
from ..widgets.setting_labels import link_settings

_PAGE_SIZE, _RECENT_SEARCHES = 20, 3
_STATUSES = ("all", "running", "queued", "finished", "stopped", "failed")


class ExperimentsPage(OwnerFilterMixin, ExperimentActionsMixin):
    title, poll_seconds = "Experiments", 1.0

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.status = "all"
        self.selected: set[int] = set()

    def render(self) -> Cards:
        experiments, import_run = self.studio.experiments, ui.button("#import-run", "Import a run")
        owners, searches = self.owner_filter(), self._searches_card()
        if not (experiments.count() or searches):
            start = link("Start with a table, or the example", "add")
            if datasets := self.studio.datasets.list():
                start = link("Set up the first one", get_next_step(datasets[0])[1])
            placeholder = empty_state("No experiments yet", start)
            controls = card("top", title("Experiments"), ui.buttons([import_run]))
            return {"controls": controls, "experiments": card("top", placeholder)}
        search, status = self.get_text("search").strip(), None if self.status == "all" else self.status
        total = experiments.count(search=search, status=status, owner=self.owner)
        self.offset = min(self.offset, max(0, total - 1) // _PAGE_SIZE * _PAGE_SIZE)
        waiting = [job for job in self.studio.jobs.list() if job.place]
        runs = experiments.list(search=search, status=status, owner=self.owner, offset=self.offset, limit=_PAGE_SIZE)
        header = ["", "Name", "Status", "Conclusion", "Queued", ""]
        runs_table = list_table(header, (self._row(run, waiting) for run in runs), [run.id for run in runs])
        compare = ui.button("compare", "Compare selected", primary=len(self.selected) > 1)
        newest = filter_trainable(self.studio.datasets.list())[:1]
        new = [ui.button(f"#new/{dataset.id}", "New experiment", primary=len(self.selected) < 2) for dataset in newest]
        filters = joined(chip(name.capitalize(), f"status:{name}", name == self.status) for name in _STATUSES)
        body = empty_state("Nothing matches", "Change the search or the filter. A search's winner is listed here.")
        if total:
            body = html('<div class="runs">{}</div>', runs_table) + pager(self.offset, _PAGE_SIZE, total)
        toolbar = ui.inline(
            [self.search_box("Name or notes"), ui.buttons([compare, import_run, *new])], justify="between"
        )
        return {
            "controls": card("top", title("Experiments"), toolbar),
            "searches": searches,
            "experiments": card("top", joined([filters, owners], " &nbsp; "), body),
        }

    def on_status(self, status: str) -> None:
        self.status, self.offset = status, 0

    def on_select(self, experiment_id: str) -> None:
        self.selected ^= {int(experiment_id)}

    def on_compare(self) -> None:
        if len(self.selected) < 2:
            raise InputError("Tick two experiments or more to compare them.")
        self.redirect = f"compare/{','.join(map(str, sorted(self.selected)))}"

    def on_move(self, argument: str) -> None:
        self.studio.experiments.move(*map(int, argument.split(",")))

    def delete(self, experiment_id: int) -> None:
        super().delete(experiment_id)
        self.selected.discard(experiment_id)

    def _searches_card(self) -> FormCard | None:
        def row(job: Job) -> list[str]:
            caption = joined([f"Search {job.id}", self.by(job.owner)], " · ")
            result = muted(link_settings(truncate(job.message, 160)))
            return [with_caption(link(job.title, f"search/{job.id}"), caption), job_status_cell(job), result]

        if not (searches := [job for job in self.studio.searches.list() if self.is_shown(job.owner)]):
            return None
        recent, older = (
            list_table(["Search", "Status", "Result"], map(row, jobs), [job.id for job in jobs])
            for jobs in (searches[:_RECENT_SEARCHES], searches[_RECENT_SEARCHES:])
        )
        return card("top", recent, details("Earlier searches", older) if searches[_RECENT_SEARCHES:] else None)

    def _row(self, run: Experiment, waiting: list[Job]) -> list[str]:
        model = f"#{run.id} · {OBJECTIVES[run.objective].label} · {run.model.rsplit('/', 1)[-1]}"
        caption = joined([model, self.by(run.owner), truncate(run.notes, 80)], " · ")
        detail = format_status(run) if run.status != "finished" else ""
        status = display_status(run)
        progress = progress_bar(progress_fraction(run.progress) or 0) if status == "running" else ""
        return [
            checkbox(f"Select {run.id}", f"select:{run.id}", run.id in self.selected),
            with_caption(link(run.name, f"experiment/{run.id}"), caption),
            with_caption(status_tag(status) + progress, link_settings(truncate(detail, 110 if run.active else 70))),
            _conclusion_tag(run),
            timestamp(run.created_at),
            nowrap(_actions(run, waiting)),
        ]


def _conclusion_tag(experiment: Experiment) -> str:
    if experiment.problem:
        return tag("Files missing", "error")
    return tag(result, str(experiment.conclusion)) if (result := format_conclusion(experiment)) else ""


def _actions(experiment: Experiment, waiting: list[Job]) -> str:
    experiment_id, actions = experiment.id, []
    if not may_change(experiment.owner):
        return link("Clone", f"clone/{experiment_id}")
    if experiment.progress.get("stopping"):
        actions.append(action("Stop now", f"cancel_now:{experiment.job_id}"))
    elif experiment.active:
        actions.append(action("Stop", f"stop:{experiment_id}"))
    elif experiment.status != "finished":
        actions.append(action("Resume", f"resume:{experiment_id}"))
    actions += [action("Rename", f"rename:{experiment_id}"), action("Delete", f"delete:{experiment_id}")]
    return joined([link("Clone", f"clone/{experiment_id}"), *actions, _move_actions(experiment, waiting)])


def _move_actions(experiment: Experiment, waiting: list[Job]) -> str:
    """Returns the actions that move an experiment among the queued experiments. Other jobs stay ahead of them."""
    if (job := next((queued for queued in waiting if queued.id == experiment.job_id), None)) is None:
        return ""
    parts = [muted(f"Place {job.place} in the queue")]
    if ahead := [queued for queued in waiting if queued.kind == job.kind].index(job):
        parts += [action("Up", f"move:{experiment.id},{ahead}"), action("Run next", f"move:{experiment.id},1")]
    return small(joined(parts))
