import psutil
import torch

from llm_studio.serving.thread_limit import ThreadLimit


def test_torch_gets_the_cores_that_other_processes_leave(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil.Process, "cpu_percent", lambda process: 100)
    monkeypatch.setattr("llm_studio.serving.thread_limit._INTERVAL_SECONDS", -1)
    limit = ThreadLimit()
    for busy_cores in (1, 5, 8):
        monkeypatch.setattr(psutil, "cpu_percent", lambda percpu, count=busy_cores: [100] * count)
        limit.update()
    assert chosen == [6, 4, 1]
