"""Measures what keeping traffic costs an alias, and how long its pages take with 100,000 conversations.

python -m benchmarks.traffic HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx

from benchmarks.endpoint_load import complete, open_page, train
from benchmarks.startup import serve
from benchmarks.workloads import WORDS
from llm_studio.records.traffic import Conversation, TrafficFilter
from llm_studio.store.traffic import TrafficStore

_CLIENTS, _ROUNDS, _CONVERSATIONS = 8, 80, 100_000
_RANDOM = random.Random(0)


def words(count: int) -> str:
    return " ".join(_RANDOM.choices(WORDS, k=count))


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_rate(api: httpx.Client, max_tokens: int, num_requests: int) -> None:
    """Alternates between an alias that keeps traffic and one that does not, since a machine's speed drifts."""

    def rate(model: str) -> float:
        send = partial(complete, api, [prompt], model=model, max_tokens=max_tokens, temperature=0)
        with ThreadPoolExecutor(_CLIENTS) as pool:
            started, statuses = time.perf_counter(), set(pool.map(lambda _: send(), range(num_requests)))
        assert statuses == {200}
        return num_requests / (time.perf_counter() - started)

    prompt = "Tell me a long story."
    rate("plain")
    rounds = [{model: rate(model) for model in _RANDOM.sample(["plain", "kept"], 2)} for _ in range(_ROUNDS)]
    costs = [100 * (1 - each["kept"] / each["plain"]) for each in rounds]
    plain, kept = (statistics.mean(each[model] for each in rounds) for model in ("plain", "kept"))
    margin = 2 * statistics.stdev(costs) / _ROUNDS**0.5
    print(f"| {max_tokens} | {plain:.1f} | {kept:.1f} | {statistics.mean(costs):.1f}% ± {margin:.1f} |")


def fill(home: Path) -> None:
    """Stores four weeks of conversations, one in twenty with a thumb."""
    store, now = TrafficStore(home), datetime.now(UTC)
    for number in range(_CONVERSATIONS):
        conversation = Conversation(
            id=f"chatcmpl-{number}",
            index=0,
            model="kept",
            experiment_id=1,
            time=now - timedelta(days=28 * (1 - number / _CONVERSATIONS)),
            seconds=_RANDOM.expovariate(1),
            finish_reason="stop",
            user=f"user{number % 5000}",
            messages=[{"role": "user", "content": words(60)}],
            answer={"role": "assistant", "content": words(120)},
        )
        store.add(conversation, 2**30)
        if number % 20 == 0:
            store.set_feedback(TrafficFilter(id=conversation.id), {"good": _RANDOM.random() < 0.7})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    with tempfile.TemporaryDirectory() as home, serve(home) as api:
        train(api, parser.parse_args().model)
        for name in ("plain", "kept"):
            settings = {"experiment_id": 1, "keep_traffic": name == "kept", "confirm": True}
            api.put(f"aliases/{name}", json=settings).raise_for_status()
        print("| Tokens in an answer | Requests a second | Keeping traffic | Cost |\n" + "|---" * 4 + "|")
        measure_rate(api, 1, 32)
        measure_rate(api, 32, 8)
        fill(Path(home))
        actions: dict[str, Callable[[], object]] = {
            "Traffic": partial(open_page, api, "alias/kept", "by_model"),
            "Conversations": partial(open_page, api, "alias/kept/conversations", "conversations"),
            "A search for a rare word": partial(api.get, "aliases/kept/conversations?limit=10&search=refund"),
            "A search for a common one": partial(api.get, f"aliases/kept/conversations?limit=10&search={WORDS[0]}"),
            "A dataset of the thumbs": partial(
                api.post, "aliases/kept/dataset", json={"kind": "labelled", "new": True}
            ),
        }
        for title, action in actions.items():
            print(f"{title}: {max(seconds(action) for _ in range(5)):.2f} s, the slowest of five")
        for job in api.get("jobs").json():
            api.delete(f"jobs/{job['id']}")


if __name__ == "__main__":
    main()
