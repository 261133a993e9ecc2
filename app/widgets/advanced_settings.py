"""The advanced settings, which most runs leave alone: searchable, in collapsible sections, each with its help."""

from collections.abc import Collection

from h2o_wave import Component, FormCard, ui

from llm_studio.settings.answers import JudgeSettings

from .html import action, card, chip, empty_state, html, joined, markup, muted, tag
from .settings_form import SettingsForm

SEARCH = "find"
# The judge's settings appear only once a judge is chosen, so a search for one of them finds that choice.
_JUDGE_KEYWORDS = [f"judge.{name} {field.title}" for name, field in JudgeSettings.model_fields.items()]
_SECTIONS = {
    "objective": ("Objective", "The loss and its weights"),
    "model": ("Model", "Revision, thinking and the chat template"),
    "lora": ("LoRA", "The adapter's size and layers"),
    "data": ("Data", "Max lengths and the validation split"),
    "training": ("Training", "Steps, schedule, optimizer and checkpoints"),
    "evaluation": ("Evaluation", "What is measured, and when"),
    "generation": ("Generating answers", "For the comparison at the end"),
    "judge": ("Judge", "Who reads those answers"),
    "hardware": ("Hardware", "Devices, precision and memory"),
    "tracking": ("Tracking", "TensorBoard, W&B, Comet and MLflow"),
}


class AdvancedSettings:
    def __init__(self, form: SettingsForm, excluded: Collection[str]) -> None:
        self._form, self._excluded = form, excluded
        self.open_sections: set[str] = set()
        self.shows_only_changes = False

    def get_changes(self) -> dict[str, str]:
        return {key: change for key, change in self._form.describe_changes().items() if key not in self._excluded}

    def __contains__(self, key: str) -> bool:
        return key in self._form.get_fields() and key not in self._excluded

    def reveal(self, key: str) -> None:
        self.open_sections.add(key.partition(".")[0])
        self._form.state[SEARCH], self.shows_only_changes = "", False

    def render(self) -> FormCard:
        search, changes = str(self._form.state.get(SEARCH) or ""), self.get_changes()
        is_filtered = bool(search.strip()) or self.shows_only_changes
        search_box = ui.textbox(SEARCH, placeholder="Search the settings", value=search, icon="Search", width="320px")
        label = f"Only what differs from the defaults ({len(changes)})"
        changes_filter = chip(label, "only_changes", self.shows_only_changes)
        items: list[Component | str | None] = []
        num_matches = 0
        for section in _SECTIONS:
            keys = self._section_keys(section)
            matching = [key for key in keys if self._matches(key, search)]
            matching = [key for key in matching if key in changes or not self.shows_only_changes]
            num_matches += len(matching)
            is_open = is_filtered or section in self.open_sections
            rows = [self._setting_row(key, key in changes) for key in matching if is_open]
            changed = sum(key in changes for key in keys)
            items.append(self._section_header(section, changed, is_open) if matching else None)
            items.append(ui.inline(rows, direction="column") if rows else None)
        no_match = None if num_matches else empty_state("No setting matches", "Change the search or the filter.")
        return card("top", ui.inline([search_box, markup(changes_filter)]), *items, no_match)

    def _section_keys(self, section: str) -> list[str]:
        return [key for key in self._form.get_fields() if key.startswith(f"{section}.") and key not in self._excluded]

    def _matches(self, key: str, search: str) -> bool:
        keywords = " ".join([key, *self._form.describe(key), *(_JUDGE_KEYWORDS if key == "judge.kind" else ())])
        return all(word in keywords.casefold() for word in search.casefold().split())

    def _section_header(self, section: str, changed: int, is_open: bool) -> str:
        name, description = _SECTIONS[section]
        template = '<button class="section" data-action="section:{}" aria-expanded="{}"><b>{}</b> {} {}</button>'
        count = tag(f"{changed} changed", "info") if changed else ""
        return html(template, section, str(is_open).lower(), name, muted(description), count)

    def _setting_row(self, key: str, is_changed: bool) -> Component:
        reset = action(f"Back to {self._form.get_default(key) or 'blank'}", f"default:{key}")
        state = joined([tag("Changed", "info"), reset], " ") if is_changed else ""
        template = '<div class="help">{}<div class="small"><code>{}</code> {}</div></div>'
        help = html(template, self._form.describe(key)[1], key, state)
        return ui.inline([self._form.control(key, "320px", has_tooltip=False), markup(help)], align="start")
