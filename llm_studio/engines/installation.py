"""What is installed on a machine, so that a cluster's node can be compared with the studio."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from llm_studio.errors import RunError
from llm_studio.models.hardware import Gpu, Machine, find_gpus
from llm_studio.models.model_hash import file_sha256
from llm_studio.records.record import FrozenStruct
from llm_studio.utils.files import fingerprint

PACKAGES = ("preference-studio", "torch", "transformers", "peft", "accelerate", "bitsandbytes")


class Installation(FrozenStruct):
    source_hash: str  # Of the library's code, since several commits share a version number.
    versions: dict[str, str]
    gpus: list[Gpu]
    memory: int
    cores: int  # Those that this process may use.
    device: str | None = None  # Where training would run.
    device_error: str | None = None


def describe_installation(*, with_device: bool) -> Installation:
    """`with_device` imports torch, to try the device."""
    package, machine, versions = Path(__file__).parents[1], Machine.local(find_gpus()), {}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    installation = Installation(
        source_hash=fingerprint({str(path.relative_to(package)): file_sha256(path) for path in package.rglob("*.py")}),
        versions=versions,
        gpus=list(machine.gpus),
        memory=machine.memory,
        cores=int(os.environ.get("SLURM_CPUS_ON_NODE") or machine.cores),
    )
    if not with_device:
        return installation
    try:
        from llm_studio.models.device import resolve_device

        return installation.with_changes(device=resolve_device())
    except (ImportError, OSError, RunError) as error:
        return installation.with_changes(device_error=str(error))
