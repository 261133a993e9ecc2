"""Devices, the Hub token and disk use."""

from h2o_wave import ui

from llm_studio import __version__
from llm_studio.models.hardware import summary

from ..parts.html import card, heading, html, muted, stats, table, title
from ..parts.page import Cards, Context, Page
from ..phrases import size


class SettingsPage(Page):
    place, title, refresh = "settings", "Settings", 2.0

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.disk = self.studio.disk.use()

    def cards(self) -> Cards:
        gpus, saved, disk = list(self.studio.gpus()), self.studio.keys.has_hub_token(), self.disk
        rows = ([gpu.index, gpu.name, f"{size(gpu.used)} of {size(gpu.memory)}", f"{gpu.load}%"] for gpu in gpus)
        token = [
            ui.textbox(
                "token",
                placeholder="A token is saved" if saved else "hf_…",
                value=self.typed("token"),
                password=True,
                width="420px",
            ),
            ui.button("token_go", "Save", primary=True),
            ui.button("forget", "Remove", disabled=not saved),
        ]
        free = f"Free {size(disk['spare'])}" if disk["spare"] else "Nothing to free"
        names = {
            "datasets": "Datasets",
            "experiments": "Experiments",
            "models": "Downloaded models",
            "free": "Free on the disk",
        }
        return {
            "devices": card(
                "top",
                title("Settings", f"Preference Studio {__version__} · {self.studio.home}"),
                heading("Devices", summary(gpus)),
                table(["GPU", "Name", "Memory", "Load"], rows) if gpus else muted("Experiments run one at a time."),
            ),
            "hub_token": card(
                "top",
                heading(
                    "Hugging Face token",
                    "For gated models and for pushing. It is kept in a file that only you can read.",
                ),
                ui.inline(token),
            ),
            "disk": card(
                "top",
                html("<h2>Disk</h2>{}", stats({label: size(disk[key]) for key, label in names.items()})),
                muted(
                    "Finished runs' checkpoints, merged models, cached scores and answers, and old uploads can go; "
                    "adapters and results stay. Downloaded models are shared with other programs: "
                    "the command 'hf cache rm' deletes them."
                ),
                ui.buttons([ui.button("free", free, disabled=not disk["spare"])]),
            ),
        }

    def on_token_go(self) -> None:
        token, self.draft["token"] = self.typed("token").strip(), ""
        self.studio.keys.set_hub_token(token)

    def on_forget(self) -> None:
        self.studio.keys.set_hub_token(None)

    def on_free(self) -> None:
        def free() -> None:
            self.studio.disk.free()
            self.disk = self.studio.disk.use()

        self.confirm("Free this space?", "Merged models and caches are made again when you need them.", "Free", free)
