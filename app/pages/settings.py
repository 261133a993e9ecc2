"""The Settings page: devices, users, clusters, keys, endpoints, the webhook, llama.cpp and disk use."""

from h2o_wave import FormCard, ui

from llm_studio import __version__
from llm_studio.export.gguf.llama_cpp import CONVERTER, QUANTIZE, SERVER, LlamaCppInstallation, save_llama_cpp_folder
from llm_studio.models.hardware import Machine

from ..formatting import format_bytes
from ..widgets.api_keys import ApiKeysMixin
from ..widgets.clusters import ClustersMixin
from ..widgets.html import card, heading, html, muted, stats, table, title
from ..widgets.links import LinksMixin
from ..widgets.page import Cards, PageContext
from ..widgets.saved_endpoints import SavedEndpointsMixin
from ..widgets.users import UsersMixin
from ..widgets.webhook import WebhookMixin

_TOKEN_HELP = "For gated models and for pushing. It is kept in a file that only you can read."
_LLAMA_CPP_HELP = "Its programs are looked for in this folder, then on PATH. Its converter needs a clone."


class SettingsPage(UsersMixin, WebhookMixin, ApiKeysMixin, ClustersMixin, SavedEndpointsMixin, LinksMixin):
    nav_item, title, poll_seconds = "settings", "Settings", 2.0

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.disk = self.studio.disk.use()
        self.state["llama_folder"] = str(LlamaCppInstallation.find(self.studio.home).folder or "")

    def render(self) -> Cards:
        gpus, saved, disk = list(self.studio.gpus()), self.studio.keys.has_hub_token(), self.disk
        rows = (
            [gpu.index, gpu.name, f"{format_bytes(gpu.used)} of {format_bytes(gpu.memory)}", f"{gpu.load}%"]
            for gpu in gpus
        )
        placeholder = "A token is saved" if saved else "hf_…"
        token = [
            self.textbox("token", placeholder=placeholder, password=True, width="420px"),
            ui.button("token_go", "Save", primary=True),
            ui.button("forget", "Remove", disabled=not saved),
        ]
        free = f"Free {format_bytes(disk['spare'])}" if disk["spare"] else "Nothing to free"
        links = self.links_table(self.studio.links.all())
        disk_labels = {
            "datasets": "Datasets",
            "experiments": "Experiments",
            "traffic": "Kept traffic",
            "trash": "Trash",
            "models": "Downloaded models",
            "free": "Free on the disk",
        }
        return {
            "controls": card("top", title("Settings", f"Preference Studio {__version__} · {self.studio.home}")),
            "devices": card(
                "top",
                heading("Devices", Machine.local(gpus).describe()),
                table(["GPU", "Name", "Memory", "Load"], rows) if gpus else muted("Experiments run one at a time."),
            ),
            "users": self.users_card(),
            "clusters": self.clusters_card(),
            "hub_token": card("top", heading("Hugging Face token", _TOKEN_HELP), ui.inline(token)),
            "api_keys": self.api_keys_card(),
            "endpoint_keys": self.endpoints_card(),
            "webhook_card": self.webhook_card(),
            "llama_cpp": self._llama_cpp_card(),
            "links": card("top", heading("Colleagues' links"), links) if links else None,
            "disk": card(
                "top",
                html("<h2>Disk</h2>{}", stats({label: format_bytes(disk[key]) for key, label in disk_labels.items()})),
                muted(
                    "The trash, finished runs' checkpoints, merged models, GGUF files, caches and old uploads can go; "
                    "adapters and results stay. Downloaded models are shared with other programs: "
                    "the command 'hf cache rm' deletes them."
                ),
                ui.buttons([ui.button("free", free, disabled=not disk["spare"])]),
            ),
        }

    def _llama_cpp_card(self) -> FormCard:
        llama = LlamaCppInstallation.find(self.studio.home)
        found = {
            "Proving GGUF files": llama.find_program(SERVER) or f"No {SERVER}, so the check is the weaker one",
            "Q4_K_M": llama.find_program(QUANTIZE) or f"No {QUANTIZE}",
            "Other families": llama.converter or f"No {CONVERTER}",
        }
        box = self.textbox("llama_folder", placeholder="Its folder", width="420px")
        return card(
            "top",
            heading("llama.cpp", _LLAMA_CPP_HELP),
            table(["For", "Uses"], found.items()),
            ui.inline([box, ui.button("llama_folder_go", "Save")]),
        )

    def on_llama_folder_go(self) -> None:
        save_llama_cpp_folder(self.studio.home, self.get_text("llama_folder").strip())
        self.state.mark_submitted("llama_folder")
        self.show_toast("The folder is saved.")

    def on_token_go(self) -> None:
        token, self.state["token"] = self.get_text("token").strip(), ""
        self.studio.keys.set_hub_token(token)
        self.show_toast("The token is saved.")

    def on_forget(self) -> None:
        warning = "Pushes and gated models fail until you save one again."
        self.confirm("Remove the token?", warning, "Remove", lambda: self.studio.keys.set_hub_token(None))

    def on_free(self) -> None:
        def free() -> None:
            self.show_toast(f"{format_bytes(self.studio.disk.free())} were freed.")
            self.disk = self.studio.disk.use()

        warning = (
            "Everyone's trash and finished runs' checkpoints go for good, as does any text added to the card of a "
            "merged or GGUF model. Those models and the caches are made again when you need them."
        )
        self.confirm("Free this space?", warning, "Free", free)
