"""The page that promotes an experiment to an alias, after showing how it compares with the present one."""

from h2o_wave import FormCard, ui

from ..formatting import format_conclusion
from ..widgets.alias_page import AliasPage, experiment_link, experiment_picker
from ..widgets.fields import HALF
from ..widgets.html import card, cautions, empty_state, heading, html, joined, link, muted, notice, tag
from ..widgets.jobs import job_progress
from ..widgets.page import Cards, PageContext
from ..widgets.result_summary import result_verdict, win_rate_marks
from ..widgets.scorecard import scorecard_table

_CANDIDATE = "candidate"
_NOT_COMPARED = "They have not been compared. Both would answer the held-out prompts that neither was trained on."


class AliasPromotionPage(AliasPage):
    tab = "promote"

    def __init__(self, context: PageContext, name: str, experiment_id: str | None) -> None:
        super().__init__(context, name)
        self.state.transient.add(_CANDIDATE)
        self.state[_CANDIDATE] = experiment_id or ""

    def render(self) -> Cards:
        self.poll_seconds, present = None, self._present
        if not (others := [each for each in self.studio.serving.experiments() if each.id != present]):
            empty = empty_state(
                "There is no other model", link("Make a dataset of its traffic, and train", f"alias/{self.name}")
            )
            return {"header": self.header(), "candidate": card("top", empty)}
        candidate = next((each for each in others if str(each.id) == self.get_text(_CANDIDATE)), others[0])
        self.state[_CANDIDATE] = str(candidate.id)
        conclusion = (
            tag(format_conclusion(candidate), str(candidate.conclusion)) if candidate.conclusion else muted("none")
        )
        own = html(
            "<p>Its result against its own starting model: {} &nbsp; {}</p>",
            conclusion,
            link("Open it", f"experiment/{candidate.id}"),
        )
        concerns = (
            notice(concern, "warning") for concern in self.studio.promotions.find_concerns(candidate.id, present)
        )
        promote = ui.button(f"promote:{candidate.id}", f"Promote #{candidate.id} to {self.name}", primary=True)
        return {
            "header": self.header(),
            "candidate": card("top", experiment_picker(_CANDIDATE, "Promote", others, str(candidate.id), HALF), own),
            "head_to_head": self._head_to_head_card(candidate.id, present),
            "promote": card("top", joined(concerns), ui.buttons([promote])),
        }

    def on_compare(self, candidate: str) -> None:
        def start() -> None:
            self.studio.evaluations.submit(pending)

        pending = self.studio.promotions.plan_head_to_head(int(candidate), self._present)
        self.confirm_start(pending.planned.warnings, start)

    def on_promote(self, candidate: str) -> None:
        self.set_alias(self.name, int(candidate))

    @property
    def _present(self) -> int:
        return self.studio.aliases.load().get(self.name).experiment_id

    def _head_to_head_card(self, candidate: int, present: int) -> FormCard:
        head = heading("Head to head", html("Against {}, which serves now.", experiment_link(self.studio, present)))
        if (found := self.studio.promotions.find_head_to_head(candidate, present)) is None:
            return card(
                "top", head, muted(_NOT_COMPARED), ui.buttons([ui.button(f"compare:{candidate}", "Compare them")])
            )
        location = f"evaluation/{found.job.id}"
        if found.job.active or not found.report:
            self.poll_seconds = 1.0 if found.job.active else None
            failure = html("{} {}", notice(found.job.message, "error"), link("Open the evaluation", location))
            return card("top", head, job_progress(found.job) if found.job.active else failure)
        links = [link("Read the answers", location), link("Judge them yourself, or ask a judge", f"{location}/judges")]
        scorecard = scorecard_table(found.report, None) if found.report.rules else None
        result = joined([result_verdict(found.report), win_rate_marks(found.report)])
        result += cautions(found.report.cautions_about("length"))
        return card("top", head, result, scorecard, html("<p>{}</p>", joined(links, " · ")))
