"""The `merged` format: one safetensors model with the adapter built in."""

from pathlib import Path

import peft
import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.errors import InputError, RunError
from llm_studio.export.verify import verify
from llm_studio.export.weights import write_model
from llm_studio.models.pretrained import DTYPES, Pretrained
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import describe_verification


def write(run: RunFolder, folder: Path, device: torch.device) -> None:
    """A quantized run is merged into the weights that it was trained on."""
    source = Pretrained.find(run.tuned_model())
    quantized = source.ref.quantization != "none"
    _merge(run, source, folder, device if quantized else torch.device("cpu"))
    if not (result := verify(run, folder, device, quantized=quantized)).passed:
        raise RunError(f"{describe_verification(result)} Use the adapter instead.")


def _merge(run: RunFolder, source: Pretrained, folder: Path, device: torch.device) -> None:
    facts = run.facts()
    if facts.trained_steps is None:
        raise InputError("The run ended while it saved its adapter. Resume it, and then merge.")
    model, precision = source.load_weights(facts.precision, device), facts.precision
    if source.ref.quantization != "none":
        model = model.dequantize()
        precision = "bf16" if precision == "fp32" else precision
    model = peft.PeftModel.from_pretrained(model.cpu(), source.ref.adapter, torch_device="cpu").merge_and_unload()
    chat = ChatFormat(source.load_processor(), source.kind)
    write_model(run, folder, model.to(DTYPES[precision]), chat, facts.trained_steps)
