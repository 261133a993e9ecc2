"""The page on which a model writes more prompts like a dataset's."""

from h2o_wave import FormCard, ui

from llm_studio.models.hardware import suggested_models
from llm_studio.prompt_generation.plan import endpoint_notices
from llm_studio.settings.prompts import PromptsConfig
from llm_studio.studio.descriptions import Job
from llm_studio.utils.wording import pluralize

from ..widgets.dataset_page import DatasetPage
from ..widgets.endpoint_picker import EndpointPickerMixin
from ..widgets.fields import HALF, MODEL_HINT, QUARTER, present, setting_box
from ..widgets.html import card, heading, joined, list_item, pager, text
from ..widgets.jobs import JobActionsMixin, job_actions, job_status
from ..widgets.page import Cards, PageContext

_PAGE_SIZE = 20
_SUBTITLE = (
    "A model writes them from your own, and near-duplicates are removed. Each is marked as model-written, and your "
    "own are held out first. Small models write poor ones, so read them."
)
_DESCRIPTION_HINT = "Customers of a bicycle shop, who ask about orders and repairs."


class MorePromptsPage(EndpointPickerMixin, JobActionsMixin, DatasetPage):
    def __init__(self, context: PageContext, dataset_id: str) -> None:
        super().__init__(context, dataset_id)
        self.state["writer"] = suggested_models(list(self.studio.gpus()))[-1]

    def render(self) -> Cards:
        job = self.studio.prompts.latest_job(self.dataset.id)
        self.poll_seconds = 0.5 if job and job.active else None
        boxes = present(
            self.textbox("writer", "The model that writes them", tooltip=MODEL_HINT, width=HALF),
            self.endpoint_picker("writer", QUARTER),
            setting_box(PromptsConfig, "prompts.count", self.get_text("prompts.count")),
        )
        return {
            "header": self.header(),
            "form": card(
                "top",
                heading("Write more prompts", _SUBTITLE),
                ui.inline(boxes),
                self.textbox("prompts.description", "Who asks, and about what", _DESCRIPTION_HINT, multiline=True),
                ui.buttons([ui.button("write", "Write them", primary=not job, disabled=bool(job and job.active))]),
            ),
            "written": self._written_card(job) if job else None,
        }

    def on_write(self) -> None:
        model = self.get_model_name("writer")
        settings = {
            key: text for key in ("prompts.count", "prompts.description") if (text := self.get_text(key).strip())
        }
        planned = self.studio.prompts.plan(model, self.dataset.id, settings)

        def start() -> None:
            self.studio.prompts.submit(planned)
            self.state.mark_submitted()

        self.confirm_start(endpoint_notices(planned.plan), start)

    def on_keep(self, job_id: str) -> None:
        self.redirect = f"dataset/{self.studio.prompts.save(int(job_id)).id}"

    def _written_card(self, job: Job) -> FormCard:
        rows = self.studio.prompts.written(job.id)
        label = "Append them to this dataset" if self.dataset.kind == "prompts" else "Save them, to make pairs of"
        return card(
            "top",
            heading(f"{pluralize(len(rows), 'new prompt')}", job_actions(job)),
            job_status(job),
            ui.buttons([ui.button(f"keep:{job.id}", label, primary=True)]) if rows and not job.active else None,
            joined(list_item(text(row["prompt"])) for row in self.paginate(rows, _PAGE_SIZE)),
            pager(self.offset, _PAGE_SIZE, len(rows)),
        )
