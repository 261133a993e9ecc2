"""The page that imports a run which was trained on another machine."""

from h2o_wave import ui

from llm_studio.data.readers.options import MAX_BYTES

from ..widgets.html import card, chip, muted, small, title
from ..widgets.page import Cards, Page

_FILE, _TRUST = "upload", "trust_remote_code"
_SUBTITLE = "Upload a zip of a run's folder, or of a bundle that was trained. Its checkpoints can be left out."
_LIMIT = f"The limit is {MAX_BYTES // 2**20:,} MiB. For a larger run, use: llm-studio import-run FOLDER"


class RunImportPage(Page):
    nav_item, title = "experiments", "Import a run"
    _has_uploaded = False  # Wave's upload box then takes no other file, until it is shown anew.

    def render(self) -> Cards:
        self.state.transient.add(_TRUST)
        label = "Keep the model's own code, if it has any. I trust where this run is from"
        upload = ui.file_upload(
            _FILE, "Upload", file_extensions=["zip"], max_file_size=MAX_BYTES / 2**20, height="220px"
        )
        return {
            "import": card(
                "top",
                title(self.title, _SUBTITLE),
                ui.checkbox(_TRUST, label, value=bool(self.state.get(_TRUST))),
                chip("Upload another file", "another_file") if self._has_uploaded else upload,
                small(muted(_LIMIT)),
            )
        }

    def on_another_file(self) -> None:
        self._has_uploaded = False

    def on_upload(self) -> None:
        self._has_uploaded, uploads, upload_id = True, self.studio.uploads, self.state.pop(_FILE)[0]
        try:
            is_trusted = bool(self.state.get(_TRUST))
            experiment = self.studio.bundles.import_run(uploads.file(upload_id), trust_remote_code=is_trusted)
        finally:
            uploads.discard(upload_id)
        self.redirect = f"experiment/{experiment.id}"
