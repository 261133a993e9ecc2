"""Slurm: a job's options and script, and the commands that submit, find and cancel it."""

import re
import shlex
from importlib.resources import files

from jinja2 import Template

from llm_studio.bundles.contents import JOB_SCRIPT
from llm_studio.engines.batch_job import BatchJob, BatchStatus, RefusedError
from llm_studio.engines.shell import CommandError, UnreachableError
from llm_studio.settings.clusters import ClusterSettings, parse_time_limit
from llm_studio.settings.config import HardwareSettings

_LOG_FILE, _START_LINE = "slurm.log", "Starting on "
_KILLED_STATES = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT")
_ENDED_STATES = ("COMPLETED", "FAILED", *_KILLED_STATES)
_CPUS_PER_GPU = 4
_MAX_WARNING_SECONDS = 600
_NICE = 10_000
_NO_FILTERS = "unset ${!SQUEUE_@} ${!SCANCEL_@}"  # The user's defaults could hide the job.
# Of all the calls for one attempt, only the one that makes its folder submits. The others wait for what sbatch said.
_SUBMIT_ONCE = """
trap '' HUP PIPE
mkdir -p attempts
if mkdir {attempt} 2> /dev/null; then
    if [ -z "$({squeue})" ]; then
        rm -f run/outcome.json run/progress.json {log}
        HF_HUB_OFFLINE=1 {sbatch} < /dev/null > {attempt}/output 2>&1 || true
    fi
    touch {attempt}/output {attempt}/done
fi
for second in $(seq 120); do [ -e {attempt}/done ] || sleep 1; done
cat {attempt}/output 2> /dev/null || true
"""


class SlurmJob(BatchJob):
    """All attempts have the folder's name as their job name, by which they are found with no id and no accounting."""

    programs = ("sbatch", "squeue", "scancel", "scontrol", "srun")
    _job_id: str | None = None

    @staticmethod
    def training_script(cluster: ClusterSettings | None, hardware: HardwareSettings, name: str) -> bytes:
        template = Template(files(__package__).joinpath("job.sbatch.jinja").read_text(), keep_trailing_newline=True)
        options = [re.sub(r"=(.*[\s#].*)", r'="\1"', option) for option in _list_options(cluster, hardware, name)]
        setup = cluster.setup if cluster else ""
        return template.render(options=options, setup=setup, processes=hardware.processes, start=_START_LINE).encode()

    def submit(self, hardware: HardwareSettings, *, time_limit: str | None = None, gives_way: bool = False) -> None:
        self.status()  # Nothing is begun while the controller is down.
        options = _list_options(self.remote.cluster, hardware, self.remote.name)
        options += [f"--time={time_limit}"] if time_limit else []
        options += [f"--nice={_NICE}"] if gives_way else []
        sbatch = shlex.join(["sbatch", "--parsable", "--export=ALL", *options, JOB_SCRIPT])
        attempt = f"attempts/{self.remote.attempt}"
        script = _SUBMIT_ONCE.format(attempt=attempt, squeue=self._squeue, sbatch=sbatch, log=_LOG_FILE)
        output = self.folder.run(f"{_NO_FILTERS}\n{script}", with_setup=True)
        if match := re.search(r"^(\d+)(;.*)?$", output, re.MULTILINE):
            self._job_id = match[1]
        elif not (self.status().is_active or self.folder.has(_LOG_FILE)):  # sbatch may time out, and yet be heard.
            words = " ".join(output.split()) or "sbatch gave no answer."
            raise RefusedError(f"Slurm refused the job: {words}")

    def find_max_time(self) -> str | None:
        """Returns the partition's time limit, if it has one. Many clusters take a longer job, and never start it."""
        wanted = self.remote.cluster.partition
        for line in self._ask("sinfo --noheader --all --format='%P %l' 2> /dev/null || true").splitlines():
            name, _, limit = line.partition(" ")
            if (name.rstrip("*") == wanted if wanted else name.endswith("*")) and limit[:1].isdecimal():
                return limit
        return None

    def status(self) -> BatchStatus:
        lines = self._ask(f"{self._squeue} --states=all --format='%i %T %r'").splitlines()
        jobs = [(*line.split(" ", 2), "")[:3] for line in lines]
        active = [job for job in jobs if job[1] not in _ENDED_STATES]
        job_id, state, reason = next(iter(active or (job for job in jobs if job[0] == self._job_id)), ("", "", ""))
        self._job_id = job_id or self._job_id
        if not state and self._job_id:  # squeue soon forgets a job that has ended. Not every cluster has accounting.
            words = self._ask(f"sacct -nXP -o State -j {shlex.quote(self._job_id)} 2> /dev/null || true").split()
            state = words[0] if words and words[0] in _ENDED_STATES else ""
        because = f" ({reason})" if reason not in ("", "None") else ""
        job = f"Slurm job {self._job_id}" if self._job_id else "The Slurm job"
        description = f"{job} on {self.remote.cluster.name}: {state or 'ended'}{because}"
        return BatchStatus(
            bool(active), state in ("RUNNING", "COMPLETING"), description, was_killed=state in _KILLED_STATES
        )

    def cancel(self) -> None:
        self._ask(f'scancel --quiet --user="$(id -un)" --name={self.remote.name}')

    def read_log(self) -> str:
        return self.folder.read(_LOG_FILE).rpartition(_START_LINE)[2]

    def find_own_errors(self, output: str) -> list[str]:
        return re.findall(r"^.*(?:slurmstepd\S*|srun|\]):? error: .*", output, re.MULTILINE)

    @property
    def _squeue(self) -> str:
        return f'squeue --noheader --all --user="$(id -un)" --name={self.remote.name}'

    def _ask(self, command: str) -> str:
        try:
            return self.folder.shell.run(f"{_NO_FILTERS}\n{command}", with_setup=True)
        except CommandError as error:
            raise UnreachableError(f"Slurm did not answer: {error}") from None


def _list_options(cluster: ClusterSettings | None, hardware: HardwareSettings, name: str) -> list[str]:
    cluster = cluster or ClusterSettings(name="any")
    given, uses_gpus = shlex.split(cluster.options), hardware.device != "cpu"
    warning = min(_MAX_WARNING_SECONDS, parse_time_limit(cluster.time_limit) // 4)
    options = [f"--job-name={name}", "--dependency=singleton", f"--nodes={hardware.nodes}", "--ntasks-per-node=1"]
    resources = [name for option in given if option.startswith("--gres=") for name in option[7:].split(",")]
    gpu = next((name for name in resources if name.partition(":")[0] == "gpu"), "gpu")  # It may name their type.
    if resources := [*([f"{gpu}:{hardware.processes}"] if uses_gpus else []), *(x for x in resources if x != gpu)]:
        options.append(f"--gres={','.join(resources)}")
    if not any(option.startswith("--cpus-per") for option in given):
        options.append(f"--cpus-per-task={hardware.processes * (_CPUS_PER_GPU if uses_gpus else 1)}")
    options += [f"--{key}={value}" for key in ("partition", "account") if (value := getattr(cluster, key))]
    options += [f"--time={cluster.time_limit}", f"--signal=B:USR1@{warning}", "--requeue"]
    return [*options, f"--output={_LOG_FILE}", "--open-mode=append", *(x for x in given if not x.startswith("--gres="))]
