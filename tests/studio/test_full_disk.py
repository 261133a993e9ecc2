"""A workspace on a real file system of 12 MiB."""

import io
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from llm_studio.studio import Studio
from tests.support.processes import COMMAND, Server, cli, until, without_fork_server
from tests.support.tables import user
from tests.support.workspaces import contents, unpack


@pytest.fixture
def small(tmp_path, trained_home, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    try:
        monkeypatch.setenv("LLM_STUDIO_HOME", str(disk / "home"))
        yield shutil.copytree(trained_home, disk / "home")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(home):
    with suppress(OSError), (home.parent / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    assert shutil.disk_usage(home).free == 0


@pytest.mark.parametrize("temporary_folder_is_there_too", [False, True])
def test_an_upload_that_does_not_fit_says_so_and_leaves_nothing(small, tmp_path, temporary_folder_is_there_too):
    large = ("large.csv", b"prompt,chosen,rejected\n" + b"a,b,c\n" * 3_000_000)
    env = without_fork_server(small.parent if temporary_folder_is_there_too else tmp_path)
    with Server(small, command=COMMAND, env=env) as server:
        api = server.client
        for reply in (
            api.post("_f/", files={"files": large}),
            api.post("api/v1/datasets", files={"file": ("small.csv", b"a,b"), "validation": large}),
        ):
            assert reply.status_code == 507 and "The disk is full" in reply.text
        assert list((small / "uploads").iterdir()) == [] and len(api.get("api/v1/datasets").json()) == 1


def test_on_a_full_disk_the_user_can_look_download_stop_free_and_delete(small, tiny):
    studio = Studio(small)
    spare = studio.datasets.clone(1)
    studio.uploads.receive("t.csv", io.BytesIO(bytes(50_000)))
    weights = contents(small / "experiments/1/adapter")
    fill(small)
    assert "finished" in cli("list").stdout
    with Server(small, env={"LLM_STUDIO_TOKEN": ""}) as server:
        api = server.client
        assert len(api.get("api/v1/datasets").json()) == 2
        assert api.get("api/v1/experiments/1/download").content.startswith(b"PK")
        refused = api.post("api/v1/experiments", json={"dataset_id": 1, "config": {"model": {"name": tiny()}}})
        assert refused.status_code == 507 and [path.name for path in (small / "experiments").iterdir()] == ["1"]
        assert api.delete(f"api/v1/datasets/{spare.id}").status_code == 204
        fill(small)
        assert api.post("api/v1/disk/free").json()["freed"] > 50_000
        assert list((small / "uploads").iterdir()) == [] and contents(small / "experiments/1/adapter") == weights
        job_id = studio.exports.merge(1)
        fill(small)
        api.post(f"api/v1/jobs/{job_id}/cancel").raise_for_status()
    shutil.rmtree(small / "experiments/1")  # So that deleting it frees nothing.
    Studio(small)  # Opening it sets the reserve aside again: the server may have been killed while it used it.
    fill(small)
    cli("delete", 1)
    assert studio.experiments.list() == []


def test_a_full_disk_stops_the_keeping_and_not_the_answering(small):
    def ask():
        body = {"model": "support", "messages": [user("Hi")], "max_tokens": 4, "temperature": 0}
        return server.client.post("v1/chat/completions", json=body).raise_for_status().json()

    subprocess.run(["mount", "-o", "remount,size=300m", small.parent], check=True)
    studio = Studio(small)
    studio.aliases.set("support", 1, keep_traffic=True, confirm=True)
    with Server(small) as server:
        first = ask()
        until(lambda: studio.traffic.conversations("support")["total"])
        subprocess.run(["mount", "-o", "remount,size=12m", small.parent], check=True)
        assert ask()["choices"] == first["choices"] and "Nothing is being kept" in studio.traffic.describe_problem()
        server.client.post("v1/feedback", json={"id": first["id"], "good": True}).raise_for_status()
        fill(small)
        refused = server.client.post("v1/feedback", json={"id": first["id"], "better_answer": "x" * 10**6})
        assert refused.status_code == 507 and ask()["choices"] == ask()["choices"] == first["choices"]
        (small.parent / "filler").unlink()
        for job in studio.jobs.list():
            studio.jobs.cancel(job.id, now=True)
    (kept,) = studio.traffic.conversations("support")["conversations"]
    assert (kept["id"], kept["good"], kept["better_answer"]) == (first["id"], True, None)


def test_a_disk_that_an_upload_filled_under_format_1_is_cleared_and_migrated(small):
    shutil.rmtree(small)
    unpack("workspace-format-1-queue", small)
    fill(small)
    assert "needs 1 MiB" in cli("list", status=1).stderr
    (upload := small / "uploads" / ("a" * 32)).mkdir()
    (small.parent / "filler").rename(upload / "upload.csv")
    assert "queued first" in cli("list").stdout and not upload.exists()


def test_what_killed_and_abandoned_uploads_leave_is_cleared_and_one_under_way_is_not(studio, home):
    script = """
import sys
from llm_studio.studio import Studio
class Stalling:
    def read(self, size):
        print(flush=True)
        return sys.stdin.buffer.read()
Studio().uploads.receive("t.csv", Stalling())
"""
    old, recent = (studio.uploads.receive("t.csv", io.BytesIO(b"x")) for _ in range(2))
    (home / "uploads/mine").mkdir()
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as uploading:
        uploading.stdout.readline()
        for name in (old, "mine"):
            os.utime(home / "uploads" / name, (0, time.time() - 2 * 86400))
        Studio(home)
        assert len(list((home / "uploads").iterdir())) == 3
        uploading.kill()
    Studio(home)
    assert {path.name for path in (home / "uploads").iterdir()} == {recent, "mine"}
