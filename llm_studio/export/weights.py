"""Trained weights as a standard folder: a PEFT adapter, or a whole model."""

from pathlib import Path
from typing import Any

import peft
import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.export.card import write_card
from llm_studio.export.formats import FORMATS
from llm_studio.export.verify import verify
from llm_studio.files import write_json
from llm_studio.folders import remove_folder, replacing_folder
from llm_studio.models.pretrained import AUTO_CLASSES
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import Probe


def save_weights(run: RunFolder, model: Any, chat: ChatFormat, steps: int, probes: list[Probe]) -> None:
    """What describes the weights is replaced after them, so a failed save leaves the earlier ones as they were."""
    with replacing_folder(run.path / ("adapter" if isinstance(model, peft.PeftModel) else "model")) as folder:
        write_model(run, folder, model, chat, steps)
        for name in FORMATS:  # They were made from the weights that are about to be replaced.
            remove_folder(run.subfolder(name))
    write_json(run.probes_file, [probe.plain() for probe in probes])
    run.record(trained_steps=steps)


def verify_weights(run: RunFolder, device: torch.device) -> None:
    # 8-bit layers pick their outliers by the batch, so their scores depend a little on it.
    verify(run, run.require_weights(), device, quantized=run.config().model.quantization == "int8")


def write_model(run: RunFolder, folder: Path, model: Any, chat: ChatFormat, steps: int) -> None:
    """The weights, with their tokenizer and model card."""
    is_adapter = isinstance(model, peft.PeftModel)
    if is_adapter:
        model.save_pretrained(folder, save_embedding_layers=False)
    else:
        own = model.generation_config.eos_token_id
        ends = [*chat.end_ids, *(own if isinstance(own, list) else [own])]
        model.generation_config.eos_token_id = [token for token in dict.fromkeys(ends) if token is not None]
        model.save_pretrained(folder)
    chat.processor.save_pretrained(folder)
    write_card(run, folder, AUTO_CLASSES[chat.kind], chat.end_ids, steps, is_adapter=is_adapter)
