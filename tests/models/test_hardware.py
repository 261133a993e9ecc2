from types import SimpleNamespace

import psutil
import pynvml

from llm_studio.models.hardware import Gpu, find_gpus


def test_a_lost_card_hides_no_other_and_one_that_reports_no_memory_has_the_hosts(monkeypatch):
    def unless(broken, value):
        def call(handle):
            if handle == broken:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return value(handle)

        return call

    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": unless(0, int),
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}",
        "nvmlDeviceGetName": lambda handle: "card",
        "nvmlDeviceGetMemoryInfo": unless(2, lambda handle: SimpleNamespace(total=100, used=7)),
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=30),
    }
    for name, call in driver.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find_gpus() == [Gpu(0, "GPU-1", "card", 100, 7, 30), Gpu(1, "GPU-2", "card", psutil.virtual_memory().total)]
