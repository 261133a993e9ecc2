"""The page on which the user judges a blind round, one pair at a time, by keyboard."""

from h2o_wave import FormCard

from llm_studio.evaluation.conclusion import require_answers
from llm_studio.judges.blind_voting import VotingProgress, blind_comparison, vote_key
from llm_studio.records.answers import AnswerPair

from ..widgets.answer_list import generated_answer
from ..widgets.html import card, columns, html, joined, key_button, link, progress_bar, title
from ..widgets.messages import answer_box, prompt_view
from ..widgets.page import Cards, Page, PageContext
from ..widgets.result_summary import result_verdict, win_rate_marks

_PREFERENCES = {"a": 1.0, "tie": 0.5, "b": 0.0}
_UNDO = key_button("Undo", "undo", {"u": "U"})


class BlindRoundPage(Page):
    title = "Blind round"

    def __init__(self, context: PageContext, owner: str, owner_id: str) -> None:
        super().__init__(context)
        self.nav_item, self.location = f"{owner}s", f"{owner}/{owner_id}"
        results = self.studio.results if owner == "experiment" else self.studio.evaluations
        self.judging = results.judging(int(owner_id))
        self.judging.require_owner()
        self.is_paused = False

    def render(self) -> Cards:
        report, voting = require_answers(self.judging.folder), self.judging.voting_progress()
        if voting.next and not self.is_paused:
            return {"round": self._pair_card(voting, voting.next)}
        more = key_button("Judge more", "more", {"m": "M"}) if voting.next else ""
        progress = f"You have judged {voting.done:,} of the {voting.total:,} pairs that differ."
        back = link("Back to the results", f"{self.location}/results")
        header = title("The round is over", html("{} {}", progress, back))
        return {
            "round": card(
                "top",
                header,
                result_verdict(report),
                win_rate_marks(report),
                joined([more, _UNDO if voting.done else ""]),
            )
        }

    def on_vote(self, argument: str) -> None:
        side, _, key = argument.partition(",")
        self.judging.vote(key, _PREFERENCES[side])
        self.is_paused = self.judging.voting_progress().is_between_rounds

    def on_undo(self) -> None:
        self.judging.undo()
        self.is_paused = False

    def on_more(self) -> None:
        self.is_paused = False

    def _pair_card(self, voting: VotingProgress, line: AnswerPair) -> FormCard:
        sides = [generated_answer(line.tuned, line.tuned_extent), generated_answer(line.start, line.start_extent)]
        first, second = sides if blind_comparison(line).first == line.tuned else sides[::-1]
        key = vote_key(line)
        buttons = [
            key_button("A is better", f"vote:a,{key}", {"ArrowLeft": "←", "a": "A"}),
            key_button("Tie", f"vote:tie,{key}", {"t": "T"}),
            key_button("B is better", f"vote:b,{key}", {"ArrowRight": "→", "b": "B"}),
            _UNDO if voting.done else "",
        ]
        progress = f"Pair {voting.done + 1:,} of {voting.round_end:,}. Votes count when the round is over."
        answers = columns(answer_box("A", first), answer_box("B", second))
        return card(
            "top",
            title("Which answer is better?", html("{} {}", progress, link("Leave", f"{self.location}/judges"))),
            joined([progress_bar(voting.done / voting.round_end), prompt_view(line.prompt, line.tools, line.images)]),
            html('<div class="ballot">{}</div>{}', answers, joined(buttons)),
        )
