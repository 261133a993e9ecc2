"""Take the model away: the adapter, a merged model, or a push to the Hub."""

from typing import Any

from h2o_wave import ui

from llm_studio.export.bundle import describe_verification

from ..parts.experiment_page import NO_WEIGHTS, ExperimentPage
from ..parts.html import bar, card, heading, html, joined, link, muted, notice
from ..parts.page import Cards


class ExportPage(ExperimentPage):
    tab, idle_refresh = "export", 0.5

    def body(self) -> Cards:
        if self.experiment.active or not (weights := self.run.weights()):
            return {"export": card("bottom", self.nothing("Nothing to export", *NO_WEIGHTS))}
        status, is_adapter = self.studio.exports.status(self.id), weights.name == "adapter"
        about = "A standard PEFT adapter" if is_adapter else "The whole model in safetensors"
        merging = status["merge"] and status["merge"]["status"] in ("queued", "running")
        merged = card(
            "row1",
            heading(
                "Merged model", "One safetensors model with the adapter built in, for tools that take no adapters."
            ),
            _job(status["merge"]) if merging or not status["merged"] else None,
            *(
                self._offer("merged", status["merged"])
                if status["merged"]
                else [ui.buttons([ui.button("merge", "Merge", disabled=bool(merging))])]
            ),
        )
        formats = [
            ui.choice("adapter", weights.name.capitalize()),
            *[ui.choice("merged", "Merged model")] * bool(status["merged"]),
        ]
        controls = [
            ui.textbox("repository", "Repository", "owner/name", self.typed("repository"), width="40%"),
            ui.dropdown(
                "format", "What to push", value=self.typed("format") or "adapter", choices=formats, width="22%"
            ),
            ui.checkbox("private", "Private", value=self.draft.get("private", True)),
            ui.button("push", "Push"),
        ]
        return {
            "adapter": card(
                "row1",
                heading(
                    weights.name.capitalize(), f"{about}, with its tokenizer, chat template, settings and model card."
                ),
                *self._offer("adapter", status["adapter"]),
            ),
            "merged": merged if is_adapter else None,
            "hub": card(
                "bottom",
                heading("Push to the Hugging Face Hub", html("It uses the token in {}.", link("Settings", "settings"))),
                ui.inline(controls, align="end"),
            ),
            "pushed": card("bottom", _job(status["push"], "Pushed to ")) if status["push"] else None,
        }

    def on_merge(self) -> None:
        self.studio.exports.merge(self.id)

    def on_push(self) -> None:
        self.studio.exports.push(
            self.id,
            self.typed("repository").strip(),
            self.typed("format") or "adapter",
            private=self.draft.get("private", True),
        )

    def _offer(self, format: str, check: dict[str, Any] | None) -> list[Any]:
        passed = bool(check and check["passed"])
        button = self.download("Download zip", f"experiments/{self.id}/download?format={format}", f"download_{format}")
        return [
            notice(describe_verification(check), "good" if passed else "error"),
            ui.buttons([button]) if passed else None,
        ]


def _job(job: dict[str, str] | None, success: str = "") -> Any:
    if job is None or (job["status"] == "finished" and not job["message"]):
        return None
    if job["status"] in ("queued", "running"):
        return joined(
            [
                muted(job["message"] or ("Starting" if job["status"] == "running" else "Waiting for a free device")),
                bar(None),
            ]
        )
    return notice(success + job["message"], "good") if job["status"] == "finished" else notice(job["message"], "error")
