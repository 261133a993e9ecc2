"""The base classes of the pages of aliases, with their header and the changes that may need an explicit yes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from h2o_wave import Component, FormCard, ui

from llm_studio.data.progress import report_stage
from llm_studio.errors import ConfirmationNeededError, NotFoundError
from llm_studio.settings.aliases import AliasSettings
from llm_studio.studio import Studio
from llm_studio.studio.descriptions import Experiment

from .html import action, card, html, joined, link, muted, notice, tabs, tag, title
from .page import Page, PageContext

_TABS = {"traffic": "Traffic", "conversations": "Conversations", "settings": "Settings"}


def experiment_link(studio: Studio, experiment_id: int) -> str:
    with suppress(NotFoundError):
        return link(studio.experiments.get(experiment_id).title, f"experiment/{experiment_id}")
    return muted(f"#{experiment_id}, deleted")


def experiment_picker(name: str, label: str, experiments: Sequence[Experiment], value: str, width: str) -> Component:
    choices = [ui.choice(str(each.id), each.title) for each in experiments]
    return ui.dropdown(name, label, "Choose an experiment", value, choices=choices, trigger=True, width=width)


def alias_tags(settings: AliasSettings) -> str:
    live, kept = (
        tag("Live", "good") if settings.live else "",
        tag("Keeps traffic", "info") if settings.keep_traffic else "",
    )
    return joined([live, kept], " ")


class AliasActionsMixin(Page):
    nav_item = "aliases"

    def set_alias(self, name: str, experiment_id: int | None, **settings: Any) -> None:
        def save(*, confirm: bool) -> None:
            report_stage("Loading the model, and checking that it answers")
            self.studio.aliases.set(name, experiment_id, confirm=confirm, **settings)
            self.state.mark_submitted()
            self.after_saving(name)

        try:
            save(confirm=False)
        except ConfirmationNeededError as error:
            body = joined(notice(reason, "warning") for reason in error.reasons)
            self.confirm(f"Serve it as {name} all the same?", body, "Yes, serve it", lambda: save(confirm=True))

    def after_saving(self, name: str) -> None:
        self.redirect = f"alias/{name}"


class AliasPage(AliasActionsMixin):
    """A tab of an alias. Requests that were stored under experiment-N have the first two tabs, and no alias."""

    tab = ""

    def __init__(self, context: PageContext, name: str) -> None:
        super().__init__(context)
        self.name = self.title = name
        self.studio.traffic.kept(name)

    def header(self) -> FormCard:
        if (alias := self.studio.aliases.load().aliases.get(self.name)) is None:
            labels = {tab: label for tab, label in _TABS.items() if tab != "settings"}
            return card(
                "top", title(self.name, "Requests with store: true"), tabs(f"alias/{self.name}", labels, self.tab)
            )
        previous, error = alias.previous_experiment_id, self.studio.live.errors.get(alias.experiment_id)
        delete = action("Delete the alias", "delete_alias")
        subtitle = html(
            "Points to {} &nbsp; {}",
            joined(
                [
                    experiment_link(self.studio, alias.experiment_id),
                    f"set {by}" if (by := self.by(alias.history[-1].user)) else "",
                ],
                ", ",
            ),
            delete,
        )
        buttons = [ui.button(f"#alias/{self.name}/promote", "Promote another", primary=self.tab != "promote")]
        buttons += [ui.button(f"rollback:{len(alias.history)}", f"Roll back to #{previous}")] if previous else []
        problem = self.studio.traffic.describe_problem() if alias.settings.keep_traffic else None
        return card(
            "top",
            title(html("{} {}", self.name, alias_tags(alias.settings)), subtitle),
            ui.buttons(buttons),
            notice(f"Its model is not loaded. {error}", "error") if error and alias.settings.live else None,
            notice(problem, "warning") if problem else None,
            tabs(f"alias/{self.name}", _TABS, self.tab),
        )

    def on_rollback(self, num_moves: str) -> None:
        """The button names the history that it was shown with, so that a double click is one rollback."""
        if len(self.studio.aliases.load().get(self.name).history) == int(num_moves):
            report_stage("Loading the model, and checking that it answers")
            self.show_toast(
                f"{self.name} points to experiment {self.studio.aliases.rollback(self.name)['experiment_id']}."
            )

    def on_delete_alias(self) -> None:
        def delete() -> None:
            self.studio.aliases.delete(self.name)
            self.redirect = "aliases"

        body = html(
            "Clients that call <b>{}</b> are refused from now on. Its kept conversations and its keys go.", self.name
        )
        self.confirm("Delete this alias?", body, "Delete", delete)
