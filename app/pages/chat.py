"""An experiment's Chat tab: any two models side by side, or a blind vote between the starting and the tuned one."""

from collections.abc import Mapping

from h2o_wave import Component, ui

from llm_studio.settings.loading import validate_settings
from llm_studio.studio.chat_sessions import START, TUNED, ChatRound, ChatSettings, ChatSide

from ..widgets.experiment_page import NO_WEIGHTS, ExperimentPage
from ..widgets.fields import dropdown_choices
from ..widgets.html import action, card, chip, columns, html, joined, link, list_item, muted, notice, text
from ..widgets.messages import answer_box, markdown_text, message_row
from ..widgets.page import Cards, PageContext

_TEXT_SETTINGS = ("system", "temperature", "max_tokens")


class ChatPage(ExperimentPage):
    tab, idle_poll_seconds = "chat", 0.3

    def __init__(self, context: PageContext, experiment_id: str) -> None:
        super().__init__(context, experiment_id)
        self.chat = self.studio.chat_sessions.get(self.id)
        settings = self.chat.settings
        self.state |= {"system": settings.system, "temperature": f"{settings.temperature:g}"}
        self.state |= {"max_tokens": str(settings.max_tokens)}
        self.state.transient |= {"left", "right"}  # The conversation stores these itself.
        self.state.free_text |= {"message", "system"}
        others = {str(run.id): run.title for run in self.studio.serving.experiments() if run.id != self.id}
        self.names = {START: "Starting model", TUNED: "Tuned model", **others}

    def render_tab(self) -> Cards:
        if self.experiment.active or not self.run.weights_folder():
            return {"chat": card("bottom", self.empty_tab("Nothing to chat with", *NO_WEIGHTS))}
        self.chat.refresh()
        if self.chat.is_answering:
            self.poll_seconds = 0.15
        is_blind, rounds = self.chat.settings.is_blind, self.chat.rounds
        hint = "The sides are shuffled. Vote for the better answer to go on from it." if is_blind else ""
        modes = [chip("Side by side", "mode:open", not is_blind), chip("Blind vote", "mode:blind", is_blind)]
        box = self.textbox("message", placeholder="Your message", width="calc(100% - 320px)")
        send = ui.button("message_go", "Send", primary=True)
        transcript = html(
            '<div class="growing rounds {}"><div>{}</div></div>',
            "answering" if self.chat.is_answering else "",
            joined(map(self._render_round, rounds)),
        )
        return {
            "modes": card("bottom", joined([*modes, muted(hint)]), self._controls(), self._vote_tally()),
            "chat": card("bottom", transcript) if rounds else None,
            "composer": card(
                "bottom", ui.inline([box, send, ui.button("halt", "Stop"), ui.button("clear", "New chat")])
            ),
        }

    def handle_change(self, name: str) -> None:
        if name in ("left", "right") and self.state[name] in self.names:
            self._update_settings({name: self.state[name]})

    def on_message_go(self) -> None:
        if (question := self.get_text("message")).strip():
            fields = ChatSettings.model_fields
            self._update_settings({name: self.get_text(name) or fields[name].default for name in _TEXT_SETTINGS})
            self.chat.send(question)
            self.state["message"] = ""
            self.state.mark_submitted()

    def on_halt(self) -> None:
        self.chat.stop()

    def on_clear(self) -> None:
        if self.chat.rounds:
            self.confirm(
                "Start a new chat?", "This conversation is deleted. Any votes stay.", "New chat", self.chat.clear
            )

    def on_mode(self, mode: str) -> None:
        self._update_settings({"is_blind": mode == "blind"})

    def on_vote(self, side_index: str) -> None:
        self.chat.vote(None if side_index == "tie" else int(side_index))

    def on_keep_votes(self) -> None:
        self.redirect = f"dataset/{self.studio.votes.as_dataset(self.id).id}"

    def _update_settings(self, changes: Mapping[str, str | float]) -> None:
        self.chat.configure(validate_settings(ChatSettings, {**self.chat.settings.model_dump(), **changes}))

    def _controls(self) -> Component:
        settings, choices = self.chat.settings, dropdown_choices(self.names)
        sides = [
            ui.dropdown(name, label, value=model, choices=choices, trigger=True, width="19%")
            for name, label, model in (("left", "Model A", settings.left), ("right", "Model B", settings.right))
            if not settings.is_blind
        ]
        width = f"calc({100 - 19 * len(sides)}% - {276 + 8 * len(sides)}px)"
        system = self.textbox("system", "System prompt", "The model's own", width=width)
        temperature = self.textbox("temperature", "Temperature", "0", width="110px")
        max_tokens = self.textbox("max_tokens", "Max new tokens", "1024", width="130px")
        return ui.inline([*sides, system, temperature, max_tokens])

    def _render_round(self, chat_round: ChatRound) -> str:
        is_hidden = self.chat.settings.is_blind and not chat_round.winner
        is_pending = self.chat.is_answering and chat_round is self.chat.rounds[-1]

        def render_side(letter: str, side: ChatSide) -> str:
            label = f"Answer {letter}" if is_hidden else self.names.get(side.model, f"#{side.model}")
            answer = markdown_text(side.text or ("…" if is_pending else ""), whole=True)
            body = [answer, muted("Cut at its limit.") if side.is_cut else ""]
            return answer_box(label, joined(body), "good" if side.model == chat_round.winner else "")

        tone = "info" if is_pending or chat_round.is_whole else "warning"
        votes = [chip("A is better", "vote:0"), chip("B is better", "vote:1"), chip("Tie", "vote:tie")]
        return list_item(
            message_row("You", text(chat_round.sides[0].messages[-1]["content"])),
            columns(*map(render_side, "AB", chat_round.sides)),
            notice(chat_round.remark, tone) if chat_round.remark else "",
            joined(votes) if is_hidden and chat_round.is_whole else "",
        )

    def _vote_tally(self) -> str | None:
        if not (votes := self.studio.votes.tally(self.id)):
            return None
        template = "Your blind votes: tuned <b>{}</b>, starting <b>{}</b>, ties <b>{}</b>. &nbsp; {}"
        actions = [link("See them as pairs", f"votes/{self.id}"), action("Make a dataset of them", "keep_votes")]
        return html(template, votes["tuned"], votes["start"], votes["tie"], joined(actions))
