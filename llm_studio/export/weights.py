"""Trained weights as standard folders: written, loaded again with plain transformers and peft, and merged."""

from pathlib import Path
from typing import Any

import peft
import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.errors import InputError, RunError
from llm_studio.export import verify
from llm_studio.export.bundle import VERIFICATION, describe_verification
from llm_studio.export.card import write_card
from llm_studio.files import read_json, replacing_folder, write_json
from llm_studio.models.pretrained import AUTO_CLASSES, DTYPES, Pretrained
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import ModelSettings


def base_of(run: RunFolder) -> Pretrained:
    facts = run.facts()
    return Pretrained.find(
        run.config().model.model_copy(update={"revision": facts["revision"]}), kind=facts["model_kind"]
    )


def save_weights(run: RunFolder, model: Any, chat: ChatFormat, steps: int, probes: list[dict[str, Any]]) -> None:
    """What describes the weights is replaced after them, so a failed save leaves the earlier ones as they were."""
    is_adapter = isinstance(model, peft.PeftModel)
    run.discard_merged()
    with replacing_folder(run.path / ("adapter" if is_adapter else "model")) as folder:
        _save(run, folder, model, chat, steps)
    write_json(run.probes_file, probes)
    run.record(trained_steps=steps)


def verify_weights(run: RunFolder, device: torch.device) -> None:
    folder, exact = run.require_weights(), run.facts()["precision"] == "fp32"
    # 8-bit layers pick their outliers by the batch, so their scores depend a little on it.
    is_int8 = run.config().model.quantization == "int8"
    _verify(run, folder, device, verify.QUANTIZED if is_int8 else verify.EXACT if exact else verify.HALF_PRECISION)


def load_export(run: RunFolder, folder: Path, precision: str, device: torch.device) -> tuple[Any, Any]:
    """The model and the tokenizer or processor of an exported folder."""
    base = base_of(run)
    own = _in_folder(base, folder)
    if (folder / "adapter_config.json").exists():
        return peft.PeftModel.from_pretrained(base.load_weights(precision, device), folder), own.load_processor()
    return own.load_weights(precision, device), own.load_processor()


def merge(run: RunFolder, device: torch.device) -> None:
    """Write the run's `merged` folder. A quantized run is merged into the weights that it was trained on."""
    adapter, config, facts = run.require_weights(), run.config(), run.facts()
    if config.lora is None:
        raise InputError(
            "This experiment trained all weights, so there is nothing to merge. Download the model itself."
        )
    if "trained_steps" not in facts:
        raise InputError("The run ended while it saved its adapter. Resume it, and then merge.")
    quantized = config.model.quantization != "none"
    stored = "bf16" if quantized and facts["precision"] == "fp32" else facts["precision"]
    with replacing_folder(run.merged) as folder:
        _write_merged(run, adapter, folder, stored, device if quantized else torch.device("cpu"))
        tolerance = verify.QUANTIZED if quantized else verify.EXACT if stored == "fp32" else verify.HALF_PRECISION
        if not (result := _verify(run, folder, device, tolerance))["passed"]:
            raise RunError(f"{describe_verification(result)} Use the adapter instead.")


def _in_folder(base: Pretrained, folder: Path) -> Pretrained:
    settings = ModelSettings(name=str(folder), trust_remote_code=base.settings.trust_remote_code)
    return Pretrained(settings, base.config, base.kind)


def _write_merged(run: RunFolder, adapter: Path, folder: Path, precision: str, device: torch.device) -> None:
    base = base_of(run)
    model = base.load_weights(run.facts()["precision"], device)
    if base.settings.quantization != "none":
        model = model.dequantize()
    model = peft.PeftModel.from_pretrained(model.cpu(), adapter, torch_device="cpu").merge_and_unload()
    chat = ChatFormat(_in_folder(base, adapter).load_processor(), base.kind)
    _save(run, folder, model.to(DTYPES[precision]), chat, run.facts()["trained_steps"])


def _save(run: RunFolder, folder: Path, model: Any, chat: ChatFormat, steps: int) -> None:
    is_adapter = isinstance(model, peft.PeftModel)
    if is_adapter:
        model.save_pretrained(folder, save_embedding_layers=False)
    else:
        known = model.generation_config.eos_token_id
        ends = [*chat.end_ids, *(known if isinstance(known, list) else [] if known is None else [known])]
        model.generation_config.eos_token_id = list(dict.fromkeys(ends))
        model.save_pretrained(folder)
    chat.processor.save_pretrained(folder)
    write_card(run, folder, AUTO_CLASSES[chat.kind], chat.end_ids, steps, is_adapter=is_adapter)


def _verify(run: RunFolder, folder: Path, device: torch.device, tolerance: float) -> dict[str, Any]:
    facts = run.facts()
    model, processor = load_export(run, folder, facts["precision"], device)
    result = verify.verify(model, processor, facts["model_kind"], read_json(run.probes_file), tolerance)
    write_json(folder / VERIFICATION, result)
    return result
