"""Devices, keys and disk use."""

from typing import Any

from h2o_wave import ui

from llm_studio import __version__
from llm_studio.models.hardware import summary

from ..parts.html import action, card, heading, html, muted, stats, table, title
from ..parts.links_part import LinksPart
from ..parts.page import Cards, Context
from ..phrases import size


class SettingsPage(LinksPart):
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
        links = self.links_table(self.studio.links.all())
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
            "endpoint_keys": self._endpoint_keys(),
            "links": card("top", heading("Colleagues' links"), links) if links else None,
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

    def _endpoint_keys(self) -> Any:
        saved = ([place, action("Remove", f"forget_key:{place}")] for place in self.studio.keys.endpoints())
        boxes = [
            ui.textbox("endpoint", placeholder="https://…/v1", value=self.typed("endpoint"), width="320px"),
            ui.textbox(
                "endpoint_key", placeholder="Its key", value=self.typed("endpoint_key"), password=True, width="320px"
            ),
            ui.button("endpoint_key_go", "Save", primary=True),
        ]
        about = "For judges and models at an endpoint. Each is sent to its own host alone, and only you can read it."
        return card(
            "top",
            heading("Keys of endpoints", about),
            table(["A key is saved for", ""], saved) if self.studio.keys.endpoints() else None,
            ui.inline(boxes),
        )

    def on_endpoint_key_go(self) -> None:
        key, self.draft["endpoint_key"] = self.typed("endpoint_key"), ""
        self.studio.keys.set_endpoint_key(self.typed("endpoint"), key)

    def on_forget_key(self, place: str) -> None:
        self.studio.keys.set_endpoint_key(place, None)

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
