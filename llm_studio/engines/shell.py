"""Runs Bash scripts on a cluster's login node: this machine, or a host that the user's own OpenSSH reaches.

A script travels on standard input, so no login shell parses it, and nothing in it shows in a list of processes.
"""

import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from llm_studio.errors import InputError, RunError
from llm_studio.settings.clusters import ClusterSettings
from llm_studio.utils.files import fingerprint
from llm_studio.utils.folders import private_temp_folder

StreamHandler = Callable[[IO[bytes]], object]
_MARKER = "llm-studio: the output begins"  # A login shell may print a greeting before it.
_SSH_FAILED = 255
_SSH_OPTIONS = (
    *("BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "ForwardAgent=no", "ClearAllForwardings=yes"),
    *("ConnectTimeout=30", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
)
# sbatch hands its whole environment to the job. ssh sends only what its config names, and a proxy may need a key.
_ANY_KEY = re.compile(r"^LLM_STUDIO_|(^|_)(TOKEN|(API)?KEY|SECRET|PASS(WORD|WD)?|CREDENTIAL)S?(_|$)", re.IGNORECASE)
_STUDIO_KEYS = re.compile(r"^LLM_STUDIO_|^HF_TOKEN$")


class UnreachableError(RunError):
    """The login node or the scheduler did not answer. What was asked may have happened all the same."""


class CommandError(RunError):
    """A script failed. The message is what it printed."""


def quote_path(path: str) -> str:
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


class Shell:
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster
        withheld = _STUDIO_KEYS if cluster.host else _ANY_KEY
        self._environment = {name: value for name, value in os.environ.items() if not withheld.search(name)}
        if not cluster.host:  # Then the studio's own installation serves, unless the set-up commands name another.
            self._environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])

    def run(
        self,
        script: str,
        *,
        with_setup: bool = False,
        write_input: StreamHandler | None = None,
        read_output: StreamHandler | None = None,
    ) -> str:
        """Runs a script until its first error, and returns the output that `read_output` has not taken.

        `with_setup` runs it in a login shell, after the cluster's set-up commands.
        """
        setup = f"eval {shlex.quote(self._cluster.setup)} < /dev/null >&2" if with_setup else ""
        # Bash reads all of the braces before it runs any, and leaves what follows them to the script. It ends with
        # `exec`, since `exit` would run ~/.bash_logout, and with 0 or 1, since other statuses are ssh's own.
        body = f"(\nset -e -o pipefail\n{script}\n)"
        text = "\n".join(
            ["{", setup, "set +eux", f"echo; echo '{_MARKER}'", body, 'exec sh -c "exit $(($? != 0))"', "}\n"]
        )
        command = [*self._ssh, "bash", *(["--login"] if with_setup and self._ssh else []), "-s"]
        with tempfile.TemporaryFile() as errors:
            pipe, broken = subprocess.PIPE, None
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=self._environment) as process:
                assert process.stdin is not None and process.stdout is not None
                with suppress(BrokenPipeError), process.stdin as stdin:
                    stdin.write(text.encode())
                    if write_input:
                        write_input(stdin)
                has_begun = f"{_MARKER}\n".encode() in process.stdout
                try:
                    if read_output and has_begun:
                        read_output(process.stdout)
                except tarfile.TarError as error:  # The exit status tells why.
                    broken = error
                output = process.stdout.read().decode(errors="replace")
            errors.seek(0)
            words = " ".join(errors.read()[-1500:].decode(errors="replace").split())
        if self._ssh and (process.returncode == _SSH_FAILED or process.returncode < 0):
            raise UnreachableError(f"ssh to {self._cluster.host} failed: {words or 'the connection was lost'}")
        if process.returncode or broken or not has_begun:
            raise CommandError(words or str(broken or "The shell ended before it had run the command."))
        return output

    def run_setup(self) -> str:
        """Returns what the set-up commands print, errors too."""
        return " ".join(self.run(f"(set +e; eval {shlex.quote(self._cluster.setup)}) < /dev/null 2>&1 || true").split())

    @cached_property
    def _ssh(self) -> list[str]:
        """Returns the command's start. Calls share one connection: the user's, if their config has one, or ours."""
        if not (host := self._cluster.host):
            return []
        options = list(_SSH_OPTIONS)
        try:
            config = subprocess.run(["ssh", "-G", "--", host], capture_output=True, text=True, env=self._environment)
        except FileNotFoundError:
            raise InputError("A cluster with an SSH host needs OpenSSH's client, and ssh is not on PATH.") from None
        if not re.search("^controlpath ", config.stdout, re.MULTILINE):
            with suppress(OSError):
                socket = private_temp_folder() / fingerprint(config.stdout)[:12]  # A socket's path must be short.
                options += ["ControlMaster=auto", f'ControlPath="{socket}"', "ControlPersist=60"]
        return ["ssh", *(f"-o{option}" for option in options), "--", host]
