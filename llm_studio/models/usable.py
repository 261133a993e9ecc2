"""Whether torch can use the GPUs that the machine has. Where it cannot, a job must not quietly take the CPU."""

import torch

from llm_studio.errors import RunError
from llm_studio.models.hardware import driver_cuda, find_gpus

_OR_THE_CPU = "'Another torch' in the manual's GPU page says how. To run without the GPU, set hardware.device to cpu."


def require_usable_gpus() -> None:
    if not (gpus := find_gpus()) and not torch.cuda.is_available():
        return
    try:
        (torch.ones(2, device="cuda") + 1).sum().item()
    except (AssertionError, RuntimeError) as error:  # A build without CUDA raises the first.
        name = gpus[0].name if gpus else "GPU"
        raise RunError(f"torch {torch.__version__} cannot use this machine's {name}. {_cause(error)}") from error


def _cause(error: Exception) -> str:
    built, offered, text = torch.version.cuda, driver_cuda(), str(error).strip().partition("\n")[0][:200]
    if not built and not torch.version.hip:
        return f"It was built without CUDA. Install a CUDA build: {_OR_THE_CPU}"
    if built and offered and int(built.partition(".")[0]) > offered[0]:
        return (
            f"It was built for CUDA {built}, and the driver supports up to {offered[0]}.{offered[1]}. "
            f"Update the driver, or install a build for CUDA {offered[0]}: {_OR_THE_CPU}"
        )
    if "no kernel image" in text:
        return f"This build has no code for such a card. Install one that has: {_OR_THE_CPU}"
    return (
        f"CUDA says: {text}. Close other programs that hold the GPU, or restart the machine if its driver was updated. "
        "To run without the GPU, set hardware.device to cpu."
    )
