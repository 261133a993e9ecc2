"""Measures how long other clients and the owner wait while the endpoint is flooded, or sent a prompt that is too long.

    python -m benchmarks.endpoint_load HuggingFaceTB/SmolLM2-135M-Instruct

Only the command and HTTP are used, so the same file measures any release.
"""

import argparse
import http.client
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import psutil
from websockets.sync.client import connect

from benchmarks.startup import serve
from benchmarks.workloads import WORDS

_FLOOD, _PROMPT_BYTES = 200, 3_900_000


def complete(api: httpx.Client, messages: list[str], **changes: object) -> int:
    """Returns the status of a request for one token. httpx would take much of the CPU that the server needs."""
    turns = [{"role": "user", "content": text} for text in messages]
    connection = http.client.HTTPConnection(api.base_url.netloc.decode(), timeout=600)
    body = json.dumps({"model": "experiment-1", "messages": turns, "max_tokens": 1} | changes)
    connection.request("POST", "/v1/chat/completions", body, {"Authorization": api.headers["Authorization"]})
    return connection.getresponse().status


def open_page(api: httpx.Client, location: str = "experiments", card: str = "experiments") -> None:
    """Opens a page as a browser does, and waits for one of its cards."""
    headers = {"Authorization": api.headers["Authorization"]}
    address = f"ws://{api.base_url.netloc.decode()}/_s/"
    with connect(address, additional_headers=headers, proxy=None, open_timeout=600) as socket:
        socket.send(f"+ / {location}")
        while f'"{card}"' not in str(socket.recv()):
            pass


def longest_wait(probe: Callable[[], object], is_over: Callable[[], bool]) -> float:
    longest = 0.0
    while not (longest and is_over()):
        started = time.perf_counter()
        probe()
        longest = max(longest, time.perf_counter() - started)
        time.sleep(0.1)
    return longest


def measure(api: httpx.Client, title: str, requests: list[list[str]], *, with_client: bool) -> None:
    """Sends the requests at once. `with_client` adds another client's short ones, which a flood would rightly queue."""
    probes: list[Callable[[], object]] = [partial(api.get, api.base_url.join("/healthz")), partial(open_page, api)]
    probes += [partial(complete, api, ["Hello"])] if with_client else []
    memory, started = resident_bytes(), time.perf_counter()
    with ThreadPoolExecutor(len(requests) + len(probes)) as pool:
        sent = [pool.submit(complete, api, messages) for messages in requests]
        waits = [pool.submit(longest_wait, probe, lambda: all(each.done() for each in sent)) for probe in probes]
    statuses = ", ".join(f"{count} of {status}" for status, count in sorted(Counter(s.result() for s in sent).items()))
    cells = [f"{wait.result():.2f} s" for wait in waits] + ([] if with_client else [""])
    grown = (resident_bytes() - memory) / 2**20
    print(f"| {title} | {statuses} | {time.perf_counter() - started:.1f} s | {' | '.join(cells)} | {grown:+.0f} MiB |")


def resident_bytes() -> int:
    """Returns the memory of the server and of the workers, which a fork server has started."""
    ours = (each for each in psutil.process_iter(["cmdline"]) if "llm" in " ".join(each.info["cmdline"] or ()))
    return sum(process.memory_info().rss for process in ours)


def train(api: httpx.Client, model: str) -> None:
    table = "prompt,chosen,rejected\nHi,Hello!,What?\n"
    dataset_id = api.post("datasets", files={"file": ("pairs.csv", table)}).raise_for_status().json()["id"]
    config = {"model": {"name": model}, "data": {"validation_fraction": 0}}
    api.post("experiments", json={"dataset_id": dataset_id, "config": config}).raise_for_status()
    while api.get("experiments/1").json()["status"] in ("queued", "running"):
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    words = " ".join(random.Random(0).choices(WORDS, k=_PROMPT_BYTES))[:_PROMPT_BYTES]
    with tempfile.TemporaryDirectory() as home, serve(home) as api:
        train(api, parser.parse_args().model)
        print("| Load | Replies | Over in | /healthz | A page | Another client | Memory |\n" + "|---" * 7 + "|")
        measure(api, f"{_FLOOD} requests, model not loaded", [["Hello"]] * _FLOOD, with_client=False)
        measure(api, f"{_FLOOD} requests", [["Hello"]] * _FLOOD, with_client=False)
        measure(api, "One short request", [["Hello"]], with_client=True)
        measure(api, "3.9 MB of words", [[words]], with_client=True)
        measure(api, "3.9 MB of spaces", [[" " * _PROMPT_BYTES + "?"]], with_client=True)
        measure(api, "3.9 MB of messages", [["a"] * (_PROMPT_BYTES // 34)], with_client=True)
        for job in api.get("jobs").json():
            api.delete(f"jobs/{job['id']}")


if __name__ == "__main__":
    main()
