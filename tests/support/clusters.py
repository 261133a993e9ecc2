"""The test cluster as a studio uses it: over SSH, through a connection that a test can cut."""

import shlex
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from llm_studio.records.clusters import RemoteJob
from tests.support import slurm
from tests.support.processes import until

_STAND_IN = Path(__file__).parent / "bin/stand-in"


class Link:
    """A TCP relay to sshd."""

    def __init__(self):
        self._server, self._sockets = socket.create_server(("127.0.0.1", 0)), []
        self.port, self.is_down, self.cuts = self._server.getsockname()[1], False, 0
        self.cut_after = {"up": None, "down": None}  # It is cut once, after so many more bytes in one direction.
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.cuts += 1
        while self._sockets:
            with suppress(OSError, IndexError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def go_down(self):
        self.is_down = True
        self.cut()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                if self.is_down:
                    client.close()
                    continue
                self._sockets += [client, host := socket.create_connection(("127.0.0.1", slurm.sshd_port()))]
                for arguments in ((client, host, "up"), (host, client, "down")):
                    arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, source, target, direction):
        with suppress(OSError):
            while data := source.recv(16384):
                if (left := self.cut_after[direction]) is not None:
                    self.cut_after[direction] = left - len(data) if left > len(data) else None
                    if left <= len(data):
                        self.cut()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class ClusterFixture:
    def __init__(self, studio, tmp_path, monkeypatch):
        if not slurm.is_running():
            pytest.skip("Slurm is not running: start it with `make slurm`")
        self.studio, self.link = studio, Link()
        self.folder = tmp_path / "it's $(touch injected) `here` é"  # A path is text in every script.
        config = slurm.SSH_CONFIG.read_text().replace(f"Port {slurm.sshd_port()}", f"Port {self.link.port}")
        (tmp_path / "ssh_config").write_text(config + "    SendEnv HF_TOKEN LLM_STUDIO_*\n")
        monkeypatch.setenv("PYTEST_SSH_CONFIG", str(tmp_path / "ssh_config"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.is_down = False
        for experiment in self.studio.experiments.list():
            self.studio.experiments.delete(experiment.id)
        for job in self.studio.jobs.list():
            self.studio.jobs.wait(job.id, 100)
        self.link.close()

    def settings(self, *, stand_in=False, variables=None, **changes):
        """Returns a cluster's settings. With `stand_in`, its llm-studio trains nothing and starts at once."""
        variables = {
            "SLURM_CONF": slurm.SLURM_CONF,
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
            **(variables or {}),
        }
        path = _STAND_IN if stand_in else Path(sys.executable).parent
        lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
        setup = "\n".join([*lines, f"PATH={shlex.quote(str(path))}:$PATH", "cd /"])
        return {"host": slurm.HOST, "folder": str(self.folder), "setup": setup, **changes}

    def add(self, **changes):
        self.studio.clusters.add("alpha", **self.settings(**changes))

    def remote(self, experiment):
        """Returns the experiment's folder on the cluster."""
        return Path(until(lambda: RemoteJob.load(self.studio.run_folder(experiment.id))).path)

    def slurm_jobs(self, experiment):
        """Returns the state of each job that Slurm has had for the experiment, by id."""
        lines = slurm.slurm("squeue", "-ah", "--states=all", "-n", self.remote(experiment).name, "-o", "%i %T")
        return dict(map(str.split, lines.splitlines()))

    def progress(self, experiment):
        return self.studio.experiments.get(experiment.id).progress

    def wait_for_status(self, experiment, words):
        return until(lambda: words in (status := self.progress(experiment).get("cluster_status", "")) and status, 60)

    def wait_for_start(self, experiment, number=1):
        """Returns the id of the Slurm job, once the stand-in has started for the given time."""
        folder = self.remote(experiment)
        starts, progress = folder / "starts", folder / "run/progress.json"
        until(lambda: starts.exists() and len(starts.read_text().split()) == number and progress.exists(), 60)
        return max(self.slurm_jobs(experiment), key=int)
