"""The starting and the tuned model side by side, openly or blind, and a judge's opinion."""

import random
from dataclasses import dataclass, field
from typing import Any

from h2o_wave import ui

from llm_studio.data.examples import Message, text_of
from llm_studio.errors import InputError, counted
from llm_studio.evaluation.judge import Comparison, Judge

from ..html import action, answer, card, chip, columns, empty, heading, html, joined, muted, notice, section, text, turn
from .base import Cards, Context
from .experiment import ExperimentPage

_NAMES = {"start": "Starting model", "tuned": "Tuned model"}
_JUDGEMENT = (
    "Of {}, the judge preferred the tuned model in {tuned} and the starting model in {start}; "
    "ties: {tie}; unreadable replies: {unreadable}."
)


@dataclass
class _Round:
    question: str
    conversations: dict[str, list[Message]]  # By side, from left to right.
    ticket: str | None = None
    texts: dict[str, str] = field(default_factory=dict)
    remark: str = ""
    winner: str | None = None


class ChatPage(ExperimentPage):
    tab = "chat"

    def __init__(self, context: Context, key: str) -> None:
        super().__init__(context, key)
        self.rounds: list[_Round] = []
        self.blind = self.judging = False
        self.judgement = ""

    def body(self) -> Cards:
        if self.experiment.active or not self.run.weights():
            return {
                "chat": card(
                    "bottom",
                    empty(
                        "Nothing to chat with yet",
                        "Chat opens once the experiment has finished, or was stopped after a step.",
                    ),
                )
            }
        busy = self._poll()
        self.refresh = 0.15 if busy else 0.5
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
            "judge": self._judge(),
        }

    def on_message_go(self) -> None:
        last = self.rounds[-1] if self.rounds else None
        if not (question := self.typed("message")).strip():
            return
        if last and last.ticket:
            raise InputError("The models are still answering. Wait for them, or press Stop.")
        if last and self.blind and not last.winner:
            raise InputError("Vote on the last answers first. The chat goes on from the better one.")
        sides = random.sample(list(_NAMES), 2) if self.blind else list(_NAMES)
        conversations = {side: [*self._history(last, side), {"role": "user", "content": question}] for side in sides}
        self.rounds.append(_Round(question, conversations, self.studio.chats.ask(self.id, conversations)))
        self.draft["message"] = ""

    def on_halt(self) -> None:
        if self.rounds and (ticket := self.rounds[-1].ticket):
            self.studio.chats.cancel(self.id, ticket)

    leave = on_halt

    def on_clear(self) -> None:
        self.on_halt()
        self.rounds = []

    def on_mode(self, mode: str) -> None:
        self.on_clear()
        self.blind = mode == "blind"

    def on_vote(self, place: str) -> None:
        last = self.rounds[-1]
        if not last.winner:
            last.winner = "tie" if place == "tie" else list(last.conversations)[int(place)]
            self.studio.chats.vote(
                self.id, last.conversations["start"], {side: last.texts.get(side, "") for side in _NAMES}, last.winner
            )

    def on_keep_votes(self) -> None:
        self.destination = f"dataset/{self.studio.chats.votes_as_dataset(self.id).id}"

    def on_judging(self) -> None:
        self.judging = True

    def on_ask_judge(self) -> None:
        samples, report = self.studio.results.samples(self.id), self.studio.results.report(self.id) or {}
        pairs = zip(samples.get(0, []), samples.get(report.get("step", -1), []), strict=False)
        comparisons = [Comparison(before["prompt"], before["text"], after["text"]) for before, after in pairs]
        for each in self.rounds:
            if not each.ticket and len(each.texts) == 2 and each.conversations["start"] == each.conversations["tuned"]:
                comparisons.append(
                    Comparison(
                        "\n\n".join(map(text_of, each.conversations["start"])), each.texts["start"], each.texts["tuned"]
                    )
                )
        if not comparisons:
            raise InputError("There is nothing to judge yet. Send a message first.")
        url, model, key = (self.typed(f"judge_{name}").strip() for name in ("url", "model", "key"))
        tally = Judge(url, model, key).tally(comparisons)
        self.judgement = _JUDGEMENT.format(counted(len(comparisons), "comparison"), **tally)

    def _history(self, last: _Round | None, side: str) -> list[Message]:
        if last is None:
            return []
        source = side if not self.blind else last.winner if last.winner in _NAMES else next(iter(last.conversations))
        return [*last.conversations[source], {"role": "assistant", "content": last.texts.get(source, "")}]

    def _poll(self) -> bool:
        if not self.rounds or not (ticket := (last := self.rounds[-1]).ticket):
            return False
        reply = self.studio.chats.poll(self.id, ticket)
        last.texts, last.ticket = reply["texts"], None if reply["done"] else ticket
        last.remark = reply["error"] or (f"Waiting for {reply['waited_for']}…" if reply["waited_for"] else "")
        return not reply["done"]

    def _round(self, each: _Round) -> Any:
        hidden = self.blind and not each.winner
        sides = (
            answer(
                f"Answer {letter}" if hidden else _NAMES[side],
                text(each.texts.get(side, "…" if each.ticket else "")),
                "good" if side == each.winner else "",
            )
            for letter, side in zip("AB", each.conversations, strict=True)
        )
        votes = (
            [chip("A is better", "vote:0"), chip("B is better", "vote:1"), chip("Tie", "vote:tie")]
            if hidden and not each.ticket
            else []
        )
        return section(
            turn("You", text(each.question)), columns(*sides), notice(each.remark) if each.remark else "", *votes
        )

    def _tally(self) -> Any:
        if not (votes := self.studio.chats.tally(self.id)):
            return None
        template = "Your blind votes: tuned <b>{}</b>, starting <b>{}</b>, ties <b>{}</b>. &nbsp; {}"
        return html(
            template, votes["tuned"], votes["start"], votes["tie"], action("Make a dataset of them", "keep_votes")
        )

    def _judge(self) -> Any:
        if not self.judging:
            return card("bottom", action("Ask another model to judge", "judging"))
        # The key is never sent back to the page, and never stored.
        boxes = [
            ui.textbox("judge_url", "Address", "https://…/v1", self.typed("judge_url"), width="36%"),
            ui.textbox("judge_model", "Model", value=self.typed("judge_model"), width="22%"),
            ui.textbox("judge_key", "Key, if it needs one", password=True, width="22%"),
            ui.button("ask_judge", "Ask the judge"),
        ]
        about = (
            "The held-out sample answers and this chat are sent to an OpenAI-compatible endpoint, and judged "
            "in both orders."
        )
        return card(
            "bottom",
            heading("A judge", about),
            ui.inline(boxes, align="end"),
            notice(self.judgement) if self.judgement else None,
        )
