"""The starting and the tuned model side by side, openly or blind."""

import random
from dataclasses import dataclass, field
from typing import Any

from h2o_wave import ui

from llm_studio.data.examples import Message
from llm_studio.errors import InputError
from llm_studio.pairing.sifting import are_equal
from llm_studio.studio.chats import Turn

from ..parts.experiment_page import NO_WEIGHTS, ExperimentPage
from ..parts.html import action, answer, card, chip, columns, html, joined, link, muted, notice, section, text, turn
from ..parts.page import Cards, Context

_NAMES = {"start": "Starting model", "tuned": "Tuned model"}


@dataclass
class _Round:
    question: str
    conversations: dict[str, list[Message]]  # By side, from left to right.
    pending: Turn | None = None
    texts: dict[str, str] = field(default_factory=dict)
    remark: str = ""
    winner: str | None = None
    broken: bool = False  # It was stopped or failed, so it is shown but counts for nothing.

    @property
    def is_whole(self) -> bool:
        return not self.pending and not self.broken


class ChatPage(ExperimentPage):
    tab, idle_refresh = "chat", 0.3

    def __init__(self, context: Context, key: str) -> None:
        super().__init__(context, key)
        self.rounds: list[_Round] = []
        self.blind = False

    def body(self) -> Cards:
        if self.experiment.active or not self.run.weights():
            return {"chat": card("bottom", self.nothing("Nothing to chat with", *NO_WEIGHTS))}
        if self._poll():
            self.refresh = 0.15
        hint = (
            "Blind: the sides are shuffled. Vote for the better answer to go on from it."
            if self.blind
            else "Both models get your message. They answer greedily, so only their weights differ."
        )
        modes = joined(
            [
                chip("Side by side", "mode:open", not self.blind),
                chip("Blind vote", "mode:blind", self.blind),
                muted(hint),
            ]
        )
        box = ui.textbox("message", placeholder="Your message", value=self.typed("message"), width="calc(100% - 320px)")
        buttons = [
            ui.button("message_go", "Send", primary=True),
            ui.button("halt", "Stop"),
            ui.button("clear", "New chat"),
        ]
        return {
            "modes": card("bottom", modes, self._tally()),
            "chat": card("bottom", joined(map(self._round, self.rounds))) if self.rounds else None,
            "composer": card("bottom", ui.inline([box, *buttons])),
        }

    def on_message_go(self) -> None:
        last = next((each for each in reversed(self.rounds) if each.is_whole), None)
        if not (question := self.typed("message")).strip():
            return
        if self.rounds and self.rounds[-1].pending:
            raise InputError("The models are still answering. Wait for them, or press Stop.")
        if last and self.blind and not last.winner:
            raise InputError("Vote on the last answers first. The chat goes on from the better one.")
        sides = random.sample(list(_NAMES), 2) if self.blind else list(_NAMES)
        conversations = {side: [*self._history(last, side), {"role": "user", "content": question}] for side in sides}
        self.rounds.append(_Round(question, conversations, self.studio.chats.ask(self.id, conversations)))
        self.draft["message"] = ""

    def on_halt(self) -> None:
        if self.rounds and (pending := self.rounds[-1].pending):
            pending.cancel()
            self.rounds[-1].broken = True

    leave = on_halt

    def on_clear(self) -> None:
        self.on_halt()
        self.rounds = []

    def on_mode(self, mode: str) -> None:
        self.on_clear()
        self.blind = mode == "blind"

    def on_vote(self, place: str) -> None:
        last = self.rounds[-1]
        if last.is_whole and not last.winner:
            last.winner = "tie" if place == "tie" else list(last.conversations)[int(place)]
            self.studio.votes.add(self.id, last.conversations["start"], last.texts, last.winner)

    def on_keep_votes(self) -> None:
        self.destination = f"dataset/{self.studio.votes.as_dataset(self.id).id}"

    def _history(self, last: _Round | None, side: str) -> list[Message]:
        if last is None:
            return []
        source = side
        if self.blind:  # Both go on from the better answer, or after a tie from the left one.
            source = last.winner if last.winner in _NAMES else next(iter(last.conversations))
        return [*last.conversations[source], {"role": "assistant", "content": last.texts[source]}]

    def _poll(self) -> bool:
        if not self.rounds or not (pending := (last := self.rounds[-1]).pending):
            return False
        state = pending.poll()
        last.texts, last.pending = state.texts, None if state.done else pending
        last.broken = last.broken or bool(state.error)
        if self.blind and last.is_whole and are_equal(*last.texts.values()):
            last.winner, last.remark = "tie", "The two answers are the same, so there is nothing to vote on."
        elif last.broken:
            last.remark = f"{state.error or 'Stopped.'} The chat goes on without this round."
        else:
            last.remark = f"Waiting for {state.waiting_for}…" if state.waiting_for else ""
        return not state.done

    def _round(self, each: _Round) -> Any:
        hidden = self.blind and not each.winner
        sides = (
            answer(
                f"Answer {letter}" if hidden else _NAMES[side],
                text(each.texts.get(side) or ("…" if each.pending else "")),
                "good" if side == each.winner else "",
            )
            for letter, side in zip("AB", each.conversations, strict=True)
        )
        votes = (
            [chip("A is better", "vote:0"), chip("B is better", "vote:1"), chip("Tie", "vote:tie")]
            if hidden and each.is_whole
            else []
        )
        remark = notice(each.remark, "warning" if each.broken else "info") if each.remark else ""
        return section(turn("You", text(each.question)), columns(*sides), remark, *votes)

    def _tally(self) -> Any:
        if not (votes := self.studio.votes.tally(self.id)):
            return None
        template = "Your blind votes: tuned <b>{}</b>, starting <b>{}</b>, ties <b>{}</b>. &nbsp; {}"
        ways = [link("See them as pairs", f"votes/{self.id}"), action("Make a dataset of them", "keep_votes")]
        return html(template, votes["tuned"], votes["start"], votes["tie"], joined(ways))
