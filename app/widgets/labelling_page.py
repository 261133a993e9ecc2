"""The page on which the owner or a colleague labels pairs by keyboard. No answer's source reaches the browser."""

from collections.abc import Callable

from h2o_wave import FormCard, ui

from llm_studio.pairing.agreement import judge_agreement
from llm_studio.pairing.pool import LabellingPool
from llm_studio.records.pairs import CandidatePair
from llm_studio.records.votes import BOTH_BAD, SKIP, TIE, YOU
from llm_studio.studio.drafts import Drafts
from llm_studio.studio.votes import MAX_CORRECTION, Labeller
from llm_studio.utils.wording import pluralize

from ..formatting import format_judge_agreement
from .html import card, columns, empty_state, html, joined, key_button, muted, progress_bar, title
from .messages import answer_box, markdown_text, prompt_view
from .page import BasePage, Cards

_VOTE_BUTTONS = {  # The up and down arrows are left for scrolling.
    "left": ("A is better", {"ArrowLeft": "←", "a": "A"}),
    "right": ("B is better", {"ArrowRight": "→", "b": "B"}),
    TIE: ("Tie", {"t": "T"}),
    BOTH_BAD: ("Both bad", {"x": "X"}),
    SKIP: ("Skip", {"s": "S"}),
}
_LETTERS = {"left": "A", "right": "B"}  # On a narrow screen the two are stacked.
_EDIT_KEYS = {"left": "q", "right": "e"}
_UNDO = key_button("Undo", "undo", {"u": "U"})


class LabellingPage(BasePage):
    title = "Label pairs"
    get_labeller: Callable[[], Labeller]
    back_link = ""
    _pair: CandidatePair | None = None  # It stays on the screen until it is voted on, whatever others do.

    def restore(self, drafts: Drafts, name: str) -> None:
        self.state.free_text, self.state.max_length = {"correction"}, MAX_CORRECTION
        super().restore(drafts, name)

    @property
    def _edited_side(self) -> str | None:
        """Returns the side whose answer is being corrected, if any."""
        side, _, key = self.get_text("edited").partition(",")
        return side if self._pair and self._pair.key == key else None

    def sync_with_state(self) -> None:
        """Brings back the pair whose correction was under way."""
        if key := self.get_text("edited").partition(",")[2]:
            unvoted = (labeller := self.get_labeller()).pool().unseen_by(labeller.name)
            self._pair = next((pair for pair in unvoted if pair.key == key), None)
        if not self._edited_side:
            self.state.reset()

    def render(self) -> Cards:
        labeller = self.get_labeller()
        pool = labeller.pool()
        self._pair = self._pair or labeller.next(pool)
        self.poll_seconds = None if self._pair else 2.0  # More may be made.
        choices = pool.votes.votes_by(labeller.name)
        num_votes, undo = sum(vote.winner != SKIP for vote in choices), _UNDO if choices else ""
        if self._pair is None:
            labelled = pluralize(num_votes, "pair")
            hint = html("You have labelled {}, and every vote is saved. {}", labelled, self.back_link)
            return {"label": card("top", empty_state("Nothing is left to label", hint), _agreement_note(pool), undo)}
        pair, prompt = self._pair, pool.prompts[self._pair.prompt]
        answers = self._answer_columns(labeller, pair)
        votes = (key_button(label, f"vote:{name},{pair.key}", keys) for name, (label, keys) in _VOTE_BUTTONS.items())
        return {
            # The buttons come before the answers, so that they never move.
            "label": card(
                "top",
                title("Which answer is better?", self._progress_text(labeller, pool, num_votes)),
                progress_bar(_count_labelled(pool) / len(pool.to_label)),
                joined([*([] if self._edited_side else [*votes, undo]), _agreement_note(pool)]),
            ),
            "pair": card(
                "top",
                prompt_view(prompt.prompt, prompt.tools, prompt.images),
                html('<div class="matchup" id="{}" tabindex="-1">{}</div>', pair.key, answers),
            ),
            "editor": self._editor_card() if self._edited_side else None,
        }

    def on_vote(self, argument: str) -> None:
        """Records a vote. One for any pair but the one shown is dropped, since it is a key pressed twice."""
        choice, _, key = argument.partition(",")
        if self._pair and self._pair.key == key:
            self.get_labeller().vote(self._pair, choice)
            self._pair = None
            self.state.reset()

    def on_undo(self) -> None:
        self._pair = self.get_labeller().undo() or self._pair
        self.state.reset()

    def on_edit(self, argument: str) -> None:
        side, _, key = argument.partition(",")
        if self._pair and self._pair.key == key and side in _EDIT_KEYS:
            self.state["edited"] = argument
            self.state["correction"] = self._pair.answers[self.get_labeller().sides(self._pair)[side]]

    def on_correction_go(self) -> None:
        if self._pair and self._edited_side:
            self.get_labeller().vote(self._pair, self._edited_side, self.get_text("correction"))
            self._pair = None
            self.state.reset()

    def on_correction_off(self) -> None:
        self.state.reset()

    def _progress_text(self, labeller: Labeller, pool: LabellingPool, num_votes: int) -> str:
        who = "Your votes" if labeller.name == YOU else f"Votes of {labeller.name}"
        labelled = f"{_count_labelled(pool):,} of {pluralize(len(pool.to_label), 'pair')}"
        return html("{}: {:,}. Labelled in all: {}. {}", who, num_votes, labelled, self.back_link)

    def _answer_columns(self, labeller: Labeller, pair: CandidatePair) -> str:
        sides = []
        for side, name in labeller.sides(pair).items():
            key = _EDIT_KEYS[side]
            edit = "" if self._edited_side else key_button("Edit", f"edit:{side},{pair.key}", {key: key.upper()})
            label = html("{} {}", _LETTERS[side], edit)
            tone = "info" if side == self._edited_side else ""
            sides.append(answer_box(label, markdown_text(pair.answers[name], whole=True), tone))
        return columns(*sides)

    def _editor_card(self) -> FormCard:
        label = f"Correct answer {_LETTERS[str(self._edited_side)]}. Your version is then chosen over both."
        box = self.textbox("correction", label, multiline=True, height="200px")
        buttons = [ui.button("correction_go", "Save", primary=True), ui.button("correction_off", "Cancel")]
        return card("top", box, ui.buttons(buttons), muted("Enter saves, Shift+Enter breaks the line, Esc cancels."))


def _count_labelled(pool: LabellingPool) -> int:
    return sum(bool(pool.counted_votes(pair)) for pair in pool.to_label)


def _agreement_note(pool: LabellingPool) -> str:
    agreement = judge_agreement(pool)
    return html('<p class="small muted">{}</p>', format_judge_agreement(agreement)) if agreement else ""
