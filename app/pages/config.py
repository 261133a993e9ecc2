"""An experiment's Config tab: its settings and its provenance."""

from llm_studio.records.clusters import RemoteJob

from ..widgets.experiment_page import ExperimentPage
from ..widgets.html import card, html, table
from ..widgets.page import Cards


class ConfigPage(ExperimentPage):
    tab = "config"

    def render_tab(self) -> Cards:
        metadata, remote = self.run.metadata(), RemoteJob.load(self.run)
        provenance = {
            "Folder": self.run.path,
            "Folder on the cluster": remote and f"{remote.path} on {remote.cluster.name}",
            "Model revision": metadata.revision,
            "Data hash": metadata.data_hash,
            "Layout": metadata.layout,
            "Attention": metadata.attention,
            **metadata.versions,
        }
        config = html('<div class="code">{}</div>', self.run.config_file.read_text(encoding="utf-8"))
        sources = table(["Made from", ""], (row for row in provenance.items() if row[1]))
        return {"config": card("bottom", html('<div class="columns">{}<div>{}</div></div>', config, sources))}
