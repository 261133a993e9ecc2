"""The `merged` format: one safetensors model with the adapter built in."""

from pathlib import Path

import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.errors import InputError, RunError
from llm_studio.export.verify import verify
from llm_studio.export.weights import write_model
from llm_studio.models.pretrained import DTYPES, Pretrained
from llm_studio.models.saved_adapters import with_adapter
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import describe_verification


def write(run: RunFolder, folder: Path, device: torch.device) -> None:
    """A quantized run is merged into the weights that it was trained on."""
    source = Pretrained.find(run.tuned_model())
    _merge(run, source, folder, torch.device("cpu") if source.quantization == "none" else device)
    if not (result := verify(run, folder, device)).passed:
        raise RunError(f"{describe_verification(result)} Use the adapter instead.")


def _merge(run: RunFolder, source: Pretrained, folder: Path, device: torch.device) -> None:
    facts = run.facts()
    if facts.trained_steps is None:
        raise InputError("The run ended while it saved its adapter. Resume it, and then merge.")
    model, precision = source.load_weights(facts.precision, device), facts.precision
    if source.quantization != "none":
        model = model.dequantize()
        precision = "bf16" if precision == "fp32" else precision
    model = with_adapter(model.cpu(), str(source.ref.adapter)).merge_and_unload()
    chat = ChatFormat(source.load_processor(), source.kind, source.stop_ids())
    write_model(run, folder, source, model.to(DTYPES[precision]), chat, facts.trained_steps)
