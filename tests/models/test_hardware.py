from types import SimpleNamespace

import psutil
import pynvml

from llm_studio.models.hardware import Gpu, find_gpus
from llm_studio.settings.loading import load_config
from llm_studio.training.preflight import check_model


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


def test_quantization_is_not_counted_on_to_shrink_experts():
    config = load_config({"model": {"name": "owner/experts", "quantization": "nf4"}, "data": {"train": "t.csv"}})
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 32000}
    card = [Gpu(0, "a", "card", 40 * 2**30)]
    assert check_model(config, sizes, card) == []
    experts, memory = check_model(config, sizes | {"num_local_experts": 8}, card)
    assert "does not quantize the experts" in experts and "about 85 GiB" in memory
