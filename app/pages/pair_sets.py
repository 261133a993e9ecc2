"""The page that lists the sets of pairs."""

from llm_studio.studio.descriptions import Experiment

from ..widgets.html import card, empty_state, html, joined, link, list_table, pager, timestamp, title, with_caption
from ..widgets.jobs import job_status_cell
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards, PageContext

_PAGE_SIZE = 20


class PairSetsPage(OwnerFilterMixin):
    nav_item, title, poll_seconds = "pairs", "Pairs", 2.0

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.chats = self.studio.votes.experiments_with_votes()

    def render(self) -> Cards:
        owners, specs = self.owner_filter(), self.studio.pairs.specs(self.owner)
        chats = [each for each in self.chats if self.is_shown(each.owner)]
        rows = [self._row(job_id, specs[job_id].name) for job_id in list(specs)[self.offset : self.offset + _PAGE_SIZE]]
        rows += map(_chat_row, chats if self.offset + _PAGE_SIZE >= len(specs) else [])
        subtitle = "Made here from prompts: models write the answers, and a judge or people choose among them."
        hint = html("Open {} of prompts or good answers, and press Make pairs.", link("a dataset", "datasets"))
        jobs_table = list_table(["Pairs", "Status", "Queued"], rows) + pager(self.offset, _PAGE_SIZE, len(specs))
        return {
            "controls": card("top", title("Pairs", subtitle)),
            "sets": card("top", owners, jobs_table if rows else empty_state("No pairs yet", hint)),
        }

    def _row(self, job_id: int, name: str) -> list[str]:
        job, pairs_link = self.studio.jobs.get(job_id), link(name, f"pairs/{job_id}")
        caption = joined([f"Job {job_id}", self.by(job.owner)], " · ")
        return [with_caption(pairs_link, caption), job_status_cell(job), timestamp(job.created_at)]


def _chat_row(experiment: Experiment) -> list[str]:
    name = link(f"Votes on {experiment.name}", f"votes/{experiment.id}")
    return [with_caption(name, f"From the blind chat of experiment {experiment.id}"), "", ""]
