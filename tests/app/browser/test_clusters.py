import shutil
import zipfile

from playwright.sync_api import expect

import llm_studio
from tests.support.processes import Server
from tests.support.slurm import slurm


def test_a_cluster_is_added_tested_and_run_on(cluster, trained, open_tab):
    settings = cluster.settings(stand_in=True, partition="nowhere")
    with Server(trained.home) as server, open_tab(server.link) as tab:
        tab.go("settings")
        tab.page.get_by_role("button", name="Add a cluster").click()
        for name, value in {"name": "alpha", **settings}.items():
            tab[name].fill(value)
        tab.click("save")
        tab.expect_text("has no torchrun")
        tab.page.get_by_role("link", name="Edit").click()
        expect(tab["folder"]).to_have_value(settings["folder"])
        cluster.add(stand_in=True, partition="closed")

        tab.go("clone/1")
        tab.choose("hardware.cluster", "alpha")
        tab["hardware.nodes"].wait_for()
        tab.click("start")
        tab.expect_text("on alpha: PENDING (PartitionDown)")
        tab.go("queue")
        expect(tab["waiting"]).to_contain_text("PENDING (PartitionDown)")
        (job_id,) = cluster.slurm_jobs(experiment := trained.experiments.get(2))
        slurm("scontrol", "update", f"JobId={job_id}", "Partition=main")
        expect(tab["running"]).to_contain_text(f"Step 1 of 2. Slurm job {job_id} on alpha: RUNNING")
        tab.click(f"cancel:{experiment.job_id}")
        expect(tab["ended"]).to_contain_text("Stopped after step 1.")


def test_other_hardware_is_planned_for_bundled_and_its_run_imported(trained, tab, tmp_path):
    tab.go("clone/1")
    tab.choose("hardware.cluster", "Other hardware")
    tab["cards"].fill("lots")
    tab.expect_text("'lots' names no cards")
    tab["cards"].fill("2x24")
    tab.expect_text("2 × GPU, 24 GiB")
    expect(tab["start"]).to_have_count(0)
    tab.click("bundle")
    zipfile.ZipFile(tab.download("download_bundle")).extractall(tmp_path / "bundle")
    llm_studio.train(tmp_path / "bundle/config.yaml", tmp_path / "bundle/run")
    tab.go("experiments")
    tab.page.get_by_role("button", name="Import a run").click()
    tab.upload(shutil.make_archive(tmp_path / "run", "zip", tmp_path / "bundle/run"))
    tab.expect_text("This run was imported")
    assert zipfile.ZipFile(tab.download("download")).getinfo("adapter_model.safetensors")
