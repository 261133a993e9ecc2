from llm_studio.jobs.devices import assign_devices
from llm_studio.models.hardware import Gpu
from llm_studio.records.specs import ResourceRequest

GPUS = [Gpu(index, name, "card", 2**34) for index, name in enumerate("abc")]


def test_jobs_run_side_by_side_on_free_gpus_in_order():
    assert assign_devices([ResourceRequest(), ResourceRequest(), ResourceRequest()], ["b"], GPUS) == {
        0: ["a"],
        1: ["c"],
    }


def test_a_large_job_is_not_starved_but_cpu_work_passes_it():
    assert assign_devices([ResourceRequest(processes=3), ResourceRequest(), ResourceRequest("cpu")], ["a"], GPUS) == {
        2: ["cpu"]
    }


def test_a_job_that_waits_for_a_particular_gpu_holds_back_only_that_one():
    assert assign_devices([ResourceRequest(gpus=[0]), ResourceRequest(processes=2, gpus=[1, 2])], ["a"], GPUS) == {
        1: ["b", "c"]
    }


def test_without_gpus_one_job_runs_at_a_time_and_an_impossible_one_blocks_nothing():
    assert assign_devices(
        [ResourceRequest("cuda"), ResourceRequest(), ResourceRequest(), ResourceRequest("none")], [], []
    ) == {0: None, 1: ["cpu"], 3: []}


def test_a_gpu_that_another_program_fills_comes_last():
    assert assign_devices([ResourceRequest()], [], [Gpu(0, "a", "card", 2**34, used=2**33), GPUS[1]]) == {0: ["b"]}


def test_live_models_share_a_device_and_a_run_goes_where_it_fits_beside_them():
    live, small, large = ResourceRequest(is_shared=True), ResourceRequest(memory=2**32), ResourceRequest(memory=2**33)
    assert assign_devices([live, small], [], GPUS[:1]) == {0: ["a"], 1: ["a"]}
    assert assign_devices([small, live], ["a", "b", "c"], GPUS) == {1: ["a"]}
    kept = {"a": 2**33}
    assert assign_devices([small, small], ["b"], GPUS, kept) == {0: ["c"], 1: ["a"]}
    assert assign_devices([large, large], ["b"], GPUS, kept) == {0: ["c"]}
    assert assign_devices([large], [], GPUS[:1], kept) == {0: ["a"]}  # The user was warned, and went on.
