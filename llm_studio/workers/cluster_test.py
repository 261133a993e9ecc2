"""Tests a cluster, and keeps the findings with its settings."""

from llm_studio.engines.cluster_test import run_cluster_test
from llm_studio.records.clusters import SavedClusters
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import StopRequested
from llm_studio.records.specs import ClusterTestSpec
from llm_studio.utils.files import default_home


def run(spec: ClusterTestSpec, folder: JobFolder) -> Outcome:
    try:
        test = run_cluster_test(spec.cluster, folder)
    except StopRequested:
        return Outcome(status="stopped", message="Cancelled.")
    with SavedClusters.editing(default_home()) as saved:
        if (known := saved.clusters.get(spec.cluster.name)) and known.settings == spec.cluster:
            saved.clusters[spec.cluster.name] = known.with_changes(last_test=test)
    has_problem = any(finding.level == "problem" for finding in test.findings)
    message = " ".join(finding.text for finding in test.findings if finding.level != "ok")
    return Outcome(status="failed" if has_problem else "finished", message=message)
