"""Helpers that run the real command and the real server."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx

from llm_studio.inference.params import SamplingParams
from llm_studio.records.job_folder import JobFolder
from llm_studio.serving.protocol import GenerationRequest
from tests.support.forked import ForkedProcess
from tests.support.tables import user

COMMAND = str(Path(sys.executable).with_name("llm-studio"))
PROBE = "tests.support.process_probe"
TOKEN = "test-login-token"
_CLI = "llm_studio_app.cli"


def cli(*arguments, status=0, env=None, input=""):
    """Runs the command. With `env` it is the installed script, since the variables would take a new fork server."""
    if env:
        command = [COMMAND, *map(str, arguments)]
        completed = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, input=input)
    else:
        completed = ForkedProcess(_CLI, arguments, os.environ, input=input).wait()
    assert completed.returncode == status, completed.stderr
    assert "Traceback" not in completed.stderr
    return completed


def without_fork_server(folder):
    """Returns variables under which jobs are spawned, for a server whose jobs need no torch or that runs none."""
    (sockets := folder / f"llm-studio-{os.geteuid()}").mkdir(exist_ok=True)
    sockets.chmod(0o755)  # A folder that others can reach is never used.
    return {"TMPDIR": str(folder)}


def until(condition, seconds=120, pause=None):
    """Without a `pause`, a long wait asks less often, and so leaves the cores to what it waits for."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never came true"
        time.sleep(pause or min(0.2, 0.03 + waited / 50))
    return value


def read_probe(log):
    """Returns what the probe that writes to this log has found."""
    return json.loads(until(lambda: log.exists() and (text := log.read_text()).endswith("\n") and text, 60))


def job_folder(studio, job_id):
    """Returns the folder of a job that is not an experiment's training."""
    return JobFolder(studio.home / "jobs" / str(job_id))


def raw(server, method, path, **headers):
    """Returns the status of a request that is sent as it is given. httpx would tidy the path and correct the length."""
    connection = http.client.HTTPConnection(httpx.URL(server.url).netloc.decode())
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    status = connection.getresponse().status
    connection.close()
    return status


class Server:
    """A running `llm-studio serve`. It is forked, unless a `command` is given to spawn."""

    def __init__(self, home, *arguments, command=None, env=None, cwd=None):
        variables = os.environ | {"LLM_STUDIO_HOME": str(home), "LLM_STUDIO_TOKEN": TOKEN} | (env or {})
        arguments = ["serve", "--port", "0", "--no-browser", *arguments]
        if command:
            self.process = subprocess.Popen(
                [command, *arguments], env=variables, stdout=subprocess.PIPE, text=True, cwd=cwd
            )
            printed = self.process.stdout.readline()
        else:
            fork = self.process = ForkedProcess(_CLI, arguments, variables)
            until(lambda: fork.read("stdout").endswith("\n") or not fork.is_running(), pause=0.01)
            printed = fork.read("stdout") or fork.read("stderr")
        assert "http://" in printed, printed
        self.link = re.search(r"http://\S+", printed)[0]
        self.url = self.link.partition("?")[0]
        token = self.link.partition("token=")[2]
        self.client = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )
        self.client.get("healthz").raise_for_status()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        if isinstance(self.process, ForkedProcess):
            print(self.process.wait().stderr, file=sys.stderr)  # So that a failing test shows the server's errors.
        else:
            self.process.communicate()


def ask(studio, model, max_tokens=4, text="Hi"):
    """Sends a chat request through the queue, and returns once the request has its job."""
    request = GenerationRequest(model=model, messages=[user(text)], params=SamplingParams(max_tokens=max_tokens))
    stream = studio.serving.generate(request)
    until(lambda: stream.job_id)
    return stream


def reply_to(stream):
    return until(lambda: stream.output.finished and stream.output)
