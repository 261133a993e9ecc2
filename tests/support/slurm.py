"""A real Slurm cluster of two nodes on the loopback interface, with sshd before it. `make slurm` starts it.

Its daemons, keys and state are in `.slurm/`, and nothing of the machine's own Slurm or SSH set-up is used.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

FOLDER = Path(__file__).parents[2] / ".slurm"
SLURM_CONF, SSH_CONFIG = FOLDER / "slurm.conf", FOLDER / "ssh_config"
HOST = "test-cluster"  # Its name in SSH_CONFIG.
NODES = ("node1", "node2")
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "sshd", "ssh", "ssh-keygen")
_PATH = os.pathsep.join([os.defpath, "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"])


def slurm(*command):
    """Runs one of Slurm's commands, and returns its output."""
    environment = {"PATH": _PATH, "SLURM_CONF": str(SLURM_CONF)}
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True, timeout=60).stdout


def is_running():
    return len(_daemons()) == 3 + len(NODES)


def sshd_port():
    return int((FOLDER / "sshd.port").read_text())


def start():
    if missing := [program for program in _PROGRAMS if not shutil.which(program, path=_PATH)]:
        sys.exit(f"Not installed: {', '.join(missing)}. The tests that need Slurm will be skipped.")
    if os.geteuid():
        sys.exit("slurmd needs root. The tests that need Slurm will be skipped.")
    stop()
    FOLDER.mkdir(mode=0o755)
    try:
        _start_slurm()
        _start_sshd()
        _wait_until(lambda: is_running() and slurm("sinfo", "-hN", "-p", "main", "-o%T").split() == ["idle"] * 2)
    except (subprocess.SubprocessError, TimeoutError) as error:
        logs = "".join(log.read_text()[-2000:] for log in FOLDER.glob("*.log"))
        stop()
        sys.exit(f"{logs}Slurm did not start: {error}. The tests that need it will be skipped.")
    print(f"Slurm runs. Use it with SLURM_CONF={SLURM_CONF}, or with: ssh -F {SSH_CONFIG} {HOST}")


def stop():
    if is_running():
        with suppress(subprocess.SubprocessError, TimeoutError):
            slurm("scancel", "--me")
            _wait_until(lambda: not slurm("squeue", "-h"))
    for daemon in (daemons := _daemons()):
        daemon.kill()
    psutil.wait_procs(daemons, timeout=5)
    shutil.rmtree(FOLDER, ignore_errors=True)


def _start_slurm():
    (key := FOLDER / "munge.key").touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    files = [f"--{name}-file={FOLDER}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    slurm("munged", "--force", f"--socket={FOLDER}/munge.socket", *files)
    nodes = (f"NodeName={name} NodeAddr=127.0.0.1 Port={_free_port()} CPUs=8 RealMemory=8000" for name in NODES)
    SLURM_CONF.write_text(f"""\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={_free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={FOLDER}/munge.socket,cred_expire=5
StateSaveLocation={FOLDER}/state
SlurmdSpoolDir={FOLDER}/spool-%n
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdPidFile={FOLDER}/%n.pid
SlurmctldLogFile={FOLDER}/slurmctld.log
SlurmdLogFile={FOLDER}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
{os.linesep.join(nodes)}
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 PriorityTier=2 PreemptMode=OFF
PartitionName=preemptible Nodes=ALL PriorityTier=1
PartitionName=closed Nodes=ALL State=DOWN
""")
    slurm("slurmctld", "-c")
    for name in NODES:
        (FOLDER / f"spool-{name}").mkdir()
        slurm("slurmd", "-N", name)


def _start_sshd():
    for key in ("host_key", "user_key"):
        slurm("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", FOLDER / key)
    (FOLDER / "sshd.port").write_text(str(_free_port()))
    (FOLDER / "known_hosts").write_text(f"{HOST} {(FOLDER / 'host_key.pub').read_text()}")
    (FOLDER / "home").mkdir()
    (FOLDER / "home/.bash_profile").write_text("echo Welcome to the cluster\n")  # As login nodes do.
    (FOLDER / "home/.bash_logout").write_text("echo Goodbye; false\n")  # Debian's own fails with no terminal.
    (FOLDER / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{sshd_port()}
HostKey {FOLDER}/host_key
AuthorizedKeysFile {FOLDER}/user_key.pub
PidFile {FOLDER}/sshd.pid
AuthenticationMethods publickey
StrictModes no
UsePAM yes
SetEnv SLURM_CONF={SLURM_CONF} HOME={FOLDER}/home
AcceptEnv *
""")
    SSH_CONFIG.write_text(f"""\
Host {HOST}
    HostName 127.0.0.1
    Port {sshd_port()}
    User {getpass.getuser()}
    IdentityFile {FOLDER}/user_key
    IdentitiesOnly yes
    HostKeyAlias {HOST}
    UserKnownHostsFile {FOLDER}/known_hosts
""")
    Path("/run/sshd").mkdir(exist_ok=True)
    slurm(shutil.which("sshd", path=_PATH), "-f", FOLDER / "sshd_config", "-E", FOLDER / "sshd.log")


def _daemons():
    """Returns the processes in the pid files, unless their ids have gone to other programs."""
    daemons = []
    for file in FOLDER.glob("*.pid"):
        with suppress(psutil.Error, ValueError):
            process = psutil.Process(int(file.read_text()))
            is_ours = process.name() in _PROGRAMS and abs(process.create_time() - file.stat().st_mtime) < 60
            daemons += [process] if is_ours and process.status() != psutil.STATUS_ZOMBIE else []
    return daemons


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _wait_until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("it took too long")
        time.sleep(0.2)


if __name__ == "__main__":
    {"start": start, "stop": stop}[sys.argv[1]]()
