"""An alias's Conversations tab, where kept conversations are read, filtered, corrected and deleted."""

from h2o_wave import ui

from llm_studio.data.examples import message_text
from llm_studio.errors import NotFoundError
from llm_studio.records.traffic import Conversation, TrafficFilter
from llm_studio.utils.wording import pluralize

from ..widgets.alias_page import AliasPage
from ..widgets.html import (
    action,
    card,
    chip,
    columns,
    empty_state,
    html,
    joined,
    list_item,
    muted,
    pager,
    small,
    tag,
    text,
    timestamp,
)
from ..widgets.messages import answer_box, prompt_view
from ..widgets.page import Cards, PageContext

_PAGE_SIZE = 10
_FILTERS = {"all": "All", "good": "Good", "bad": "Bad", "corrected": "Corrected", "none": "No feedback"}
_USER, _EXPERIMENT, _BETTER = "user", "experiment", "better_answer"


class AliasConversationsPage(AliasPage):
    tab = "conversations"

    def __init__(self, context: PageContext, name: str) -> None:
        super().__init__(context, name)
        self.feedback = "all"
        self.state.transient |= {_USER, _EXPERIMENT, _BETTER}  # A draft would outlive the conversation.

    def render(self) -> Cards:
        store, user, experiment = self.studio.traffic.store, self.get_text(_USER).strip(), self.get_text(_EXPERIMENT)
        where = self._kept().with_changes(
            feedback=None if self.feedback == "all" else self.feedback,
            user=user or None,
            experiment_id=int(number) if (number := experiment.strip("# ")[:18]).isdecimal() else None,
            search=self.get_text("search").strip() or None,
        )
        total = store.count(where)
        self.offset = min(self.offset, max(0, total - 1) // _PAGE_SIZE * _PAGE_SIZE)
        items = joined(map(_render_conversation, store.find(where, self.offset, _PAGE_SIZE)))
        boxes = [
            self.textbox("search", placeholder="Words in a message or its metadata", width="300px"),
            self.textbox(_USER, placeholder="User", width="180px"),
            self.textbox(_EXPERIMENT, placeholder="Experiment's number", width="180px"),
            ui.button("search_go", "Search"),
        ]
        chips = [chip(label, f"filter:{name}", name == self.feedback) for name, label in _FILTERS.items()]
        delete = action("Delete all of this user's", "delete_user") if user and total else ""
        return {
            "header": self.header(),
            "conversations": card(
                "top",
                ui.inline(boxes),
                joined([*chips, muted(pluralize(total, "conversation")), delete], " "),
                items or empty_state("No conversation matches", ""),
                pager(self.offset, _PAGE_SIZE, total),
            ),
        }

    def on_filter(self, name: str) -> None:
        self.feedback, self.offset = name if name in _FILTERS else "all", 0

    def on_good(self, key: str) -> None:
        self._toggle_thumb(key, True)

    def on_bad(self, key: str) -> None:
        self._toggle_thumb(key, False)

    def on_correct(self, key: str) -> None:
        def save() -> None:
            answer = self.get_text(_BETTER).strip()
            if answer and answer != conversation.answer["content"]:
                self.studio.traffic.give_feedback(where, None, answer)
            else:
                self.studio.traffic.clear_feedback(where, "better_answer")
            self._log("corrected")

        where, conversation = self._find(key)
        self.state[_BETTER] = conversation.better_answer or conversation.answer["content"]
        self.prompt(
            "Write a better answer", lambda: self.textbox(_BETTER, multiline=True, height="220px"), "Save", save
        )

    def on_delete_conversation(self, completion_id: str) -> None:
        body = "It goes with its feedback. A dataset that was made of it keeps its copy."
        self.confirm(
            "Delete this conversation?", body, "Delete", lambda: self.studio.traffic.delete(self.name, completion_id)
        )

    def on_delete_user(self) -> None:
        def delete() -> None:
            self.show_toast(f"Deleted {pluralize(self.studio.traffic.delete_user(user), 'conversation')}.")

        user = self.get_text(_USER).strip()
        count = pluralize(self.studio.traffic.store.count(TrafficFilter(user=user)), "conversation")
        body = html("<b>{}</b> has {}, with any model. A dataset that was made of them keeps its copies.", user, count)
        self.confirm("Delete this user's conversations?", body, "Delete", delete)

    def _kept(self) -> TrafficFilter:
        try:
            return self.studio.traffic.kept(self.name)
        except NotFoundError:  # It is no alias, and its last conversation was just deleted.
            return TrafficFilter(model=self.name)

    def _find(self, key: str) -> tuple[TrafficFilter, Conversation]:
        completion_id, _, index = key.partition(",")
        where = TrafficFilter(model=self.name, id=completion_id, index=int(index))
        return where, self.studio.traffic.get(where)

    def _toggle_thumb(self, key: str, good: bool) -> None:
        where, conversation = self._find(key)
        if conversation.good is good:
            self.studio.traffic.clear_feedback(where, "good")
        else:
            self.studio.traffic.give_feedback(where, good, None)
        self._log("changed the thumb of")

    def _log(self, action: str) -> None:
        self.studio.activity.add(f"{action} an answer of {self.name}", f"alias/{self.name}/conversations")


def _render_conversation(each: Conversation) -> str:
    key, metadata = f"{each.id},{each.index}", [f"{name}: {value}" for name, value in each.metadata.items()]
    facts = [timestamp(each.time), f"#{each.experiment_id}", f"{each.seconds:.1f} s", each.user, *metadata]
    caption = [
        muted(joined(facts, " · ")),
        tag("Cut", "warning") if each.finish_reason == "length" else "",
        chip("Good", f"good:{key}", each.good is True),
        chip("Bad", f"bad:{key}", each.good is False),
        joined([action("Correct", f"correct:{key}"), action("Delete", f"delete_conversation:{each.id}")]),
    ]
    answers = [answer_box("Answer", text(message_text(each.answer)), {True: "good", False: "bad", None: ""}[each.good])]
    answers += [answer_box("Better answer", text(each.better_answer), "good")] if each.better_answer else []
    return list_item(
        small(joined(caption, " ")), prompt_view(each.messages, each.tools, ()), columns(*answers), key=key
    )
