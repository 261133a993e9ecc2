"""Take the model away: the adapter, another format, or a push to the Hub."""

from pathlib import Path
from typing import Any

from h2o_wave import ui

from llm_studio.export.formats import FORMATS, TRAINED, Format
from llm_studio.export.upkeep import TEXT_ONLY_KEYS, has_text_only_keys
from llm_studio.records.verification import describe_verification, verification

from ..parts.experiment_page import NO_WEIGHTS, ExperimentPage
from ..parts.html import card, heading, html, joined, link, notice
from ..parts.jobs import job_actions, job_progress
from ..parts.page import Cards


class ExportPage(ExperimentPage):
    tab, idle_refresh = "export", 0.5

    def body(self) -> Cards:
        if self.experiment.active or not (weights := self.run.weights()):
            return {"export": card("bottom", self.nothing("Nothing to export", *NO_WEIGHTS))}
        status, name = self.studio.exports.status(self.id), weights.name.capitalize()
        about = "A standard PEFT adapter" if weights.name == "adapter" else "The whole model in safetensors"
        possible = [each for each in FORMATS.values() if not each.obstacle(self.run)]
        choices = [
            ui.choice(TRAINED, name),
            *(ui.choice(each.name, each.title) for each in possible if status[each.name]),
        ]
        controls = [
            ui.textbox("repository", "Repository", "owner/name", self.typed("repository"), width="40%"),
            ui.dropdown("format", "What to push", value=self.typed("format") or TRAINED, choices=choices, width="22%"),
            ui.checkbox("private", "Private", value=self.draft.get("private", True)),
            ui.button("push", "Push"),
        ]
        return {
            TRAINED: card(
                "row1",
                heading(name, f"{about}, with its tokenizer, chat template, settings and model card."),
                *self._offer(TRAINED, weights),
            ),
            **{each.name: self._format(each, status[each.verb]) for each in possible},
            "hub": card(
                "bottom",
                heading("Push to the Hugging Face Hub", html("It uses the token in {}.", link("Settings", "settings"))),
                ui.inline(controls, align="end"),
            ),
            "pushed": card("bottom", self._job(status["push"], "Pushed to ")) if status["push"] else None,
        }

    def on_make(self, format: str) -> None:
        self.studio.exports.make(self.id, format)

    def on_push(self) -> None:
        self.studio.exports.push(
            self.id,
            self.typed("repository").strip(),
            self.typed("format") or TRAINED,
            private=self.draft.get("private", True),
        )

    def _format(self, format: Format, state: dict[str, Any] | None) -> Any:
        folder = format.folder(self.run)
        if state and state["status"] in ("queued", "running"):
            body = [self._job(state)]
        elif folder.is_dir():
            body = self._offer(format.name, folder)
        else:
            body = [
                state and self._job(state),
                ui.buttons([ui.button(f"make:{format.name}", format.verb.capitalize())]),
            ]
        return card("row1", heading(format.title, format.about), *body)

    def _offer(self, format: str, folder: Path) -> list[Any]:
        check = verification(folder)
        passed = bool(check and check.passed)
        button = self.download("Download zip", f"experiments/{self.id}/download?format={format}", f"download_{format}")
        return [
            notice(TEXT_ONLY_KEYS, "warning")
            if format == TRAINED and has_text_only_keys(self.run)
            else notice(describe_verification(check), "good" if passed else "error"),
            ui.buttons([button]) if passed else None,
        ]

    def _job(self, state: dict[str, Any], success: str = "") -> Any:
        job = self.studio.jobs.get(state["job_id"])
        if job.active:
            return joined([job_progress(job), job_actions(job)])
        if job.status == "finished":
            return notice(success + job.message, "good") if job.message else None
        return notice(
            html("{} &nbsp; {}", job.message, job_actions(job)), "error" if job.status == "failed" else "info"
        )
