"""The `llm-studio doctor` command."""

import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

import typer

from llm_studio import __version__
from llm_studio.errors import InputError
from llm_studio.utils.explanations import explain_error

from .queue import open_studio
from .terminal import echo

_PACKAGES = ("torch", "transformers", "peft", "accelerate", "bitsandbytes", "h2o-wave")
CheckResult = tuple[str, str]  # A level and a message.


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print only the versions and devices, as JSON.")] = False,
) -> None:
    """Report devices, versions, disk space and whatever would stop a run."""
    if as_json:
        from llm_studio.engines.installation import describe_installation

        echo(describe_installation(with_device=True).model_dump_json())
        return
    echo(
        f"Preference Studio {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    problems = 0
    for check in (_check_packages, _check_devices, _check_workspace):
        try:
            for level, text in check():
                echo(f"{level:<8} {text}")
                problems += level == "PROBLEM"
        except Exception as error:  # Reporting such errors is the command's job.
            echo(f"PROBLEM  {explain_error(error)}")
            problems += 1
    echo("Fix the problems above before a run." if problems else "Nothing here would stop a run.")
    raise typer.Exit(1 if problems else 0)


def _check_packages() -> Iterator[CheckResult]:
    for name in _PACKAGES:
        try:
            yield "ok", f"{name} {version(name)}"
        except PackageNotFoundError:
            yield "PROBLEM", f"{name} is not installed. Run make setup."


def _check_devices() -> Iterator[CheckResult]:
    import torch

    from llm_studio.models.device import resolve_device, resolve_precision
    from llm_studio.models.hardware import GIB, Machine, find_gpus

    gpus = find_gpus()
    yield "ok", Machine.local(gpus).describe()
    for gpu in gpus:
        memory = f"{gpu.used / GIB:.1f} of {gpu.memory / GIB:.0f} GiB in use"
        yield "ok", f"GPU {gpu.index}: {gpu.name}, {memory}, load {gpu.load}%"
    device = resolve_device()  # It raises with the reason if torch cannot use the GPUs.
    (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item()
    yield "ok", f"Training would use {device} in {resolve_precision(device)}"


def _check_workspace() -> Iterator[CheckResult]:
    from huggingface_hub import get_token

    from llm_studio.models.hardware import GIB, find_gpus, suggested_models
    from llm_studio.models.model_config import fetch_model_config
    from llm_studio.models.ref import ModelRef

    studio = open_studio()
    free = shutil.disk_usage(studio.home).free / GIB
    yield "PROBLEM" if free < 1 else "warning" if free < 10 else "ok", f"Workspace {studio.home}: {free:.1f} GiB free"
    has_token = studio.keys.has_hub_token() or get_token()
    yield "ok", "A Hub token is set" if has_token else "No Hub token: only gated models and pushing need one"
    try:
        fetch_model_config(ModelRef(base=(model := suggested_models(find_gpus())[0])))
        yield "ok", f"The default model, {model}, can be reached"
    except InputError as error:
        yield "warning", f"{error} Local model folders still work."
