"""Experiments as a table, and the actions on one."""

from collections.abc import Callable, Sequence
from typing import Any

from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.submissions import Submission

from ..phrases import progress_share, result_text, shortened, status_text
from .html import (
    bar,
    html,
    link,
    listing,
    muted,
    nowrap,
    tag,
)
from .jobs import JobsPage


def experiment_table(
    experiments: Sequence[Experiment], before: Callable[[Experiment], Any], after: Callable[[Experiment], Any]
) -> Any:
    def row(each: Experiment) -> list[Any]:
        model = f"#{each.id} · {OBJECTIVES[each.objective].label} · {each.model.rsplit('/', 1)[-1]}"
        detail = status_text(each) if each.status != "finished" else ""
        progress = bar(progress_share(each.progress) or 0) if each.status == "running" else ""
        return [
            before(each),
            html('{}<div class="small">{}</div>', link(each.name, f"experiment/{each.id}"), muted(model)),
            html(
                '{}{}<div class="small">{}</div>',
                tag(each.status.capitalize(), each.status),
                progress,
                muted(shortened(detail, 70)),
            ),
            _result(each),
            nowrap(f"{each.created_at.astimezone():%d %b %H:%M}"),
            nowrap(after(each)),
        ]

    return listing(
        ["", "Name", "Status", "Conclusion", "Queued", ""],
        map(row, experiments),
        [each.id for each in experiments],
    )


def _result(experiment: Experiment) -> Any:
    if experiment.problem:
        return tag("Files missing", "error")
    return tag(result, str(experiment.conclusion)) if (result := result_text(experiment)) else ""


class ManagingPage(JobsPage):
    """The actions on an experiment, which its own page and the list both offer."""

    place = "experiments"

    def start_experiments(
        self, submission: Submission, remark: str = "", then: Callable[[], None] = lambda: None
    ) -> None:
        def queue() -> None:
            queued = self.studio.submissions.queue(submission)
            then()
            self.destination = f"experiment/{queued[0]}/charts" if len(queued) == 1 else "experiments"

        self.start_after(submission.warnings, queue, remark)

    def on_stop(self, key: str) -> None:
        self.studio.experiments.stop(int(key))

    def on_resume(self, key: str) -> None:
        self.studio.experiments.resume(int(key))

    def on_rename(self, key: str) -> None:
        experiments = self.studio.experiments
        self.ask_name(
            f"experiment #{int(key)}", experiments.get(int(key)).name, lambda name: experiments.rename(int(key), name)
        )

    def on_delete(self, key: str) -> None:
        experiment = self.studio.experiments.get(int(key))
        body = html(
            "<b>{}</b> will be {}deleted, with its weights. This cannot be undone.",
            experiment.name,
            "stopped and " * experiment.active,
        )
        self.confirm(f"Delete experiment #{experiment.id}?", body, "Delete", lambda: self.delete(experiment.id))

    def delete(self, experiment_id: int) -> None:
        self.studio.experiments.delete(experiment_id)
