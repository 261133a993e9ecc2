"""An experiment's Strength tab: its adapter at other strengths, with each one's score, harms and KL."""

from h2o_wave import ui

from llm_studio.errors import InputError
from llm_studio.export.scaled_run import why_not_scalable
from llm_studio.records.search import MEASURES
from llm_studio.studio.strengths import DEFAULT_STRENGTHS, StrengthResult, find_best

from ..formatting import format_status
from ..widgets.charts import COLOURS, scatter_chart
from ..widgets.experiment_page import NO_WEIGHTS, ExperimentPage
from ..widgets.html import (
    card,
    conclusion_tag,
    empty_state,
    heading,
    html,
    joined,
    link,
    muted,
    status_tag,
    tag,
    wide_table,
    with_caption,
)
from ..widgets.page import Cards
from ..widgets.setting_labels import link_settings

_ABOUT = (
    "The adapter is scaled, with no training. Below 1 it stays nearer to the start, as with a larger beta, which often "
    "cures a harm. A little above 1 it often wins more."
)
_COLOURS = {"No harm": COLOURS[2], "Harmed": COLOURS[3]}
_ACTIONS = {
    "Results": "experiment/{}/results",
    "Chat": "experiment/{}/chat",
    "Export": "experiment/{}/export",
    "Serve": "aliases/{}",
}


class StrengthsPage(ExperimentPage):
    tab, idle_poll_seconds = "strengths", 1.0

    def render_tab(self) -> Cards:
        if self.experiment.active or not self.run.weights_folder():
            return {"strengths": card("bottom", self.empty_tab("No adapter", *NO_WEIGHTS))}
        if obstacle := why_not_scalable(self.run):
            return {"strengths": card("bottom", empty_state("No other strengths", obstacle))}
        results = self.studio.strengths.results(self.id)
        is_complete = set(DEFAULT_STRENGTHS) <= {result.strength for result in results}
        controls = [
            ui.button("try_strengths", "Try other strengths", primary=not is_complete, disabled=is_complete),
            self.textbox("strength", placeholder="Or one, such as 0.6", width="180px"),
            ui.button("strength_go", "Try it"),
        ]
        about = card("top", heading("Strength", _ABOUT), ui.inline(controls))
        return {"about": about, **(self._result_cards(results) if results else {})}

    def on_strength_go(self) -> None:
        try:
            strength = float(self.get_text("strength"))
        except ValueError:
            raise InputError("Type a strength first, as a number such as 0.6.") from None
        self.start_strengths([strength])
        self.state.reset("strength")

    def _result_cards(self, results: list[StrengthResult]) -> Cards:
        measure, best = MEASURES[results[0].measure], find_best(results)
        points = [
            (each, round(100 * each.score.value, 1), "Harmed" if each.harms else "No harm")
            for each in results
            if each.score
        ]
        by_strength = [(each.strength, score, series) for each, score, series in points]
        by_kl = [(round(each.kl, 2), score, series) for each, score, series in points if each.kl is not None]
        rows = wide_table(
            ["Strength", measure, "KL (nats)", "Conclusion", ""], (self._row(each, best) for each in results)
        )
        caution = "The best of several has an optimistic score. Evaluate it on new prompts before a release."
        return {
            "by_strength": scatter_chart("row1", f"{measure} (%) by strength", by_strength, _COLOURS),
            "by_kl": scatter_chart("row1", f"{measure} (%) by KL from the start, in nats per answer", by_kl, _COLOURS),
            "strengths": card("bottom", rows, html('<p class="small">{}</p>', muted(caution)) if best else None),
        }

    def _row(self, result: StrengthResult, best: StrengthResult | None) -> list[str]:
        name = link(f"{result.strength:g}", f"experiment/{result.experiment_id}")
        if result.conclusion:
            outcome = with_caption(conclusion_tag(result.conclusion), " ".join(result.harms))
        else:
            experiment = self.studio.experiments.get(result.experiment_id)
            outcome = with_caption(status_tag(experiment.status), link_settings(format_status(experiment)))
        links = (link(label, location.format(result.experiment_id)) for label, location in _ACTIONS.items())
        return [
            joined([name, tag("Best without harm", "good") if result == best else ""], " "),
            f"{result.score.value:.1%}" if result.score else "–",
            "–" if result.kl is None else f"{result.kl:.2f}",
            outcome,
            joined(links, " · ") if result.status == "finished" else "",
        ]
