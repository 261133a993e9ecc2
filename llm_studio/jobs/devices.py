"""The assignment of devices to waiting jobs, which decides which of them start now."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from llm_studio.models.hardware import MEMORY_UTILIZATION, Gpu, has_rocm
from llm_studio.records.specs import ResourceRequest

CPU = "cpu"  # One device: a job on the CPU, or on Apple's or AMD's GPUs, uses all of it.


class EligibleDevices(NamedTuple):
    """The devices that a job could run on, best first, and how many of them it takes."""

    devices: list[str]
    num_required: int


def assign_devices(
    waiting: Sequence[ResourceRequest],
    busy: Collection[str],
    gpus: Sequence[Gpu],
    reserved: Mapping[str, int] | None = None,
) -> dict[int, list[str] | None]:
    """Returns the devices of each job that starts now, by its index in `waiting`, and None for one that never can.

    A job that must wait holds back every device that it could use, so that later, smaller jobs cannot starve it.
    `reserved` is the memory that live aliases keep on each GPU.
    """
    taken = set(busy)
    assigned: dict[int, list[str] | None] = {}
    for index, request in enumerate(waiting):
        eligible, count = find_eligible_devices(request, gpus)
        eligible = _plan_around(reserved or {}, request, eligible, gpus)
        free = [device for device in eligible if device not in taken]
        if len(eligible) < count:
            assigned[index] = None
        elif request.is_shared:
            assigned[index] = (free or eligible)[:count]
        elif len(free) >= count:
            assigned[index] = free[:count]
            taken.update(free[:count])
        else:
            taken.update(eligible)
    return assigned


def _plan_around(
    reserved: Mapping[str, int], request: ResourceRequest, eligible: list[str], gpus: Sequence[Gpu]
) -> list[str]:
    """Returns the devices without those on which the job does not fit beside live aliases, unless too few are left."""
    room = {gpu.uuid: MEMORY_UTILIZATION * gpu.memory - reserved[gpu.uuid] for gpu in gpus if gpu.uuid in reserved}
    fitting = [device for device in eligible if request.memory <= room.get(device, request.memory)]
    return sorted(fitting if len(fitting) >= request.processes else eligible, key=room.__contains__)


def find_eligible_devices(request: ResourceRequest, gpus: Sequence[Gpu]) -> EligibleDevices:
    if request.device == "none":
        return EligibleDevices([], 0)
    takes_any = request.device == "auto" or has_rocm()
    if request.device in ("cpu", "mps") or (takes_any and not gpus and not request.gpus):
        return EligibleDevices([CPU], 1)
    emptiest_first = sorted(gpus, key=lambda gpu: gpu.used // 2**30)  # Other programs may be using some.
    allowed = [gpu.uuid for gpu in emptiest_first if not request.gpus or gpu.index in request.gpus]
    return EligibleDevices(allowed, request.processes)


def choose_to_preempt(
    waiting: Sequence[ResourceRequest], busy: Collection[str], trials: Sequence[Sequence[str]], gpus: Sequence[Gpu]
) -> list[int]:
    """Returns the indices of the fewest running trials that must stop for all waiting jobs that then can start.

    `busy` are the devices of other work, and `trials` those of each trial. The last are the first to be stopped.
    """

    def find_starting(kept: Collection[int]) -> set[int]:
        return set(assign_devices(waiting, [*busy, *(device for index in kept for device in trials[index])], gpus))

    kept: list[int] = []
    for index in range(len(trials)):
        if find_starting([*kept, index]) == find_starting([]):
            kept.append(index)
    return [index for index in range(len(trials)) if index not in kept]
