"""The page that lists the training examples which probably taught a run a habit, or to break a rule."""

from functools import cached_property

from llm_studio.data.dataset_queries import StoredExample
from llm_studio.judges.checks import check_judge
from llm_studio.rules.examples import ExampleMatches
from llm_studio.settings.rules import Rule
from llm_studio.studio.attribution import Behaviour
from llm_studio.utils.wording import pluralize

from ..widgets.example_matches import fix_buttons, matches_list
from ..widgets.experiment_page import ExperimentPage
from ..widgets.html import card, heading, muted, notice
from ..widgets.messages import example_view
from ..widgets.page import Cards, PageContext
from ..widgets.rule_questions import RuleQuestionsMixin

_EVIDENCE = "That is evidence, and the proof is a run without them. It is trained on a new version of the dataset."


class AttributionPage(RuleQuestionsMixin, ExperimentPage):
    tab = "results"

    def __init__(self, context: PageContext, experiment_id: str, kind: Behaviour, name_in_hex: str) -> None:
        super().__init__(context, experiment_id)
        self.kind, self.name = kind, bytes.fromhex(name_in_hex).decode(errors="replace")
        self.dataset = self.studio.dataset_folder(self.experiment.dataset_id)

    @cached_property
    def matches(self) -> ExampleMatches:
        return self.studio.attribution.find(self.id, self.kind, self.name)

    def render_tab(self) -> Cards:
        questions = self.questions_card("It reads each answer of the dataset.") if self.matches.unchecked else None
        matches, subject = self.matches, f"“{self.name}”" if self.kind == "habit" else f"to break “{self.name}”"
        counts = f"In {pluralize(len(matches.preferred), 'training example')}, the label favours it."
        counts += (
            f" In {len(matches.imitated):,} more, it is in an answer that is imitated." if matches.imitated else ""
        )
        unchecked = f"{pluralize(matches.unchecked, 'example')} could not be checked yet. Ask an LLM, below."
        rows = matches_list(self, self.dataset, matches, self._render_example)
        return {
            "attribution": card(
                "top",
                heading(f"What probably taught it {subject}", f"{counts} {_EVIDENCE}" if matches.keys else ""),
                notice(unchecked) if matches.unchecked else None,
                fix_buttons(matches, ", and rerun"),
            ),
            "questions": questions if matches.unchecked else None,
            "rows": card("bottom", rows) if rows else None,
        }

    def get_questions(self) -> tuple[list[Rule], int, str]:
        return self.run.latest_rules(), self.experiment.dataset_id, ""

    def refresh_checks(self) -> None:
        del self.matches

    def on_mend(self, verb: str) -> None:
        def rerun() -> None:
            experiment = self.studio.attribution.rerun(self.id, self.kind, self.name, flip=verb == "flip")
            self.redirect = f"experiment/{experiment.id}/charts"

        judge = self.run.config().judge
        self.confirm_start([] if judge.is_local else check_judge(judge), rerun)

    def _render_example(self, entry: StoredExample) -> str:
        is_mended = entry.example.key in self.matches.flippable
        return example_view(entry.example, "" if is_mended else muted("A flip would not fix it"))
