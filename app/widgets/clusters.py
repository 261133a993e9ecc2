"""The Settings page's card of clusters, each with the findings of its test."""

from h2o_wave import FormCard, ui

from llm_studio.records.clusters import SavedCluster
from llm_studio.studio.descriptions import Job

from .html import action, card, heading, html, joined, link, list_table, muted, nowrap, small, tag, with_caption
from .jobs import JobActionsMixin, cancel_action, job_status

_HINT = "Slurm clusters, which the experiment form then offers under Run on. No password or key is stored."
_TAGS = {"ok": ("OK", "good"), "warning": ("Warning", "warning"), "problem": ("Problem", "error")}


class ClustersMixin(JobActionsMixin):
    def clusters_card(self) -> FormCard:
        clusters, tests = self.studio.clusters.load().clusters, self.studio.clusters.latest_tests()
        rows = (_row(cluster, tests.get(name)) for name, cluster in clusters.items())
        saved = list_table(["Cluster", "Test", ""], rows, clusters) if clusters else None
        return card("top", heading("Clusters", _HINT), saved, ui.buttons([ui.button("#cluster", "Add a cluster")]))

    def on_test_cluster(self, name: str) -> None:
        self.studio.clusters.test(name)

    def on_remove_cluster(self, name: str) -> None:
        body = html("<b>{}</b> is no longer offered. Its experiments stay, and so do their files on it.", name)
        self.confirm("Remove this cluster?", body, "Remove", lambda: self.studio.clusters.remove(name))


def _row(cluster: SavedCluster, test: Job | None) -> list[str]:
    settings, name = cluster.settings, cluster.settings.name
    facts = [settings.host or "This machine", settings.partition, settings.cards or "no GPUs"]
    if test and test.active:
        result, first_action = job_status(test), cancel_action(test)
    else:
        findings = cluster.last_test.findings if cluster.last_test else []
        result = joined(small(html("{} {}", tag(*_TAGS[each.level]), each.text)) for each in findings)
        first_action = action("Test", f"test_cluster:{name}")
    actions = [link("Edit", f"cluster/{name}"), first_action, action("Remove", f"remove_cluster:{name}")]
    return [
        with_caption(html("<b>{}</b>", name), " · ".join(filter(None, facts))),
        result or muted("Not tested with these settings"),
        nowrap(joined(actions)),
    ]
