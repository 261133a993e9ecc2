"""Finding, starting and using a fork server. Wherever there can be none, the caller spawns a process instead."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from llm_studio.utils import fork_server
from llm_studio.utils.files import fingerprint
from llm_studio.utils.folders import private_temp_folder
from llm_studio.utils.fork_server import IDLE_SECONDS, ForkRequest

# A process's descendants try the server that it came from, whatever libraries and torchrun add to their environment.
# This holds only its socket's name, so that they too look in no folder but the private one.
_SERVER_VARIABLE = "LLM_STUDIO_FORK_SERVER"
# No preloaded module keeps what it reads from these, so they may differ among the forks of one server. A difference
# in any other variable takes another server, since libraries read hundreds of them at import.
_PER_PROCESS_PREFIXES = ("LLM_STUDIO_", "PYTEST_")
_PER_PROCESS = {"CUDA_VISIBLE_DEVICES", "HF_TOKEN", "TORCHINDUCTOR_CACHE_DIR", "OLDPWD", "PWD", "SHLVL", "_"}
_INHERITED_STATUS = ("Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed", "Mems_allowed")
_REPLY_SECONDS = 5
_START_SECONDS = 120
_LONGEST_ADDRESS = 107


def fork(request: ForkRequest, descriptors: list[int], should_wait: Callable[[], bool]) -> psutil.Process | None:
    """Returns a fork that runs the request, or None when nothing of it has run.

    A server is started if there is none, and is waited for as long as `should_wait` says.
    """
    with suppress(OSError, psutil.Error), _connect(request.environment, should_wait) as (connection, process):
        environment = request.environment | {_SERVER_VARIABLE: Path(connection.getpeername()).name}
        with suppress(OSError):
            socket.send_fds(connection, [b"\0"], descriptors)
            connection.sendall(json.dumps(request._replace(environment=environment)).encode())
            connection.shutdown(socket.SHUT_WR)
            if connection.recv(16):
                return process
        process.kill()
    return None


def keep_warm(environment: Mapping[str, str], until: threading.Event) -> None:
    """Keeps a server for this environment running, and starts it again if it dies or its code changes."""
    while not until.is_set():
        with suppress(OSError, psutil.Error), _connect(environment, should_wait=lambda: False):
            pass
        until.wait(IDLE_SECONDS / 3)


def get_address(environment: Mapping[str, str]) -> Path:
    """Returns the socket of the server whose forks are what this process would spawn with the environment."""
    if sys.platform != "linux":
        raise OSError("macOS's system libraries do not survive a fork.")
    folder = private_temp_folder()
    python_path = [str(Path(entry).absolute()) for entry in environment.get("PYTHONPATH", "").split(":") if entry]
    key = [sys.executable, __file__, python_path, _get_shared_variables(environment), _get_inherited_state()]
    address = folder / fingerprint(key)
    if len(bytes(address)) > _LONGEST_ADDRESS:
        raise OSError(f"{address} is too long for a socket.")
    return address


def _get_shared_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name not in _PER_PROCESS and not name.startswith(_PER_PROCESS_PREFIXES)
    }


def _get_inherited_state() -> list[str]:
    """Returns what a child inherits besides its environment, as set by a container, Slurm, ulimit, nice or taskset."""
    own = Path("/proc/self")
    status = [line for line in (own / "status").read_text().splitlines() if line.startswith(_INHERITED_STATUS)]
    limits = [file.read_text() for file in (own / "limits", own / "cgroup") if file.exists()]
    namespaces = sorted(str(link.resolve().name) for link in own.glob("ns/*"))
    return [socket.gethostname(), str(os.nice(0)), *status, *limits, *namespaces]


@contextmanager
def _connect(
    environment: Mapping[str, str], should_wait: Callable[[], bool]
) -> Iterator[tuple[socket.socket, psutil.Process]]:
    """Yields a connection to a new fork, and that fork. Raises OSError when there is none to be had."""
    address, inherited = get_address(environment), environment.get(_SERVER_VARIABLE)
    found = _try_connect(address.with_name(inherited)) if inherited else None
    if not (found := found or _try_connect(address)):
        _start_server(address, environment)
        _wait_for_server(address, should_wait)
        found = _try_connect(address)
    if not found:
        raise ConnectionError("No fork server is ready.")
    with found[0]:
        yield found


def _try_connect(address: Path) -> tuple[socket.socket, psutil.Process] | None:
    """Returns a connection and its fork, or None if no server forks. One that is suspended raises TimeoutError."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(FileNotFoundError, ConnectionError):
        connection.settimeout(_REPLY_SECONDS)
        connection.connect(str(address))
        if pid := connection.recv(16):
            return connection.dup(), psutil.Process(int(pid))
    return None


def _start_server(address: Path, environment: Mapping[str, str]) -> None:
    """Starts a server unless one holds the address's lock, which it inherits."""
    with address.with_suffix(".lock").open("a") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        address.unlink(missing_ok=True)  # A server that was killed has left it.
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", fork_server.__name__, address, str(lock.fileno())],
            env=_get_shared_variables(environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        threading.Thread(target=server.wait, daemon=True).start()  # So that it leaves no zombie.


def _wait_for_server(address: Path, should_wait: Callable[[], bool]) -> None:
    """Returns when the server listens or has died, or the caller waits no longer."""
    deadline = time.monotonic() + _START_SECONDS
    with address.with_suffix(".lock").open() as lock:
        while should_wait() and time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return
            is_bound = address.exists()
            time.sleep(0.02)  # Also between its bind and its listen.
            if is_bound:
                return
