"""The copying of files, with this machine as the login node. It needs no Slurm."""

import os
from types import SimpleNamespace

import pytest

from llm_studio.engines.remote_folder import RemoteFolder
from llm_studio.errors import RunError
from llm_studio.settings.clusters import ClusterSettings


def remote(path):
    return RemoteFolder(SimpleNamespace(cluster=ClusterSettings(name="here"), path=str(path)))


def test_a_large_file_that_another_run_has_is_linked_and_a_changed_one_is_sent(tmp_path):
    (weights := tmp_path / "weights").write_bytes(os.urandom(2**20))
    name, folders = "models/-it's $HOME/model.safetensors", [tmp_path / f"llm-studio-{n}" for n in range(3)]
    for folder in folders[:2]:
        remote(folder).upload({name: weights})
    assert (folders[0] / name).samefile(folders[1] / name)
    (folders[0] / name).write_bytes(b"changed since")
    remote(folders[2]).upload({name: weights})
    assert (folders[2] / name).read_bytes() == weights.read_bytes()


def test_a_mirror_follows_a_file_that_grows_is_rewritten_and_goes(tmp_path):
    (tmp_path / "there").mkdir()
    there, here = tmp_path / "there/lines", tmp_path / "here/lines"
    for content, news in (
        (b"1\n", b"1\n"),
        (b"1\n2\n", b"2\n"),
        (b"1\n2\n", None),
        (b"1\n3\n4", b"1\n3\n4"),
        (b"", b""),
    ):
        there.write_bytes(content)
        assert remote(there.parent).mirror({"lines": here}).get("lines") == news and here.read_bytes() == content
    there.unlink()
    assert remote(there.parent).mirror({"lines": here}) == {"lines": None} and here.exists()


def test_a_download_takes_no_link_and_refuses_a_file_that_changed_on_the_way(tmp_path, monkeypatch):
    (run := tmp_path / "there/run").mkdir(parents=True)
    (run / "weights").write_bytes(b"weights")
    (run / "link").symlink_to(__file__)
    (tar := tmp_path / "tar").write_text("#!/bin/sh\n/bin/tar \"$@\" | sed 's/\\x00weights\\x00/\\x00damaged\\x00/'\n")
    tar.chmod(0o755)
    with monkeypatch.context() as patch, pytest.raises(RunError, match="came back with other hashes: weights"):
        patch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        remote(run.parent).download("run", tmp_path / "here", lambda name: True)
    remote(run.parent).download("run", tmp_path / "here", lambda name: True)
    assert {path.name: path.read_bytes() for path in (tmp_path / "here").iterdir()} == {"weights": b"weights"}
