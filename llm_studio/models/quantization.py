"""Weights in few bits: quantized on loading, or stored so in the checkpoint. Nothing here imports torch."""

from typing import Any

from llm_studio.errors import InputError
from llm_studio.models.ref import ModelRef

INT8_NOTE = "8-bit layers compute in fp16, whatever the precision. nf4 is smaller."
# Their own kernels have no backward pass, so they are expanded on loading, through these configs of transformers.
EXPANDED = {"mxfp4": "Mxfp4Config", "fp8": "FineGrainedFP8Config"}


def stored_as(description: dict[str, Any]) -> str | None:
    """nf4 or int8 for bitsandbytes (fp4 counts as nf4), another quantizer's name, or None for plain weights."""
    text = description.get("text_config") or {}
    if not (stored := description.get("quantization_config") or text.get("quantization_config")):
        return None
    if stored.get("load_in_4bit") or stored.get("load_in_8bit"):
        return "nf4" if stored.get("load_in_4bit") else "int8"
    return str(stored.get("quant_method", "an unknown form"))


def held_as(ref: ModelRef, description: dict[str, Any]) -> str:
    """The quantization of the loaded weights."""
    stored = stored_as(description)
    if stored and ref.quantization not in ("none", stored):
        raise InputError(
            f"{ref.base} is stored in {stored}, and cannot be quantized again. Set model.quantization to none, "
            "or choose the model's 16-bit checkpoint."
        )
    return "none" if stored in EXPANDED else stored or ref.quantization


def require_trainable(ref: ModelRef, description: dict[str, Any], *, lora: bool) -> None:
    if (stored := stored_as(description)) not in (None, "nf4", "int8", *EXPANDED):
        raise InputError(
            f"{ref.base} is stored in {stored}, which the studio can neither train through nor merge. "
            "Choose the model's 16-bit checkpoint, which model.quantization can make smaller."
        )
    if held_as(ref, description) != "none" and not lora:
        raise InputError(f"{ref.base} is stored in {stored}, and such weights cannot be trained. Use LoRA.")
